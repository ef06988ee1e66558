//! A claim's launch as a state machine: from no server to a running one, with never more than one.
//!
//! The controller asks for the next step, carries it out, and reports back. The state lives in memory only. A restart
//! begins in `Unknown`, and finds its way back from the claim and from what Hetzner says.

#[cfg(test)]
mod tests;

use jiff::Timestamp;

use super::{
    failure,
    launch::{self, Launch, NoLaunch},
    orphan,
};
use crate::{
    api::{HCloudNodeClass, Meta, NodeClaim, condition::Cause, names::label},
    model::{
        Snapshot,
        cloud::{Power, Server},
        ownership,
    },
};

#[derive(Debug, Default, PartialEq)]
enum LaunchPhase {
    /// The claim may have a server, and nothing is known of its actions.
    #[default]
    Unknown,
    /// Certain, because none was asked for, or because Hetzner has said so since the last request.
    NoServer,
    /// Once these actions have succeeded, the server runs.
    Creating(Vec<i64>),
    /// Once these actions have succeeded, the server is in its network, and is to be powered on.
    Attaching(Vec<i64>),
    /// Once these actions have ended, the server must be looked at. It may still need a network, or be powered off.
    Preparing(Vec<i64>),
    /// The server has failed for lack of capacity, and must be gone before the next is created.
    Discarding(Vec<i64>),
}

#[derive(Debug, Default)]
pub struct LaunchState {
    phase: LaunchPhase,
    has_relisted_placement_groups: bool,
    has_met_an_outage: bool,
    /// When a create request last ended without a clear answer. Hetzner may still carry it out after that.
    pub last_uncertain_create: Option<Timestamp>,
    /// The generation of the class that this process created the server from.
    pub class_generation: Option<i64>,
}

/// What the controller has found out in this run.
#[derive(Default)]
pub struct Observed {
    /// Of `LaunchState::actions`.
    pub actions: ActionsStatus,
    pub server: ServerLookup,
}

#[derive(Default)]
pub enum ActionsStatus {
    #[default]
    Unknown,
    Running,
    Succeeded,
    Failed {
        message: String,
        /// `None` until `LaunchStep::DiagnoseFailure` has been carried out.
        is_lack_of_capacity: Option<bool>,
    },
}

#[derive(Default)]
pub enum ServerLookup {
    #[default]
    NotAsked,
    Missing,
    Found(Box<Server>),
}

impl From<Option<Server>> for ServerLookup {
    fn from(answer: Option<Server>) -> Self {
        answer.map_or(Self::Missing, |server| Self::Found(Box::new(server)))
    }
}

#[derive(Debug, PartialEq)]
pub enum LaunchStep {
    // These three only add to `Observed`. The next step follows in the same run.
    FindServerByName,
    ReadServer(i64),
    /// Find out whether the actions failed for lack of capacity. If so, the next choice has to avoid that offering.
    DiagnoseFailure,

    /// Store the chosen offering and the stamp on the claim. That always comes before the server is created.
    WriteChoice,
    CreateServer(Box<Launch>),
    /// Store the server's ID on the claim.
    RecordServer(Box<Server>),
    /// Take the ID of a server that is gone off the claim, so that another is created.
    ForgetServer,
    ListActions(i64),
    AttachToNetwork {
        server: Box<Server>,
        network: i64,
        subnet: String,
    },
    PowerOn(i64),
    DeleteServer(Box<Server>),
    MarkLaunched,

    /// Say on the claim why it cannot be launched yet.
    AwaitClass(Cause),
    AwaitServer,
    AwaitServerDeletion,
    /// Kubernetes is about to delete the claim.
    AwaitClaimDeletion,

    /// Delete the claim, which can never become a node.
    Abandon(Cause),
    /// As `Abandon`, and count the failure against the pool.
    Fail(Cause),
}

/// How a request to create a server went wrong.
#[derive(Clone, Copy, Debug)]
pub enum CreateFailure {
    /// The server may have been created all the same.
    Uncertain,
    /// Another offering or placement group may have room.
    LackOfCapacity,
    /// Hetzner finds fault with the request itself.
    Invalid {
        named_a_placement_group: bool,
    },
    Temporary,
}

#[derive(Debug, PartialEq)]
pub enum AfterCreateFailure {
    ChooseAgain,
    /// Someone may have deleted the placement group since it was listed.
    RelistPlacementGroups,
    RetryLater,
    Fail,
}

