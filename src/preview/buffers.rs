//! How much of its room each CapacityBuffer has. The JSON form is part of the public contract.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    model::{Snapshot, fleet::Fleet},
    plan::{
        provisioning::{
            baseline::{self, Baseline},
            buffers::BufferRoom,
        },
        scheduling::Scheduler,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BufferReport {
    /// As `namespace/name`.
    pub buffer: String,
    /// How many pods room is wanted for now.
    pub replicas: usize,
    /// How many of them each Ready node has room for.
    pub room: BTreeMap<String, usize>,
    /// Those of the condition `Provisioning`.
    pub reason: String,
    pub message: String,
    /// When its schedule next begins or ends.
    pub changes_at: Option<Timestamp>,
}

impl BufferReport {
    pub fn line(&self) -> String {
        format!("CapacityBuffer {}: {}", self.buffer, self.message)
    }
}

pub fn of(snapshot: &Snapshot) -> Vec<BufferReport> {
    if snapshot.buffers.is_empty() {
        return Vec::new();
    }
    let fleet = Fleet::new(snapshot);
    let scheduler = Scheduler::new(&fleet, &baseline::unsettled(&fleet));
    let report = |room: BufferRoom| {
        let mut by_node = BTreeMap::new();
        for index in &room.ready {
            *by_node.entry(fleet[*index].name().to_owned()).or_default() += 1;
        }
        let state = room.state();
        BufferReport {
            buffer: room.buffer.object.key(),
            replicas: room.buffer.pods.len(),
            room: by_node,
            reason: state.reason,
            message: state.message,
            changes_at: room.buffer.changes_at,
        }
    };
    BufferRoom::all(&fleet, &Baseline::new(&scheduler)).into_iter().map(report).collect()
}
