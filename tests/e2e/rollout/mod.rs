//! Replacing drifted nodes safely.

mod capacity;
mod interference;
mod pace;
mod protection;
mod recovery;
pub mod steps;
mod undoing;
