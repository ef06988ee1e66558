//! The room that CapacityBuffers have on existing nodes.

use super::Simulation;
use crate::model::{Pod, fleet::NodeIndex};

impl<'a> Simulation<'a> {
    pub fn virtual_pods_on(&self, node: NodeIndex) -> &[&'a Pod] {
        self.virtual_pods.get(&node).map_or(&[], Vec::as_slice)
    }

    /// The pods that need other room if the node goes, virtual ones included.
    pub fn pods_to_move(&self, node: NodeIndex) -> impl Iterator<Item = &'a Pod> {
        self.scheduler.fleet[node].movable_pods().chain(self.virtual_pods_on(node).iter().copied())
    }
}
