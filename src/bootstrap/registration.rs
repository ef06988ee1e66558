//! What a kubelet registers with, whichever distribution starts it.

use std::collections::BTreeMap;

use crate::api::{
    Labels, Meta, NodeClaim, NodePool, Taint,
    names::{label, taint},
    node_claim::{NodeSpec, Quantities},
    node_class::Kubelet,
    taint::Effect,
};

pub struct Registration {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl Registration {
    pub fn of(claim: &NodeClaim) -> Self {
        Self::new(claim.name(), claim.metadata.labels.clone().unwrap_or_default(), Some(&claim.spec.node))
    }

    /// A registration that is as long as that of any claim of the pool.
    pub fn sample(pool: Option<&NodePool>) -> Self {
        let longest = "n".repeat(63);
        let mut labels = pool.map(|pool| pool.spec.template.metadata.labels.clone()).unwrap_or_default();
        labels.extend(label::OF_OFFERING.map(|key| (key.to_owned(), "dedicated".to_owned())));
        labels.extend([label::POOL, label::CLASS].map(|key| (key.to_owned(), longest.clone())));
        Self::new(&longest, labels, pool.map(|pool| &pool.spec.template.spec))
    }

    fn new(name: &str, mut labels: Labels, node: Option<&NodeSpec>) -> Self {
        labels.retain(|key, _| may_set(key));
        let mut taints = vec![Taint::new(taint::UNREGISTERED, Effect::NoExecute)];
        for taint in node.into_iter().flat_map(|node| node.taints.iter().chain(&node.startup_taints)) {
            // The API server refuses a Node that has a taint twice.
            if !taints.iter().any(|other| other.same_slot(taint)) {
                taints.push(Taint { time_added: None, ..taint.clone() });
            }
        }
        Self { name: name.to_owned(), labels, taints }
    }

    pub fn label_list(&self) -> String {
        list(self.labels.iter().map(|(key, value)| format!("{key}={value}")))
    }

    /// With `=` even before an empty value, since k0s has insisted on it.
    pub fn taint_list(&self) -> String {
        list(self.taints.iter().map(|taint| format!("{}={}:{}", taint.key, taint.value, taint.effect.name())))
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}

/// A kubelet does not start with a label that it may not set. The controller adds those when the Node registers.
fn may_set(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |parent: &str| domain.strip_suffix(parent).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
    if is_under("kubernetes.io") || is_under("k8s.io") {
        // It may set a few more, but finds out their values itself, or leaves them to the cloud controller manager.
        is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io") || key == label::REGION
    } else {
        ![label::REGISTERED, label::INITIALIZED].contains(&key)
    }
}

/// The class's settings as flags, which win over any configuration file. What it leaves out stays the distribution's.
pub fn kubelet_flags(kubelet: &Kubelet) -> BTreeMap<&'static str, String> {
    let amounts = |amounts: &Quantities| list(amounts.iter().map(|(name, amount)| format!("{name}={amount}")));
    let flags = [
        ("kube-reserved", amounts(&kubelet.kube_reserved)),
        ("system-reserved", amounts(&kubelet.system_reserved)),
        ("eviction-hard", list(eviction_hard(kubelet).iter().map(|(signal, at)| format!("{signal}<{at}")))),
        ("max-pods", kubelet.max_pods.map(|pods| pods.to_string()).unwrap_or_default()),
    ];
    flags.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Setting one threshold would switch the others off, so the defaults go along.
fn eviction_hard(kubelet: &Kubelet) -> Labels {
    if kubelet.eviction_hard.is_empty() {
        return Labels::new();
    }
    let mut thresholds = crate::api::labels(Kubelet::EVICTION_DEFAULTS);
    thresholds.extend(kubelet.eviction_hard.clone());
    thresholds
}