impl LaunchState {
    /// For a claim that this process has just created, which spares the request to look its server up.
    pub fn without_server() -> Self {
        Self { phase: LaunchPhase::NoServer, ..Self::default() }
    }

    pub fn has_no_server(&self) -> bool {
        self.phase == LaunchPhase::NoServer
    }

    /// The actions that the server is waiting for, if they are known.
    pub fn actions(&self) -> Option<&[i64]> {
        match &self.phase {
            LaunchPhase::Unknown | LaunchPhase::NoServer => None,
            LaunchPhase::Creating(actions)
            | LaunchPhase::Attaching(actions)
            | LaunchPhase::Preparing(actions)
            | LaunchPhase::Discarding(actions) => Some(actions),
        }
    }

    pub fn next_step(&mut self, snapshot: &Snapshot, claim: &NodeClaim, observed: &Observed) -> LaunchStep {
        match claim.server_id() {
            None => self.step_to_a_server(snapshot, claim, &observed.server),
            Some(id) => self.step_to_running(snapshot, claim, id, observed),
        }
    }

    /// To be called just before the request is sent. From then on a server may exist, whatever the answer.
    pub fn create_is_sent(&mut self) {
        self.phase = LaunchPhase::Unknown;
    }

    pub fn create_succeeded(&mut self, class: &HCloudNodeClass, actions: Vec<i64>) {
        self.phase = match (class.spec.network_id, &class.spec.subnet) {
            (None, _) => LaunchPhase::Creating(actions),
            (Some(_), None) => LaunchPhase::Attaching(actions),
            (Some(_), Some(_)) => LaunchPhase::Preparing(actions),
        };
        self.class_generation = Some(class.generation());
    }

    pub fn create_failed(&mut self, failure: CreateFailure) -> AfterCreateFailure {
        if !matches!(failure, CreateFailure::Uncertain) {
            self.phase = LaunchPhase::NoServer;
        }
        match failure {
            CreateFailure::Uncertain | CreateFailure::Temporary => AfterCreateFailure::RetryLater,
            CreateFailure::LackOfCapacity => AfterCreateFailure::ChooseAgain,
            CreateFailure::Invalid { named_a_placement_group: true } if !self.has_relisted_placement_groups => {
                self.has_relisted_placement_groups = true;
                AfterCreateFailure::RelistPlacementGroups
            }
            CreateFailure::Invalid { .. } => AfterCreateFailure::Fail,
        }
    }

    /// Returns whether to try another location. One failed request may be chance, and is repeated as it was.
    pub fn create_met_an_outage(&mut self) -> bool {
        std::mem::replace(&mut self.has_met_an_outage, true)
    }

    /// Takes in the actions that Hetzner answered a step with.
    pub fn await_actions(&mut self, actions: Vec<i64>) {
        self.phase =
            if self.is_discarding() { LaunchPhase::Discarding(actions) } else { LaunchPhase::Preparing(actions) };
    }

    /// Takes in the actions that power the server on.
    pub fn await_start(&mut self, actions: Vec<i64>) {
        self.phase = LaunchPhase::Creating(actions);
    }

    /// Gives up the server, and not the claim.
    pub fn discard_server(&mut self) {
        self.phase = LaunchPhase::Discarding(Vec::new());
    }

    fn is_discarding(&self) -> bool {
        matches!(self.phase, LaunchPhase::Discarding(_))
    }

    fn step_to_a_server(&mut self, snapshot: &Snapshot, claim: &NodeClaim, lookup: &ServerLookup) -> LaunchStep {
        if !self.has_no_server() {
            match lookup {
                ServerLookup::NotAsked => return LaunchStep::FindServerByName,
                ServerLookup::Found(server) => return step_for_namesake(snapshot, claim, server),
                ServerLookup::Missing if claim.is_adopted() => {
                    return LaunchStep::Abandon(Cause::new("ServerGone", "its server is gone"));
                }
                ServerLookup::Missing => self.phase = LaunchPhase::NoServer,
            }
        }
        match launch::choose(snapshot, claim) {
            Ok(launch) if is_written(claim, &launch) => LaunchStep::CreateServer(Box::new(launch)),
            Ok(_) => LaunchStep::WriteChoice,
            Err(NoLaunch::Wait(cause)) => LaunchStep::AwaitClass(cause),
            Err(NoLaunch::Abandon(cause)) => LaunchStep::Abandon(cause),
        }
    }

