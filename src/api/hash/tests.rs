//! Frozen vectors and properties of the hashes, and an earlier version that exists only here.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{stamp::Verdict, *};
use crate::api::NodeClaim;

pub const EARLIER_CLASS: Version<ClassSpec> = Version { name: "test-0", form: |spec| respell(class_form(spec)) };
pub const EARLIER_POOL: Version<PoolSpec> = Version { name: "test-0", form: |spec| respell(pool_form(spec)) };

/// The same fields under other spellings, so that no hash or digest agrees with the current version's.
fn respell(form: Form) -> Form {
    Form(form.0.into_iter().map(|(field, value)| (field, format!("({value})"))).collect())
}

fn merged(mut base: Value, patch: Value) -> Value {
    base.as_object_mut().unwrap().extend(patch.as_object().unwrap().clone());
    base
}

fn class(fields: Value) -> ClassSpec {
    serde_json::from_value(merged(json!({"locations": ["fsn1"], "imageSelector": {"family": "ubuntu"}}), fields))
        .unwrap()
}

fn node_spec(fields: Value) -> Value {
    let class = json!({"group": "karpenter.hetzner.cloud", "kind": "HCloudNodeClass", "name": "default"});
    merged(json!({"nodeClassRef": class, "requirements": []}), fields)
}

fn pool(metadata: Value, fields: Value) -> PoolSpec {
    serde_json::from_value(json!({"template": {"metadata": metadata, "spec": node_spec(fields)}})).unwrap()
}

fn claim(annotations: crate::api::Labels) -> NodeClaim {
    serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": node_spec(json!({}))})).unwrap()
}

/// A failure here means that an upgrade would replace fleets. Keep the old function as an earlier version and add
/// vectors for the new one; never edit these. Each was computed from its canonical form with sha256sum.
#[test]
fn released_hashes_never_change() {
    let full_class = class(json!({
        "imageSelector": {"family": "snapshot", "version": "v1", "selector": {"b": "2", "a": "1"}, "ids": [9, 4]},
        "sshKeyIDs": [7, 3, 7],
        "placementGroupStrategy": "none",
        "userData": "#cloud-config\né",
        "enablePublicIPv4": false,
        "enablePublicIPv6": false,
        "revision": "2",
    }));
    let secret = class(json!({"userDataSecretRef": {"namespace": "n", "name": "s", "key": "k"}}));
    let joining = |bootstrap| CLASS.hash(&class(json!({"bootstrap": bootstrap})));
    let k3s = json!({
        "k3s": {"version": "v1.34.3+k3s1", "server": "https://a"},
        "beforeJoin": {"inline": "#!/bin/sh\r\n"},
        "afterJoin": {"secretRef": {"namespace": "n", "name": "s", "key": "k"}},
    });
    let kubeadm = json!({"kubeadm": {"version": "v1.34.3"}});
    let k0s = json!({"k0sVersion": "v1.34.1+k0s.0"});
    let full_pool = pool(
        json!({"labels": {"team": "a"}, "annotations": {"note": "x"}}),
        json!({
            "taints": [{"key": "b", "effect": "NoExecute"}, {"key": "a", "value": "1", "effect": "NoSchedule"}],
            "startupTaints": [{"key": "s", "effect": "NoSchedule"}],
            "expireAfter": "Never",
            "terminationGracePeriod": "1h30m",
        }),
    );
    let vectors = [
        (CLASS.hash(&class(json!({}))), "fdfb12e111ecff3762ee53a1d66fd1eda3007ccc8dd55b7b7df8edfe99a0288e"),
        (CLASS.hash(&full_class), "c89fad6a6203dcfa5f28afd62efbfae9d0805bf5492efa165c0d363ebde98192"),
        (CLASS.hash(&secret), "9188d78ddd5f3405eab8652a59c15e263847c3d890ccf81607e30322141b11e8"),
        (joining(k3s), "519a1799c4db04980b88324765a89a41b124fde1ce2457cee0104c4c7f283661"),
        (joining(kubeadm), "039ba3e9d7a8bdb09c44d8a987399a349b053acb4bf869216a3846c1da00957f"),
        (joining(k0s), "5d95bd1a95a133660c2c2234cb8b9d72d243ba8cad31f62b59bd1f0c2e5c56a2"),
        (POOL.hash(&pool(json!({}), json!({}))), "bd03adf31959f29bc123c9ac30a143c66d41df842cf5f26decc50f65e8f00687"),
        (POOL.hash(&full_pool), "074cb83f2c6468013879a89c935e51dfed55f6e3783d00df2361e42850d5c476"),
    ];
    assert_eq!([CLASS.current.name, POOL.current.name], ["sha256-1"; 2]);
    for (computed, frozen) in vectors {
        assert_eq!(computed, frozen);
    }
    assert_eq!(CLASS.stamp(&secret)[CLASS.fields_key], "imageSelector.family=5c31f1ba,userDataSecretRef=64f9a174");
}

