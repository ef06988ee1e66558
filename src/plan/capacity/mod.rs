//! What can be launched: the offerings of each class, their sizes, and what caps their number.

pub mod allocatable;
pub mod cap;
pub mod class_check;
pub mod extended;
pub mod launch_backoff;
pub mod limit;
pub mod offering;
pub mod overlay;
pub mod quota;
pub mod readiness;
pub mod selection;
pub mod usage;

use std::time::Duration;

/// What every node gets has arrived within this time. What comes later was meant for that node.
pub const SETTLING: Duration = Duration::from_secs(600);
