//! Plumbing that every part of the running process may need: settings, metrics, and the guards around writes and plans.

mod leader_fence;
pub mod metrics;
mod planning_lock;
pub mod settings;

pub use leader_fence::{LeaderFence, NotLeading};
pub use metrics::METRICS;
pub use planning_lock::PlanningLock;
pub use settings::{Access, LogFormat, Settings};
