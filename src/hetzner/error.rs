//! Hetzner's errors, and what to do about each.

use thiserror::Error;

pub(super) const RATE_LIMITED: &str = "rate_limit_exceeded";
const NETWORK_FULL: &str = "network_full";

/// No variant holds any part of a token, or quotes user data.
#[derive(Clone, Debug, Error)]
pub enum HetznerError {
    /// `status` is `None` where an action failed.
    #[error("Hetzner answered {code}: {message}")]
    Refused { status: Option<u16>, code: String, message: String, limit: Option<String> },
    #[error("no usable answer from Hetzner: {0}")]
    NoAnswer(String),
    #[error("the request to Hetzner was not sent: {0}")]
    NotSent(String),
}

#[derive(Debug, PartialEq)]
pub enum Remedy<'a> {
    OtherOffering,
    OtherLocation,
    OtherGroup,
    /// Hetzner gives this code both for a full group and for a lack of hosts.
    OtherGroupOrOffering,
    RaiseQuota(&'a str),
    /// The request may have been carried out, or its name is taken.
    LookUp,
    Retry,
    FixConfiguration,
}

impl HetznerError {
    /// What attaching another server to a full network would come to.
    pub fn of_full_network() -> Self {
        let (code, message) = ("no_subnet_available".to_owned(), "the network is full".to_owned());
        Self::Refused { status: Some(422), code, message, limit: None }
    }

    pub fn code(&self) -> &str {
        match self {
            Self::Refused { code, .. } => code,
            Self::NoAnswer(_) => "no_answer",
            Self::NotSent(_) => "not_sent",
        }
    }

    pub fn remedy(&self) -> Remedy<'_> {
        let (status, code, message, limit) = match self {
            Self::Refused { status, code, message, limit } => (*status, code.as_str(), message.to_lowercase(), limit),
            Self::NoAnswer(_) => return Remedy::LookUp,
            Self::NotSent(_) => return Remedy::Retry,
        };
        match code {
            "resource_unavailable" if message.contains("location") && message.contains("disabled") => {
                Remedy::OtherLocation
            }
            "resource_unavailable" => Remedy::OtherOffering,
            "invalid_input" if message.contains("unsupported location") => Remedy::OtherOffering,
            // The type has left the catalogue since we last read it.
            "invalid_input" if message.contains(r#"("server_type":"#) => Remedy::OtherOffering,
            "invalid_server_type" => Remedy::OtherOffering,
            "placement_error" => Remedy::OtherGroupOrOffering,
            "placement_group_member_limit_reached" => Remedy::OtherGroup,
            "resource_limit_exceeded" => Remedy::RaiseQuota(limit.as_deref().unwrap_or("resource_limit")),
            "no_subnet_available" => Remedy::RaiseQuota(NETWORK_FULL),
            "uniqueness_error" | "service_error" => Remedy::LookUp,
            "conflict" | "locked" | RATE_LIMITED | "maintenance" => Remedy::Retry,
            _ if status.is_some_and(|status| status >= 500) => Remedy::LookUp,
            _ => Remedy::FixConfiguration,
        }
    }

    /// Whether Hetzner is out of order, which it may be in one location only.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Refused { status, code, .. } => code == "maintenance" || status.is_some_and(|status| status >= 500),
            Self::NoAnswer(_) => true,
            Self::NotSent(_) => false,
        }
    }

    pub fn is_bad_token(&self) -> bool {
        matches!(self, Self::Refused { status: Some(401), .. })
    }
}
