//! The counters and timers that any part of the process can add to.

mod activity;
mod summary;
pub mod text;

pub use activity::METRICS;
