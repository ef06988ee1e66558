//! Coming and going: a first class for a cluster, another autoscaler's configuration and servers, and uninstalling.

pub mod import;
pub mod init;
pub mod takeover;
#[cfg(test)]
mod tests;
pub mod uninstall;
