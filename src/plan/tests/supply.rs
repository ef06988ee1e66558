//! What is on offer, how large it is taken to be, and how its zone is spelled.

use std::sync::Arc;

use serde_json::json;

use super::{
    constraints::outcome,
    generator::*,
    manifests::*,
    scene::{POOL, Scene},
};
use crate::{
    model::{
        Node,
        amounts::{CPU, MEMORY, PODS},
        cloud::Unavailable,
        fleet::Fleet,
    },
    plan::capacity::allocatable::{learn, predict},
    simulate::world::{LOCATIONS, server_type},
};

fn one_pod(cpu: &str, selector: serde_json::Value) -> Scene {
    Scene::new([vec![any_pool()], pods("web", 1, cpu, json!({"nodeSelector": selector}))].concat())
}

#[test]
fn an_architecture_needs_an_image() {
    assert_eq!(outcome(&mut one_pod("1", json!({ARCH: "arm64"})), TYPE), "cax11");
    let mut scene = one_pod("1", json!({ARCH: "arm64"}));
    let class = Arc::make_mut(scene.world.snapshot.classes.get_mut("default").unwrap());
    class.status.as_mut().unwrap().resolved_images.retain(|image| image.architecture == "x86");
    assert_eq!(outcome(&mut scene, TYPE), "-");
}

#[test]
fn a_type_is_offered_until_it_retires() {
    for (retires, expected) in [("2027-01-01T00:00:01Z", "cx23"), ("2027-01-01T00:00:00Z", "cax11")] {
        let mut scene = one_pod("1", json!({}));
        let cx23 = &mut Arc::make_mut(&mut scene.world.snapshot.catalogue).server_types[0];
        for listing in cx23.locations.values_mut() {
            listing.retires = Some(retires.parse().unwrap());
        }
        assert_eq!(outcome(&mut scene, TYPE), expected);
    }
}

#[test]
fn a_lighter_pool_steps_in_while_the_heavier_is_sold_out() {
    let heavy = pool("heavy", both(requiring(expression(REGION, "In", &["hel1"])), json!({"weight": 10})));
    for (until, expected) in [("2027-01-01T00:01:00Z", "any"), ("2026-12-31T23:59:00Z", "heavy")] {
        let mut scene = one_pod("1", json!({}));
        scene.apply([heavy.clone()]);
        scene
            .world
            .snapshot
            .unavailable_offerings
            .insert(Unavailable::Location("hel1".to_owned()), until.parse().unwrap());
        assert_eq!(outcome(&mut scene, POOL), expected);
    }
}

#[test]
fn a_pool_may_spell_a_zone_either_way_and_a_pod_as_the_nodes_do() {
    for of_pool in ["hel1", "hel1-dc2"] {
        for (of_nodes, of_pod, launches) in
            [("fsn1-dc14", "hel1-dc2", 1), ("fsn1-dc14", "hel1", 0), ("fsn1", "hel1", 1), ("fsn1", "hel1-dc2", 0)]
        {
            let mut scene = one_pod("1", json!({ZONE: of_pod}));
            scene.apply([pool("any", requiring(expression(ZONE, "In", &[of_pool])))]);
            let labels = [(ZONE.to_owned(), of_nodes.to_owned())].into();
            let node = Node { name: "first".to_owned(), server_id: Some(1), labels, ..Node::default() };
            scene.world.snapshot.nodes.insert(node.name.clone(), Arc::new(node));
            assert_eq!(scene.plan().claims.len(), launches, "pool {of_pool}, nodes {of_nodes}, pod {of_pod}");
        }
    }
}

#[test]
fn allocatable_is_predicted_from_the_advertised_memory_and_the_kubelet() {
    let reserved = json!({"systemReserved": {"cpu": "200m", "memory": "300Mi"}, "kubeReserved": {"cpu": "50m"}});
    let cases = [
        (json!({}), [1900, 3809 - 200, 110]),
        (reserved.clone(), [1750, 3809 - 400, 110]),
        (both(reserved, json!({"evictionHard": {"memory.available": "500Mi"}, "maxPods": 30})), [1750, 3809 - 800, 30]),
    ];
    for (kubelet, expected) in cases {
        let class = json!({"locations": ["fsn1"], "imageSelector": {"family": "ubuntu"}, "kubelet": kubelet});
        let size = predict(&server_type("cx23", 2, 4.0, 0.01), &serde_json::from_value(class).unwrap()).allocatable;
        assert_eq!([size[CPU], size[MEMORY] >> 20, size[PODS]], expected);
    }
}

#[test]
fn a_nodes_real_size_outlives_it_until_the_class_changes() {
    let mut scene = one_pod("1500m", json!({}));
    let claims = scene.store_plan().claims;
    scene.world.initialize(&claims);
    Arc::make_mut(scene.world.snapshot.nodes.get_mut(&claims[0]).unwrap()).allocatable[CPU] = 1000;
    // The shortfall is charged to cax11 too, which has not been seen.
    let next = |scene: &Scene| scene.plan().claims[0].label(TYPE).to_owned();
    assert_eq!(next(&scene), "cx33");

    let remember = |scene: &mut Scene, learned| {
        Arc::make_mut(scene.world.snapshot.classes.get_mut("default").unwrap()).status.as_mut().unwrap().learned =
            learned;
    };
    let learned = learn(&Fleet::new(&scene.world.snapshot), scene.world.snapshot.class("default").unwrap());
    let mut restarted = one_pod("1500m", json!({}));
    remember(&mut restarted, learned.clone());
    assert_eq!(next(&restarted), "cx33");

    let image = json!({"family": "ubuntu"});
    restarted.world.set_class(json!({"locations": LOCATIONS, "imageSelector": image, "userData": "#cloud-config"}));
    remember(&mut restarted, learned);
    assert_eq!(next(&restarted), "cx23");
}
