//! Kills the controller after each write of a scenario in turn, and expects the end state of a clean run.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `CRASH_POINTS` | `3` | How many points of each scenario to try, or `all` |
//! | `CRASH_POINTS_SEED` | `1` | Decides which |

mod checker;
mod downtime;
mod runner;
mod scenarios;
mod tripwire;
