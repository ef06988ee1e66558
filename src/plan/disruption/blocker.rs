//! Everything that can keep a node in place although it is due to be disrupted, with the words that users read.

use std::time::Duration;

use jiff::Timestamp;
use thiserror::Error;

use super::delete_first::DeleteFirstBlocker;
use crate::{
    api::{Price, WorkloadName, names::annotation, span},
    model::server_use::ServerUse,
    plan::nodeclaim::last_ready_pod::PodWait,
};

#[derive(Clone, Debug, Error, PartialEq)]
pub enum Blocker {
    // The Node and its server.
    #[error("the Node no longer exists")]
    NodeGone,
    #[error("the Node was recreated under the same name")]
    NodeRecreated,
    #[error("the Node is being deleted")]
    NodeDeleting,
    #[error("the Node was cordoned by someone else; it is skipped until it is uncordoned or empty")]
    Cordoned,
    #[error("the Node was cordoned, perhaps for a reboot; it has until {} UTC to return", until.strftime("%T"))]
    RecentlyCordoned { until: Timestamp },
    #[error("the Node is marked for removal by another actor, through {0}")]
    MarkedByOther(&'static str),
    #[error("the Node kept changing while it was being marked for disruption")]
    NodeKeptChanging,
    #[error("it is Ready again")]
    Recovered,
    #[error("it has the annotation {0}")]
    Annotated(&'static str),
    #[error("its server is protected against deletion")]
    ServerProtected,
    #[error("its server has not been found among this cluster's")]
    ServerUnknown,
    #[error(transparent)]
    ServerInUse(#[from] ServerUse),

    // Its pods.
    #[error("pod {pod} has the volume of PersistentVolumeClaim {claim} on this node only; delete the workload first")]
    LocalVolume { pod: String, claim: String },
    #[error("it has the last Ready pod of {0}, whose other pods must be Ready again first")]
    AwaitsWorkload(WorkloadName),
    #[error("other drains are using all that PodDisruptionBudget {0} allows")]
    AwaitsPodDisruptionBudget(String),
    #[error("pod {0} has the annotation {key}", key = annotation::DO_NOT_DISRUPT)]
    PodProtected(String),
    #[error("pod {0} has the annotation {key}: \"false\"", key = annotation::SAFE_TO_EVICT)]
    PodUnsafeToEvict(String),
    #[error("pod {0} has no controller that would recreate it")]
    PodWithoutController(String),
    #[error("PodDisruptionBudget {budget} allows no eviction of pod {pod}")]
    PodDisruptionBudget { budget: String, pod: String },
    #[error("pod {0} matches more than one PodDisruptionBudget, so it cannot be evicted")]
    SeveralPodDisruptionBudgets(String),
    #[error("pending pods are about to be placed on it")]
    Nominated,
    #[error("pod {0} has devices through DRA, and no other node is known to have them")]
    DynamicResources(String),
    #[error("it keeps room for {0}")]
    Buffer(WorkloadName),

    // A DaemonSet's pod that it has no room for.
    #[error("a DaemonSet has no room on it, and waits for the job of pod {0} to end")]
    JobFreesRoom(String),
    #[error(
        "pod {0} has no room on it, and its DaemonSet would not select a replacement; add its label to the NodePool"
    )]
    DaemonSetUnforeseen(String),
    #[error(
        "pod {0} has no room on it, as on the node that it replaced; it is replaced after a day, and a priorityClassName \
         lets the DaemonSet preempt other pods"
    )]
    DaemonSetPendingAgain(String),

    // Its pool.
    #[error("it has no NodePool to take a replacement from; delete the NodeClaim to remove it")]
    NoNodePool,
    #[error("NodePool {pool}: {cause}")]
    PoolUnusable { pool: String, cause: String },
    #[error("the latest spec of HCloudNodeClass {0} has not been checked yet")]
    ClassUnchecked(String),
    #[error("the disruption budget of NodePool {pool} allows no more now{}", until(*opens))]
    Budget {
        pool: String,
        /// Other disruptions are under way, so the budget will have room again by itself.
        is_in_use: bool,
        /// When a schedule next allows something.
        opens: Option<Timestamp>,
    },
    #[error("{0}")]
    InvalidBudget(String),
    #[error("it is not repaired while more than {percent}% of NodePool {pool} is unhealthy ({unhealthy} of {all})")]
    TooManyUnhealthy { pool: String, percent: usize, unhealthy: usize, all: usize },

    #[error("NodePool {pool} keeps at least {minimum} nodes, spread over its locations")]
    MinimumSize { pool: String, minimum: usize },

    // The bill.
    #[error("it is not needed, and stays as spare capacity because it is paid for until {}", span::show_time(*until))]
    Paid { until: Timestamp },
    #[error("evicting its pods would cost {cost}, counting the work that jobs lose, and save only {saving}")]
    EvictionsCostMore { cost: Price, saving: Price },
    #[error("it is near its monthly price, so a replacement would cost more for the rest of this month")]
    NearMonthlyCap,

    // The rollout.
    #[error("{}", PodWait::Paused)]
    DisruptionPaused,
    #[error(
        "cluster-autoscaler runs as pod {0}, and can delete zimmerer's servers; voluntary disruption is paused until \
         you turn it off, and `zimmerer init` says how"
    )]
    OtherAutoscaler(String),
    #[error("the pods of the first node must be Ready on a new node before more are moved")]
    AwaitsCanaryPods,
    #[error("the rollout is paused by rollout.paused of HCloudNodeClass {0}")]
    RolloutPaused(String),
    #[error("the rollout is halted: {0}")]
    RolloutHalted(String),
    #[error("the first replacement must initialize before more are launched")]
    AwaitsCanary,
    #[error(
        "it has drifted in the same way as the node that it replaced, so something keeps changing servers; it is \
         replaced after a day, or when you edit the class"
    )]
    RecurringDrift,
    #[error("its drift cannot be confirmed")]
    DriftUnconfirmed,

    // Room for its pods.
    #[error("there is no room for pod {pod}: {reasons}")]
    NoRoomForPod { pod: String, reasons: String },
    #[error("there is no room for a replacement: {0}")]
    NoRoomForReplacement(String),
    #[error("{no_room}; DeleteFirst does not apply, as {blocker}")]
    CannotDeleteFirst { no_room: Box<Blocker>, blocker: DeleteFirstBlocker },
    #[error("pending pods get their room first, as DeleteFirst may have freed it for them")]
    PendingPodsFirst,
    #[error("a replacement could not be created, so the next try waits {}: {cause}", span::show(*wait))]
    ClaimRefused { wait: Duration, cause: String },
    #[error("{0} must be ready first")]
    AwaitsNode(String),
    #[error("its pods fit on other nodes; removing it at {} UTC unless that changes", until.strftime("%T"))]
    Validating { until: Timestamp },
    #[error("it could be consolidated, but {0}")]
    NotConsolidated(Box<Blocker>),
}

fn until(opens: Option<Timestamp>) -> String {
    opens.map(|time| format!("; its next window opens {}", span::show_time(time))).unwrap_or_default()
}

impl Blocker {
    /// Whether the wait is part of the ordinary course of things and ends by itself, so that nobody needs to be told.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Nominated
                | Self::Buffer(_)
                | Self::Paid { .. }
                | Self::MinimumSize { .. }
                | Self::ClassUnchecked(_)
                | Self::Budget { is_in_use: true, opens: None, .. }
                | Self::AwaitsCanary
                | Self::AwaitsCanaryPods
                | Self::AwaitsWorkload(_)
                | Self::AwaitsPodDisruptionBudget(_)
                | Self::AwaitsNode(_)
                | Self::Validating { .. }
        )
    }
}