#[test]
fn an_earlier_version_is_compared_under_its_own_function() {
    let before = class(json!({}));
    let after = class(json!({"revision": "2"}));
    let stamped = claim(CLASS.stamp_as(&EARLIER_CLASS, &before));
    assert_eq!(CLASS.judge(&stamped, &before), Verdict::Restamp(CLASS.stamp(&before)));
    assert_eq!(CLASS.judge(&stamped, &after), Verdict::Differs(vec!["revision".to_owned()]));
}

#[test]
fn half_a_stamp_or_an_unknown_version_is_adopted() {
    let spec = class(json!({}));
    for (hash, version) in [("", "sha256-1"), ("123", ""), ("123", "v1"), ("123", "sha256-2")] {
        let stamped = claim(crate::api::labels([(CLASS.hash_key, hash), (CLASS.version_key, version)]));
        assert_eq!(CLASS.judge(&stamped, &spec), Verdict::Adopt(CLASS.stamp(&spec)), "{hash} {version}");
    }
}

fn reordered<T: Clone + std::fmt::Debug>(
    items: impl Strategy<Value = Vec<T>>,
) -> impl Strategy<Value = (Vec<T>, Vec<T>)> {
    items.prop_flat_map(|items| (Just(items.clone()), Just(items).prop_shuffle()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_order_of_a_set_changes_no_hash(
        (ids, shuffled_ids) in reordered(prop::collection::vec(1..50i64, 0..6)),
        (keys, shuffled_keys) in reordered(prop::collection::vec("[a-z]{1,3}", 0..6)),
    ) {
        let of_ids = |ids| CLASS.hash(&class(json!({"sshKeyIDs": ids, "imageSelector": {"family": "talos", "ids": ids}})));
        prop_assert_eq!(of_ids(ids), of_ids(shuffled_ids));
        let of_keys = |keys: Vec<String>| {
            let taints: Vec<_> = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
            POOL.hash(&pool(json!({}), json!({"taints": taints, "startupTaints": taints})))
        };
        prop_assert_eq!(of_keys(keys), of_keys(shuffled_keys));
    }

    #[test]
    fn spelling_out_any_defaults_changes_no_hash(spelled: [bool; 10], hours in 0..=720u32) {
        let chosen = |defaults: Value, offset: usize| -> Value {
            defaults.as_object().unwrap().clone().into_iter().zip(&spelled[offset..]).filter(|it| *it.1).map(|it| it.0).collect()
        };
        let of_class = json!({
            "imageSelector": {"family": "ubuntu", "version": "", "selector": {}, "ids": []},
            "sshKeyIDs": [], "placementGroupStrategy": "spread", "userData": "", "revision": "",
            "enablePublicIPv4": true, "enablePublicIPv6": true,
        });
        prop_assert_eq!(CLASS.hash(&class(chosen(of_class, 0))), CLASS.hash(&class(json!({}))));
        let of_pool = json!({"taints": [], "startupTaints": [], "expireAfter": format!("{hours}h{}m", (720 - hours) * 60)});
        let spelled_pool = pool(json!({"labels": {}, "annotations": {}}), chosen(of_pool, 7));
        prop_assert_eq!(POOL.hash(&spelled_pool), POOL.hash(&pool(json!({}), json!({}))));
    }

    #[test]
    fn text_cannot_pass_for_another_field(user_data in "\\PC{0,20}", revision in "\\PC{1,20}") {
        let apart = class(json!({"userData": user_data, "revision": revision}));
        let joined = class(json!({"revision": format!("{revision}\"\nuserData=\"{user_data}")}));
        prop_assert_ne!(CLASS.hash(&apart), CLASS.hash(&joined));
    }
}
