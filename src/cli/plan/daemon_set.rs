//! Turns a DaemonSet's manifest into the pods that it would have.

use std::sync::Arc;

use crate::{
    model::{
        Amounts, Pod, Snapshot,
        fleet::Fleet,
        pod::{Owner, Profile},
    },
    plan::scheduling::runs_on,
};

/// Its pod is pending on each node that is too full for it.
pub fn apply(snapshot: &mut Snapshot, template: Pod) {
    let before = snapshot.clone();
    let stored = before.daemons.get(&template.key());
    // What admission adds to its pods, it will add to the new ones too.
    let added_to = |pod: &Pod| stored.map(|stored| pod.requests.less(stored.requests)).unwrap_or_default();
    let profile =
        Arc::new(Profile { owner: Owner::DaemonSet(template.name.clone()), ..Profile::clone(&template.profile) });
    for state_node in &Fleet::new(&before).state_nodes {
        let Some(node) = state_node.node.filter(|it| runs_on(&template, &it.labels, &it.taints)) else { continue };
        let is_own = |pod: &&&Pod| pod.is_of_daemon_set(template.namespace_and_name());
        let present = state_node.pods.iter().chain(&state_node.pending_daemons).find(is_own);
        let requests = template.requests + present.map(|pod| added_to(pod)).unwrap_or_default();
        if present.is_some_and(|pod| pod.requests == requests) {
            continue;
        }
        let used: Amounts = state_node.pods.iter().filter(|pod| !is_own(pod)).map(|pod| pod.requests).sum();
        let fits = requests.fits_in(&node.allocatable.less(used));
        let pod = Pod {
            name: present.map_or_else(|| format!("{}-{}", template.name, node.name), |pod| pod.name.clone()),
            node: fits.then(|| node.name.clone()),
            daemon_node: (!fits).then(|| node.name.as_str().into()),
            unschedulable: !fits,
            created: before.now,
            requests,
            profile: profile.clone(),
            ..Pod::default()
        };
        snapshot.pods.insert(pod.key(), Arc::new(pod));
    }
    snapshot.daemons.insert(template.key(), Arc::new(Pod { created: before.now, ..template }));
}
