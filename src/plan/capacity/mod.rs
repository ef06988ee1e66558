//! What can be launched: the offerings of each class, their sizes, and what caps their number.

pub mod allocatable;
pub mod cap;
pub mod class_check;
pub mod launch_backoff;
pub mod limit;
pub mod offering;
pub mod quota;
pub mod readiness;
pub mod selection;
pub mod usage;
