//! Asynchronous actions, and the changes they make to servers as time passes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::project::Project;
use super::server::Status;

/// How long actions take. A new server runs after `create` plus `start`.
#[derive(Clone, Copy, Debug)]
pub struct Durations {
    pub create: Duration,
    /// Powering on or off.
    pub start: Duration,
    /// Attaching a network, and applying or removing a firewall.
    pub attach: Duration,
    pub delete: Duration,
}

impl Durations {
    pub fn all(each: Duration) -> Self {
        Self { create: each, start: each, attach: each, delete: each }
    }
}

impl Default for Durations {
    fn default() -> Self {
        let millis = Duration::from_millis;
        Self { create: millis(200), start: millis(100), attach: millis(50), delete: millis(200) }
    }
}

/// An action's outcome is settled when it is scheduled, and revealed when it ends.
#[derive(Clone)]
pub struct Action {
    pub id: i64,
    pub command: &'static str,
    pub server: i64,
    pub started: Timestamp,
    pub ends: Timestamp,
    /// The error code.
    pub failure: Option<String>,
}

pub enum Change {
    Status(Status),
    Detach { network: i64 },
    Vanish,
}

#[derive(Default)]
pub struct Timeline {
    pub actions: BTreeMap<i64, Action>,
    /// Each with the server it applies to.
    changes: BTreeMap<Timestamp, Vec<(i64, Change)>>,
}

impl Timeline {
    pub fn at(&mut self, time: Timestamp, server: i64, change: Change) {
        self.changes.entry(time).or_default().push((server, change));
    }
}

impl Project {
    pub(super) fn apply_due_changes(&mut self) {
        while let Some(due) = self.timeline.changes.first_entry().filter(|due| *due.key() <= self.now) {
            for (id, change) in due.remove() {
                let Some(server) = self.servers.get_mut(&id) else { continue };
                match change {
                    Change::Status(status) => server.status = status,
                    Change::Detach { network } => server.networks.retain(|attached| attached.network != network),
                    Change::Vanish => self.remove_server(id),
                }
            }
        }
    }

    /// Schedules an action that works from `from` on. It fails with `doom`, or else if an injected fault says so.
    pub(super) fn schedule(
        &mut self,
        command: &'static str,
        server: i64,
        from: Timestamp,
        duration: Duration,
        doom: Option<&str>,
    ) -> Action {
        let action = Action {
            id: self.new_id(),
            command,
            server,
            started: self.now,
            ends: from.checked_add(duration).unwrap_or(Timestamp::MAX),
            failure: doom.map(String::from).or_else(|| self.faults.draw_action_failure(command)),
        };
        self.timeline.actions.insert(action.id, action.clone());
        action
    }

    pub(super) fn schedule_start(&mut self, server: i64, from: Timestamp, doom: Option<&str>) -> Action {
        let action = self.schedule("start_server", server, from, self.durations.start, doom);
        if doom.is_none() {
            self.timeline.at(from, server, Change::Status(Status::Starting));
        }
        let outcome = if action.failure.is_some() { Status::Off } else { Status::Running };
        self.timeline.at(action.ends, server, Change::Status(outcome));
        action
    }

    /// The address is the server's already, so that nobody else gets it; a failure takes it back.
    pub(super) fn schedule_attach(&mut self, server: i64, network: i64, from: Timestamp, doom: Option<&str>) -> Action {
        let action = self.schedule("attach_to_network", server, from, self.durations.attach, doom);
        if action.failure.is_some() {
            self.timeline.at(action.ends, server, Change::Detach { network });
        }
        action
    }

    pub(super) fn running_action(&self, server: i64) -> Option<&Action> {
        self.timeline.actions.values().rev().find(|action| action.server == server && self.now < action.ends)
    }

    /// Fails the server's running actions and forgets what they were going to do.
    pub(super) fn cancel_actions(&mut self, server: i64) {
        for action in self.timeline.actions.values_mut() {
            if action.server == server && self.now < action.ends {
                action.ends = self.now;
                action.failure = Some("canceled".into());
            }
        }
        for changes in self.timeline.changes.values_mut() {
            changes.retain(|(id, _)| *id != server);
        }
    }
}
