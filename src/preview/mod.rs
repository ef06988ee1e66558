//! Read-only answers for the command line and the dry run. They come from the planner that the controller uses.

pub mod buffers;
pub mod changes;
pub mod cluster_name;
pub mod cost;
pub mod deleted_pools;
pub mod due;
pub mod estimate;
pub mod explain;
pub mod explain_node;
pub mod forecast;
pub mod gaps;
pub mod projection;
pub mod report;
#[cfg(test)]
mod tests;