    fn step_to_running(&mut self, snapshot: &Snapshot, claim: &NodeClaim, id: i64, observed: &Observed) -> LaunchStep {
        // After our downtime or Hetzner's, a server that runs must not time out for want of news about its actions.
        let is_overdue = failure::is_overdue(snapshot, claim);
        match (&observed.actions, &self.phase) {
            (ActionsStatus::Running, _) if !is_overdue => return LaunchStep::AwaitServer,
            (ActionsStatus::Succeeded, LaunchPhase::Creating(_)) => return LaunchStep::MarkLaunched,
            (ActionsStatus::Succeeded, LaunchPhase::Attaching(_)) => {
                // If the request fails, the server is looked at before another is sent.
                self.phase = LaunchPhase::Preparing(Vec::new());
                return LaunchStep::PowerOn(id);
            }
            _ => {}
        }
        let server = match &observed.server {
            ServerLookup::NotAsked => return LaunchStep::ReadServer(id),
            ServerLookup::Missing => return self.step_for_missing_server(&observed.actions),
            ServerLookup::Found(server) => server,
        };
        if !snapshot.owns(claim, server) {
            return LaunchStep::Abandon(Cause::new("ForeignServer", format!("server {id} is not this claim's")));
        }
        // Whatever actions once failed on it, it has been working since.
        if claim.is_adopted() || ownership::has_joined(snapshot, claim, server) {
            return LaunchStep::MarkLaunched;
        }
        if server.power == Power::Deleting {
            return LaunchStep::AwaitServerDeletion;
        }
        if self.is_discarding() {
            return LaunchStep::DeleteServer(server.clone());
        }
        match &observed.actions {
            ActionsStatus::Unknown | ActionsStatus::Running if is_overdue && server.power == Power::Running => {
                LaunchStep::MarkLaunched
            }
            ActionsStatus::Unknown | ActionsStatus::Running => LaunchStep::ListActions(id),
            ActionsStatus::Succeeded => step_to_power_on(snapshot, claim, server),
            ActionsStatus::Failed { message, .. } if server.protected => fail(message),
            ActionsStatus::Failed { is_lack_of_capacity: None, .. } => LaunchStep::DiagnoseFailure,
            ActionsStatus::Failed { is_lack_of_capacity: Some(false), message } => fail(message),
            ActionsStatus::Failed { is_lack_of_capacity: Some(true), .. } => {
                self.discard_server();
                LaunchStep::DeleteServer(server.clone())
            }
        }
    }

    /// Hetzner itself removes a server whose creation has failed.
    fn step_for_missing_server(&mut self, actions: &ActionsStatus) -> LaunchStep {
        match actions {
            _ if self.is_discarding() => {}
            ActionsStatus::Failed { is_lack_of_capacity: None, .. } => return LaunchStep::DiagnoseFailure,
            ActionsStatus::Failed { is_lack_of_capacity: Some(false), message } => return fail(message),
            _ => {}
        }
        *self = Self::default();
        LaunchStep::ForgetServer
    }
}

fn fail(message: &str) -> LaunchStep {
    LaunchStep::Fail(Cause::new("LaunchFailed", message))
}

fn is_written(claim: &NodeClaim, launch: &Launch) -> bool {
    // The zone is corrected when the Node joins.
    launch.labels.iter().all(|(key, value)| key == label::ZONE || claim.label(key) == Some(value))
        && launch.annotations.iter().all(|(key, value)| claim.annotation(key) == Some(value))
}

/// For a server that has the name of a claim without a server ID.
fn step_for_namesake(snapshot: &Snapshot, claim: &NodeClaim, server: &Server) -> LaunchStep {
    if !snapshot.owns(claim, server) {
        LaunchStep::Abandon(Cause::new("NameTaken", "a server that is not this claim's has its name"))
    } else if orphan::is_doomed_copy(snapshot, claim, server) {
        LaunchStep::AwaitClaimDeletion
    } else {
        LaunchStep::RecordServer(Box::new(server.clone()))
    }
}

/// For a server whose actions have all succeeded.
fn step_to_power_on(snapshot: &Snapshot, claim: &NodeClaim, server: &Server) -> LaunchStep {
    match server.power {
        Power::Running => LaunchStep::MarkLaunched,
        Power::Changing | Power::Deleting => LaunchStep::AwaitServer,
        Power::Off => {
            if server.networks.is_empty()
                && let Some(class) = snapshot.class(claim.class_name())
                && let Some(network) = class.spec.network_id
                && let Some(subnet) = class.spec.subnet.clone()
            {
                LaunchStep::AttachToNetwork { server: Box::new(server.clone()), network, subnet }
            } else {
                LaunchStep::PowerOn(server.id)
            }
        }
    }
}
