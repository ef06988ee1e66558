//! Which of cluster-autoscaler's servers can be taken over without harm, and which can be given back.
//!
//! Taking a server over is one write: its labels. From then on it is an orphan with a Node, and garbage collection
//! gives such a server a claim and never deletes it.

mod adopt;
mod release;
#[cfg(test)]
mod tests;

pub use adopt::{CONTROLLER, adopt, adopted_labels, no_room_for_controller};
pub use release::{release, released_labels, released_node};
use serde::Serialize;

use crate::{
    api::names::label,
    model::{Snapshot, cloud::Server},
};

pub const GROUP: &str = label::NODE_GROUP;
const OWNERSHIP: [&str; 5] =
    [label::SERVER_MANAGED_BY, label::SERVER_CLUSTER, label::SERVER_CLUSTER_ID, label::SERVER_CLAIM, label::POOL];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum TakeoverAction {
    Adopt,
    Release,
    /// The server is already as the command would leave it.
    Keep,
    Skip,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerVerdict {
    pub server: String,
    #[serde(rename = "serverID")]
    pub server_id: i64,
    pub node: Option<String>,
    pub group: Option<String>,
    pub pool: Option<String>,
    pub action: TakeoverAction,
    /// Why it is skipped, or what to expect.
    pub notes: Vec<String>,
}

impl ServerVerdict {
    fn new(snapshot: &Snapshot, server: &Server, action: TakeoverAction) -> Self {
        Self {
            server: server.name.clone(),
            server_id: server.id,
            node: snapshot.node_on(server).map(|node| node.name.clone()),
            group: server.labels.get(GROUP).cloned(),
            pool: server.labels.get(label::POOL).cloned(),
            action,
            notes: Vec::new(),
        }
    }

    fn skip(&mut self, cause: impl ToString) {
        self.action = TakeoverAction::Skip;
        self.notes = vec![cause.to_string()];
    }
}

fn has_owner(server: &Server) -> bool {
    OWNERSHIP.iter().any(|key| server.labels.contains_key(*key))
}

const OTHER_OWNER: &str = "its karpenter.sh labels say that another cluster or provider owns it";
