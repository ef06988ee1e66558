//! What drifts a node, and what does not.

mod edits;
pub mod servers;
