//! Whether a pool can launch nodes.

use crate::{
    api::{
        HCloudNodeClass, Meta, NodePool,
        condition::{Cause, State},
        spelling, validate,
    },
    model::{Snapshot, identity},
};

const MOST_CLASSES_LISTED: usize = 20;

pub fn validation(pool: &NodePool) -> Result<(), Cause> {
    validate::pool(pool).map_err(|problem| Cause::new("NodePoolValidationFailed", problem))
}

pub fn project(snapshot: &Snapshot) -> Result<(), Cause> {
    identity::wrong_project(snapshot).map_or(Ok(()), |problem| Err(Cause::new("WrongProject", problem)))
}

/// The class, if servers can be built from it.
pub fn ready_class<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a HCloudNodeClass, Cause> {
    let Some(class) = snapshot.class(name) else {
        return Err(match snapshot.unreadable.get(&format!("HCloudNodeClass/{name}")) {
            Some(problem) => Cause::new("NodeClassUnreadable", format!("HCloudNodeClass {name}: {problem}")),
            None => {
                let mut message = format!("HCloudNodeClass {name} does not exist; create it");
                let others: Vec<&str> = snapshot.classes.keys().take(MOST_CLASSES_LISTED).map(String::as_str).collect();
                if !others.is_empty() {
                    message += &format!(", or choose from {}", others.join(", "));
                }
                if let Some(meant) = spelling::nearest(name, snapshot.classes.keys().map(String::as_str)) {
                    message += &format!("; did you mean {meant}?");
                }
                Cause::new("NodeClassNotFound", message)
            }
        });
    };
    match class.readiness() {
        State::True | State::Because(_) => Ok(class),
        State::False(cause) | State::Unknown(cause) => {
            Err(Cause::new(cause.reason, format!("HCloudNodeClass {name} is not ready: {}", cause.message)))
        }
    }
}

/// The pool's class, if the pool can launch nodes.
pub fn usable<'a>(snapshot: &'a Snapshot, pool: &NodePool) -> Result<&'a HCloudNodeClass, Cause> {
    if pool.deleted().is_some() {
        return Err(Cause::new("NodePoolTerminating", "it is being deleted"));
    }
    validation(pool)?;
    project(snapshot)?;
    ready_class(snapshot, pool.class_name())
}
