//! Reads and approves kubelets' requests for serving certificates.

use std::net::IpAddr;

use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::{
    Api,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use x509_parser::{
    certification_request::X509CertificationRequest,
    extensions::{GeneralName, ParsedExtension},
    pem::parse_x509_pem,
    prelude::FromDer,
    x509::AttributeTypeAndValue,
};

use super::{Cluster, ClusterError};
use crate::model::certificate::{CertificateRequest, WantedCertificate};

const KUBELET_SERVING: &str = "kubernetes.io/kubelet-serving";

pub struct PendingCertificate {
    pub name: String,
    resource_version: Option<String>,
    pub request: CertificateRequest,
}

fn texts<'a>(attributes: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>) -> Option<Vec<String>> {
    attributes.map(|attribute| attribute.as_str().ok().map(str::to_owned)).collect()
}

/// The API server has verified the signature of the first PEM block, which is also the one that gets signed.
fn wanted(pem: &[u8]) -> Option<WantedCertificate> {
    let (rest, block) = parse_x509_pem(pem).ok()?;
    // Parsers disagree about which block of several, or which text around one, is to be skipped.
    if !rest.trim_ascii().is_empty() || !pem.starts_with(b"-----BEGIN CERTIFICATE REQUEST-----") {
        return None;
    }
    let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
    let info = &request.certification_request_info;
    let mut wanted = WantedCertificate {
        common_names: texts(info.subject.iter_common_name())?,
        organizations: texts(info.subject.iter_organization())?,
        ..WantedCertificate::default()
    };
    // A kubelet sends one attribute, with one extension. Further ones could hold names that would go unchecked.
    let [_] = info.attributes() else { return None };
    let [ParsedExtension::SubjectAlternativeName(names)] = Vec::from_iter(request.requested_extensions()?)[..] else {
        return None;
    };
    for name in &names.general_names {
        match *name {
            GeneralName::DNSName(name) => wanted.dns_names.push(name.to_owned()),
            GeneralName::IPAddress(bytes) => {
                let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                wanted.addresses.push(ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?);
            }
            _ => return None,
        }
    }
    Some(wanted)
}

fn if_pending(object: CertificateSigningRequest) -> Option<PendingCertificate> {
    if object.status.and_then(|status| status.conditions).is_some_and(|conditions| !conditions.is_empty()) {
        return None;
    }
    let CertificateSigningRequestSpec { username, groups, usages, request, .. } = object.spec;
    let request = CertificateRequest {
        username: username?,
        groups: groups.unwrap_or_default(),
        usages: usages.unwrap_or_default(),
        wanted: wanted(&request.0),
    };
    Some(PendingCertificate {
        name: object.metadata.name?,
        resource_version: object.metadata.resource_version,
        request,
    })
}

impl Cluster {
    pub async fn pending_serving_certificates(&self) -> Result<Vec<PendingCertificate>, ClusterError> {
        let of_kubelets = ListParams::default().fields(&format!("spec.signerName={KUBELET_SERVING}"));
        let listed = self.call(Api::<CertificateSigningRequest>::all(self.client()).list(&of_kubelets)).await?;
        Ok(listed.into_iter().filter_map(if_pending).collect())
    }

    /// Fails unless the request is the very one that was read.
    pub async fn approve(&self, pending: &PendingCertificate) -> Result<(), ClusterError> {
        let message = "The name and the addresses are those of a server that zimmerer manages";
        let approved = json!({"type": "Approved", "status": "True", "reason": "ServerVerified", "message": message});
        let patch =
            json!({"metadata": {"resourceVersion": pending.resource_version}, "status": {"conditions": [approved]}});
        let api = Api::<CertificateSigningRequest>::all(self.client());
        self.write(api.patch_approval(&pending.name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
    }
}
