//! The reasons of a claim's `Drifted` condition.

use super::{NodeClaim, condition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftReason {
    NodeClass,
    NodePool,
    Requirements,
    ReplacementRequested,
    Location,
    Network,
    ServerType,
    Image,
    Firewall,
    Labels,
}

impl DriftReason {
    pub const ALL: [Self; 10] = [
        Self::NodeClass,
        Self::NodePool,
        Self::Requirements,
        Self::ReplacementRequested,
        Self::Location,
        Self::Network,
        Self::ServerType,
        Self::Image,
        Self::Firewall,
        Self::Labels,
    ];

    /// As conditions and metrics spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::NodeClass => "NodeClassDrift",
            Self::NodePool => "NodePoolDrifted",
            Self::Requirements => "RequirementsDrifted",
            Self::ReplacementRequested => "ReplacementRequested",
            Self::Location => "LocationDrift",
            Self::Network => "NetworkDrift",
            Self::ServerType => "ServerTypeDrift",
            Self::Image => "ImageDrift",
            Self::Firewall => "FirewallDrift",
            Self::Labels => "LabelsDrift",
        }
    }

    /// What the claim's condition says. `None` if it has not drifted, or for a reason that this release does not know.
    pub fn stored_on(claim: &NodeClaim) -> Option<Self> {
        let stored = &claim.conditions().if_true(condition::DRIFTED)?.reason;
        Self::ALL.into_iter().find(|reason| reason.name() == stored)
    }

    /// Whether it is found by looking at the live server, and not at the claim.
    pub fn is_of_server(self) -> bool {
        match self {
            Self::NodeClass | Self::NodePool | Self::Requirements | Self::ReplacementRequested => false,
            Self::Location | Self::Network | Self::ServerType | Self::Image | Self::Firewall | Self::Labels => true,
        }
    }

    /// Whether `rollout.inPlace` can put it right on the running server.
    pub fn can_be_updated_in_place(self) -> bool {
        matches!(self, Self::Firewall | Self::Labels)
    }
}
