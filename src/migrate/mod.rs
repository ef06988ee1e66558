//! Migrating from another autoscaler: importing its configuration, and taking over its servers.

pub mod import;
pub mod takeover;
#[cfg(test)]
mod tests;
