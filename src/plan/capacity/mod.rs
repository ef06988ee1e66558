//! What can be launched: the offerings of each class, their sizes, and what caps their number.

pub mod allocatable;
pub mod ceiling;
pub mod class_check;
pub mod offering;
pub mod readiness;
