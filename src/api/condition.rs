//! Status conditions, and the condition types of the resources.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
/// On a class or a pool that only an edit can make Ready. Flux and Helm then stop waiting for it.
pub const STALLED: &str = "Stalled";
/// On a class or a pool that works, but probably not as its author meant.
pub const HAS_WARNINGS: &str = "HasWarnings";

pub const IMAGES_READY: &str = "ImagesReady";
pub const LOCATIONS_READY: &str = "LocationsReady";
pub const NETWORK_READY: &str = "NetworkReady";
pub const RESOURCES_READY: &str = "ResourcesReady";
pub const USER_DATA_READY: &str = "UserDataReady";

pub const VALIDATION_SUCCEEDED: &str = "ValidationSucceeded";
pub const NODE_CLASS_READY: &str = "NodeClassReady";
pub const REGISTRATION_HEALTHY: &str = "NodeRegistrationHealthy";
pub const ROLLOUT_HALTED: &str = "RolloutHalted";
pub const RESTARTS_FORBIDDEN: &str = "RestartsForbidden";
pub const PODS_NOT_SCHEDULED: &str = "PodsNotScheduled";
pub const OTHER_AUTOSCALER_RUNNING: &str = "OtherAutoscalerRunning";
pub const QUOTA_REACHED: &str = "QuotaReached";

pub const READY_FOR_PROVISIONING: &str = "ReadyForProvisioning";
pub const PROVISIONING: &str = "Provisioning";

pub const LAUNCHED: &str = "Launched";
pub const REGISTERED: &str = "Registered";
pub const INITIALIZED: &str = "Initialized";
pub const DRIFTED: &str = "Drifted";
pub const DISRUPTION_REASON: &str = "DisruptionReason";
pub const DRAINED: &str = "Drained";
pub const VOLUMES_DETACHED: &str = "VolumesDetached";
pub const SERVER_UNUSED: &str = "ServerUnused";
pub const INSTANCE_TERMINATING: &str = "InstanceTerminating";
pub const WORKLOADS_READY: &str = "WorkloadsReady";

/// Why a condition is not true: a CamelCase reason for programs, and a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl Cause {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    True,
    /// True, with a reason of its own, as `Drifted` has.
    Because(Cause),
    False(Cause),
    Unknown(Cause),
}

impl From<Result<(), Cause>> for State {
    fn from(check: Result<(), Cause>) -> Self {
        check.map_or_else(State::False, |()| State::True)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub const NONE: &Conditions = &Conditions(Vec::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == kind)
    }

    pub fn if_true(&self, kind: &str) -> Option<&Condition> {
        self.get(kind).filter(|condition| condition.status == "True")
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.if_true(kind).is_some()
    }

    pub fn true_since(&self, kind: &str) -> Option<Timestamp> {
        self.if_true(kind).map(|condition| condition.last_transition_time.0)
    }

    pub fn state(&self, kind: &str) -> State {
        let Some(condition) = self.get(kind) else {
            return State::Unknown(Cause::new("AwaitingReconciliation", format!("{kind} has not been checked yet")));
        };
        let cause = Cause::new(&condition.reason, &condition.message);
        match condition.status.as_str() {
            "True" => State::True,
            "False" => State::False(cause),
            _ => State::Unknown(cause),
        }
    }

    /// Keeps the transition time unless the status changes, so that setting the same state again changes nothing.
    pub fn set(&mut self, kind: &str, state: State, generation: i64, now: Timestamp) {
        let (status, cause) = match state {
            State::True => ("True", Cause::new(kind, "")),
            State::Because(cause) => ("True", cause),
            State::False(cause) => ("False", cause),
            State::Unknown(cause) => ("Unknown", cause),
        };
        let unchanged = self.get(kind).filter(|old| old.status == status);
        let condition = Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: cause.reason,
            message: cause.message,
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        };
        match self.0.iter_mut().find(|old| old.type_ == kind) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    /// For conditions that are either true or absent.
    pub fn set_or_remove(&mut self, kind: &str, cause: Option<Cause>, generation: i64, now: Timestamp) {
        match cause {
            Some(cause) => self.set(kind, State::Because(cause), generation, now),
            None => self.0.retain(|condition| condition.type_ != kind),
        }
    }

    /// Sets `Ready` to the worst of `parts`, carrying over that part's reason and message.
    pub fn summarize(&mut self, parts: &[&str], generation: i64, now: Timestamp) {
        let worst = parts.iter().map(|part| self.state(part)).min_by_key(|state| match state {
            State::False(_) => 0,
            State::Unknown(_) => 1,
            State::True | State::Because(_) => 2,
        });
        self.set(READY, worst.unwrap_or(State::True), generation, now);
        let invalid = if let State::False(cause) = self.state(VALIDATION_SUCCEEDED) { Some(cause) } else { None };
        self.set_or_remove(STALLED, invalid, generation, now);
    }
}
