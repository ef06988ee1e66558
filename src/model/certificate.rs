//! A kubelet's request for a serving certificate.

use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CertificateRequest {
    /// Who has asked, as the API server authenticated them.
    pub username: String,
    pub groups: Vec<String>,
    pub usages: Vec<String>,
    /// `None` if the request cannot be read, or asks for anything but DNS names and addresses.
    pub wanted: Option<WantedCertificate>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WantedCertificate {
    pub common_names: Vec<String>,
    pub organizations: Vec<String>,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

impl CertificateRequest {
    /// The node whose kubelet has asked.
    pub fn node(&self) -> Option<&str> {
        self.username.strip_prefix("system:node:").filter(|_| self.groups.iter().any(|group| group == "system:nodes"))
    }
}
