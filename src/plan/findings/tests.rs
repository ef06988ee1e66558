use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::simulate::world::{START, World, server_type};

/// The messages for a pool that is in order but for this requirement.
fn findings(key: &str, values: Value) -> Vec<String> {
    let mut world = World::new(["cx23", "cx33", "cpx21", "cpx22"].map(|name| server_type(name, 2, 4.0, 0.01)).into());
    for listing in Arc::make_mut(&mut world.snapshot.catalogue).server_types[2].locations.values_mut() {
        listing.retires = Some(START);
    }
    let requirements = json!([{"key": key, "operator": "In", "values": values}]);
    world.set_pool("web", json!({"limits": {"cpu": 8}, "template": {"spec": {"requirements": requirements}}}));
    let found = of_pool(&Fleet::new(&world.snapshot), &world.snapshot.pools["web"]);
    found.into_iter().map(|finding| finding.message).collect()
}

#[test]
fn a_key_that_is_nearly_a_servers_label_or_another_clouds_gets_the_one_that_was_meant() {
    for (key, meant) in [
        ("node.kubernetes.io/instancetype", label::INSTANCE_TYPE),
        ("kubernetes.io/instance-type", label::INSTANCE_TYPE),
        ("instance_type", label::INSTANCE_TYPE),
        ("topology.kubernetes.io/zones", label::ZONE),
        ("node.kubernetes.io/arch", label::ARCH),
        ("karpenter.k8s.aws/instance-family", label::FAMILY),
        ("karpenter.azure.com/sku-name", label::INSTANCE_TYPE),
    ] {
        let found = findings(key, json!(["a"]));
        assert!(found.len() == 1 && found[0].ends_with(&format!("did you mean {meant}?")), "{key}: {found:?}");
    }
}

#[test]
fn labels_of_ones_own_and_other_spellings_of_a_servers_are_no_finding() {
    for (key, values) in [
        ("region", json!(["eu"])),
        ("example.org/zone", json!(["dmz"])),
        ("node.kubernetes.io/role", json!(["db"])),
        ("topology.kubernetes.io/rack", json!(["a"])),
        ("beta.kubernetes.io/arch", json!(["amd64"])),
        (label::ZONE, json!(["fsn1-dc14", "nbg1"])),
        (label::CAPACITY_TYPE, json!(["spot", "on-demand"])),
    ] {
        assert_eq!(findings(key, values), [] as [&str; 0], "{key}");
    }
}

#[test]
fn a_value_that_no_server_has_is_named_with_its_place() {
    let field = "spec.template.spec.requirements[0].values[1]";
    for (key, values, expected) in [
        (label::INSTANCE_TYPE, ["cx23", "cx32"], "Hetzner has no server type cx32; did you mean cx33?"),
        (label::INSTANCE_TYPE, ["cx23", "cpx21"], "the server type cpx21 is retired; did you mean cpx22?"),
        (label::ARCH, ["amd64", "x86_64"], "no server has kubernetes.io/arch=x86_64; choose from amd64"),
    ] {
        assert_eq!(findings(key, json!(values)), [format!("{field}: {expected}")]);
    }
    let found = findings(label::INSTANCE_TYPE, json!(["CX23"]));
    assert!(found[0].ends_with("did you mean cx23?") && found[1].starts_with("it can launch nothing"), "{found:?}");
}
