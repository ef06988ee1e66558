//! Kubelets' serving certificates.

use base64::prelude::*;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use super::*;
use crate::chart::{CHART, account_kubeconfig, run_helm};

/// Asks as the kubelet of `asker` would, for a certificate of `subject`.
async fn request(sandbox: &Sandbox, name: &str, [asker, subject]: [&str; 2], names: &[&str]) {
    let mut parameters = CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string))).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    parameters.distinguished_name.push(DnType::CommonName, format!("system:node:{subject}"));
    let pem = parameters.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let spec = json!({
        "request": BASE64_STANDARD.encode(pem),
        "signerName": "kubernetes.io/kubelet-serving",
        "usages": ["digital signature", "server auth"],
    });
    let kind = json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"});
    let file =
        sandbox.write_file("request.json", kind.with(json!({"metadata": {"name": name}, "spec": spec})).to_string());
    // Admission may refuse a kubelet's request in another node's name, so those come from an administrator.
    let group = if asker == subject { "--as-group=system:nodes" } else { "--as-group=system:masters" };
    let user = format!("--as=system:node:{asker}");
    sandbox.kubectl(&["create", "--validate=false", &user, group, "-f", file.to_str().unwrap()]).await;
}

#[tokio::test]
async fn only_a_request_for_our_servers_own_name_and_addresses_is_approved_and_only_if_asked_for() {
    let sandbox = Sandbox::builder().binary(BINARY).without_crds().start().await.unwrap();
    let values = "--set=clusterName=sandbox,image.repository=example.org/z,approveKubeletCertificates=true";
    run_helm(&sandbox, &["install", "zimmerer", CHART, "-n", "kube-system", values]).await.unwrap();
    sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
    let proxy = sandbox.proxy().await;
    let kubeconfig = account_kubeconfig(&sandbox, &proxy);
    let mut controller = sandbox.controller().envs(BRISK).env("KUBECONFIG", kubeconfig).start().await;
    let node = &*Fleet::new("web", 1).launch(&sandbox).await.remove(0);
    let server = sandbox.hetzner.server_named(node).unwrap();
    let ipv6 = format!("2001:db8:{:x}:{:x}::1", (server.id >> 16) & 0xffff, server.id & 0xffff);
    let own = [node, &server.ipv4.unwrap().to_string(), &server.networks[0].ip.to_string(), &ipv6];
    request(&sandbox, "own", [node; 2], &own).await;
    assert_finds(&check(&sandbox).await, "kubelet-certificates", "warning", "set approveKubeletCertificates");

    sandbox.hetzner.insert_server(NewServer::named("theirs")).unwrap();
    request(&sandbox, "foreign", ["theirs"; 2], &["theirs"]).await;
    request(&sandbox, "other-asker", ["theirs", node], &own).await;
    request(&sandbox, "other-subject", [node, "theirs"], &own).await;
    request(&sandbox, "other-name", [node; 2], &[node, "kubernetes.default"]).await;
    request(&sandbox, "other-address", [node; 2], &[node, "10.0.0.1"]).await;
    controller.set_env("APPROVE_KUBELET_CERTIFICATES", "true");
    controller.restart().await;
    let is_signed =
        async || existing(&sandbox, "CertificateSigningRequest", "own").await["status"]["certificate"].is_string();
    sandbox.wait_for("the certificate", is_signed).await;
    event(&sandbox, "CertificateNotApproved", "stays pending").await;
    let approved = sandbox.list("CertificateSigningRequest").await.into_iter().filter(|it| it.is("Approved"));
    assert_eq!(Vec::from_iter(approved.map(|it| it.name().to_owned())), ["own"]);
}
