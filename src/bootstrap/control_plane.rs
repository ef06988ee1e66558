//! What a joining server must know of the control plane: its address, its authority and its version.

use std::net::IpAddr;

use base64::prelude::*;
use k8s_openapi::api::{core::v1::ConfigMap, discovery::v1::EndpointSlice};
use kube::{Api, config::Kubeconfig};
use reqwest::Url;
use rustls_pki_types::{CertificateDer, pem::PemObject};
use webpki::EndEntityCert;

use super::Failure;
use crate::{
    api::{
        bootstrap::{minor, parse_url},
        hash::sha256,
    },
    cluster::{Cluster, ClusterError},
};

pub struct ControlPlane {
    pub url: Url,
    pub authority: Authority,
    /// Such as v1.34.3 or v1.34.3+k3s1.
    pub version: String,
}

impl ControlPlane {
    /// `url` is the operator's choice, and takes precedence over what the cluster says.
    pub async fn discover(cluster: &Cluster, url: Option<&str>) -> Result<Self, Failure> {
        let (published_url, published_authority) = cluster_info(cluster).await?;
        let published_url = published_url.as_deref().and_then(parse_url).filter(|url| !is_loopback(url));
        let url = match url.and_then(parse_url).or(published_url) {
            Some(url) => url,
            None => advertised(cluster).await?.ok_or_else(|| {
                let problem = "the cluster names no address of its API server that a new server could reach";
                Failure::fault("EndpointUnknown", format!("spec.bootstrap: {problem}; set API_SERVER_URL"))
            })?,
        };
        let pem = match published_authority {
            Some(pem) => Some(pem),
            None => config_map(cluster, "kube-system", "kube-root-ca.crt", "ca.crt").await?,
        };
        let authority = pem.and_then(Authority::parse).ok_or_else(|| {
            let problem =
                "neither ConfigMap kube-public/cluster-info nor kube-system/kube-root-ca.crt holds the cluster's CA";
            Failure::fault("AuthorityUnknown", format!("spec.bootstrap: {problem}; restore one, or use spec.userData"))
        })?;
        let version = cluster.call(cluster.client().apiserver_version()).await?.git_version;
        Ok(Self { url, authority, version })
    }

    /// The version to install: the class's, or else the API server's if that has the distribution's `mark`.
    pub fn release(&self, field: &str, wanted: Option<&str>, mark: &str) -> Result<String, Failure> {
        let running = &self.version;
        let problem = match wanted {
            Some(wanted) if minor(running).is_some() && minor(wanted) > minor(running) => {
                format!("{wanted} is newer than the API server's {running}; upgrade the control plane first")
            }
            Some(wanted) if !wanted.contains(mark) => format!("{wanted} lacks {mark}; give a release's whole name"),
            Some(wanted) => return Ok(wanted.to_owned()),
            None if running.contains(mark) => return Ok(running.clone()),
            None => format!("the API server's {running} is not a release of this distribution; name one"),
        };
        Err(Failure::fault("VersionUnusable", format!("spec.bootstrap.{field}: {problem}")))
    }
}

/// `https://host:port`, with the port always written.
pub fn origin(url: &Url) -> String {
    format!("https://{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(443))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn forbidden(what: String) -> impl FnOnce(ClusterError) -> Failure {
    move |error| match error {
        ClusterError::Refused { code: 403, .. } => Failure::fault(
            "DiscoveryForbidden",
            format!("spec.bootstrap needs to read {what}; grant zimmerer get on it"),
        ),
        other => other.into(),
    }
}

async fn config_map(cluster: &Cluster, namespace: &str, name: &str, key: &str) -> Result<Option<String>, Failure> {
    let found = cluster.call(Api::<ConfigMap>::namespaced(cluster.client(), namespace).get_opt(name)).await;
    Ok(found.map_err(forbidden(format!("ConfigMap {namespace}/{name}")))?.and_then(|map| map.data?.remove(key)))
}

/// The address and the CA that kubeadm publishes.
async fn cluster_info(cluster: &Cluster) -> Result<(Option<String>, Option<String>), Failure> {
    let text = config_map(cluster, "kube-public", "cluster-info", "kubeconfig").await?;
    let config = text.and_then(|text| Kubeconfig::from_yaml(&text).ok());
    let published = config.and_then(|config| config.clusters.into_iter().next()?.cluster).unwrap_or_default();
    let decode = |data: String| String::from_utf8(BASE64_STANDARD.decode(data.trim()).ok()?).ok();
    Ok((published.server, published.certificate_authority_data.and_then(decode)))
}

/// The lowest address that a running API server advertises, a private one if there is any.
async fn advertised(cluster: &Cluster) -> Result<Option<Url>, Failure> {
    let found = cluster.call(Api::<EndpointSlice>::namespaced(cluster.client(), "default").get_opt("kubernetes")).await;
    let Some(slice) = found.map_err(forbidden("EndpointSlice default/kubernetes".to_owned()))? else { return Ok(None) };
    let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok());
    let ready =
        slice.endpoints.iter().flatten().filter(|it| it.conditions.as_ref().and_then(|it| it.ready) != Some(false));
    let addresses = ready.flat_map(|endpoint| &endpoint.addresses).filter_map(|it| it.parse::<IpAddr>().ok());
    let is_public = |address: &IpAddr| !matches!(address, IpAddr::V4(address) if address.is_private());
    let address = addresses.filter(|address| !address.is_loopback()).min_by_key(|it| (is_public(it), *it));
    let (Some(address), Some(port)) = (address, port) else { return Ok(None) };
    Ok(parse_url(&format!("https://{}", std::net::SocketAddr::new(address, port))))
}

/// The cluster's certificate authority, and the fingerprints by which a joining server recognises it.
pub struct Authority {
    pub pem: String,
    /// kubeadm's: `sha256:` and the digest of the public key, for each certificate.
    pub key_pins: Vec<String>,
    /// That of k3s and RKE2: the digest of the very file if it holds one certificate, and else of the root.
    pub bundle_digest: String,
}

impl Authority {
    pub fn parse(pem: String) -> Option<Self> {
        let encoded: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok()?;
        let certificates: Vec<_> = encoded.iter().map(EndEntityCert::try_from).collect::<Result<_, _>>().ok()?;
        let key_pins =
            certificates.iter().map(|it| format!("sha256:{}", sha256(it.subject_public_key_info()))).collect();
        let root = certificates.iter().find(|it| it.issuer() == it.subject()).or(certificates.last())?;
        let bundle_digest = if certificates.len() == 1 { sha256(&pem) } else { sha256(root.der()) };
        Some(Self { pem, key_pins, bundle_digest })
    }
}
