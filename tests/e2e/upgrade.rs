//! Upgrades from earlier releases.
