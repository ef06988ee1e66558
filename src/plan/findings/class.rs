//! The findings about a class.

use std::net::Ipv4Addr;

use super::{NO_FIREWALL, NO_SSH_KEY, PAID_HOUR_UNUSED};
use crate::{
    api::{
        HCloudNodeClass, Meta,
        bootstrap::{self, JoinMethod},
        condition::Cause,
        selector::ResourceKind,
    },
    model::Snapshot,
    plan::capacity::class_check,
};

pub fn of_class(snapshot: &Snapshot, class: &HCloudNodeClass) -> Vec<Cause> {
    let mut findings = Vec::new();
    if class_check::lacks_a_join(&class.spec) {
        let message = "its servers will not join the cluster; set spec.bootstrap, userData or userDataSecretRef";
        findings.push(Cause::new("UserDataMissing", message));
    }
    findings.extend(private_api_server(snapshot, class).map(|message| Cause::new("APIServerUnreachable", message)));
    findings.extend(lack_of_ipv6(snapshot, class).map(|message| Cause::new("IPv6Missing", message)));
    findings.extend(trailing_kubelet(snapshot, class).map(|message| Cause::new("KubeletOutdated", message)));
    findings.extend(ignored_firewalls(class).map(|message| Cause::new("FirewallIgnored", message)));
    findings.extend(lack_of_firewall(snapshot, class).map(|message| Cause::new(NO_FIREWALL, message)));
    if !class.spec.asks_for(ResourceKind::SshKey) {
        let message = "it has no SSH key, so Hetzner sets and emails a root password for every server; set \
                       spec.sshKeySelectorTerms";
        findings.push(Cause::new(NO_SSH_KEY, message));
    }
    if class.spec.scale_down.use_paid_hour == Some(false) {
        let remove = r#"[{"op": "remove", "path": "/spec/scaleDown/usePaidHour"}]"#;
        let message = format!(
            "spec.scaleDown.usePaidHour is false, so its pools can pay for the same hour again and again. CRDs before \
             0.4.0 filled that in; unless you chose it, run: kubectl patch hcloudnodeclass {} --type json -p '{remove}'",
            class.name()
        );
        findings.push(Cause::new(PAID_HOUR_UNUSED, message));
    }
    findings
}

fn join_method(class: &HCloudNodeClass) -> Option<JoinMethod<'_>> {
    class.spec.bootstrap.as_ref()?.method().ok()
}

/// Only a warning, as `beforeJoin` may set up a tunnel.
fn private_api_server(snapshot: &Snapshot, class: &HCloudNodeClass) -> Option<String> {
    let host = match join_method(class)? {
        JoinMethod::Talos => return None,
        JoinMethod::K3s(agent) | JoinMethod::Rke2(agent) if let Some(server) = &agent.server => {
            bootstrap::parse_url(server)?.host_str()?.to_owned()
        }
        _ => snapshot.surroundings.api_server_host.clone()?,
    };
    (host.parse::<Ipv4Addr>().ok()?.is_private() && !class.spec.asks_for(ResourceKind::Network)).then(|| {
        format!(
            "its servers are in no network, and would be billed while they fail to reach the API server at {host}; set \
             spec.networkSelectorTerms, or a public API_SERVER_URL"
        )
    })
}

fn lack_of_ipv6(snapshot: &Snapshot, class: &HCloudNodeClass) -> Option<String> {
    let needs_it = matches!(join_method(class)?, JoinMethod::K3s(_) | JoinMethod::Rke2(_));
    let message = "spec.enablePublicIPv6 is false, but an agent of a dual-stack cluster does not start without an IPv6 \
                   address; turn it on";
    (needs_it && !class.spec.enable_public_ipv6 && snapshot.dual_stack_ranges().is_some()).then(|| message.to_owned())
}

/// A generated join says which version it installs. Of other user data, the class's newest node is the only sign.
fn trailing_kubelet(snapshot: &Snapshot, class: &HCloudNodeClass) -> Option<String> {
    let version = match join_method(class) {
        Some(JoinMethod::Kubeadm(kubeadm)) => kubeadm.version.as_deref()?,
        Some(JoinMethod::K3s(agent) | JoinMethod::Rke2(agent)) => agent.version.as_deref()?,
        Some(JoinMethod::K0s(version)) => version,
        Some(JoinMethod::Talos | JoinMethod::Custom) | None => {
            let claims = snapshot.claims.values().filter(|it| it.class_name() == class.name() && it.is_initialized());
            &snapshot.node_of(claims.max_by_key(|claim| (!claim.is_adopted(), claim.created()))?)?.kubelet_version
        }
    };
    let api_server = snapshot.surroundings.api_server_version.as_deref()?;
    (bootstrap::minor(version)? < bootstrap::minor(api_server)?).then(|| {
        format!(
            "its newest nodes get the kubelet {version}, and the API server is at {api_server}; update its version, \
             image or user data, or import it again"
        )
    })
}

fn ignored_firewalls(class: &HCloudNodeClass) -> Option<String> {
    let spec = &class.spec;
    (spec.asks_for(ResourceKind::Firewall) && !spec.has_public_address()).then(|| {
        let field = spec.field_of(ResourceKind::Firewall);
        format!(
            "spec.{field} is ignored, as Hetzner applies no firewall to a server without a public address; remove it"
        )
    })
}

fn lack_of_firewall(snapshot: &Snapshot, class: &HCloudNodeClass) -> Option<String> {
    if !class.spec.has_public_address() || class.spec.asks_for(ResourceKind::Firewall) {
        return None;
    }
    let firewalls = snapshot.surroundings.firewalls.as_ref()?;
    let is_selected = |pool: &str| {
        let mut labels = class.spec.labels.clone();
        labels.extend(snapshot.ownership_labels(pool, ""));
        firewalls.iter().flat_map(|firewall| &firewall.server_selectors).any(|selector| selector.matches(&labels))
    };
    let mut pools = snapshot.pools.values().filter(|pool| pool.class_name() == class.name()).peekable();
    let is_covered = if pools.peek().is_some() { pools.all(|pool| is_selected(pool.name())) } else { is_selected("") };
    let message = "its servers have a public address and no Hetzner firewall; set spec.firewallSelectorTerms, or \
                   spec.labels that a firewall selects";
    (!is_covered).then(|| message.to_owned())
}
