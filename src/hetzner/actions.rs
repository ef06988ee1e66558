//! Follows running actions, many to a request.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use reqwest::Method;
use tokio::{sync::Notify, time::Instant};

use super::{Hetzner, HetznerError, Priority, wire};

const BATCH: usize = 25;
/// An action that nobody has asked about for this long belongs to a claim that is gone.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(120);
/// A slow action is polled ever less often, down to once in this many intervals.
const SLOWEST: u32 = 8;

struct Followed {
    result: Option<Result<(), HetznerError>>,
    /// Who to wake when it ends.
    owner: String,
    started: Instant,
    asked: Instant,
}

#[derive(Default)]
pub struct Actions {
    followed: Mutex<BTreeMap<i64, Followed>>,
    added: Notify,
}

impl Actions {
    /// `None` while they run. One failure fails them all at once. A cancellation only follows from another failure, so
    /// it is reported last.
    pub fn outcome(&self, ids: &[i64], owner: &str) -> Option<Result<(), HetznerError>> {
        let mut followed = self.followed.lock();
        let now = Instant::now();
        let mut outcome = Some(Ok(()));
        let mut cancelled = None;
        for id in ids {
            let action = followed.entry(*id).or_insert_with(|| {
                self.added.notify_one();
                Followed { result: None, owner: owner.to_owned(), started: now, asked: now }
            });
            action.asked = now;
            match &action.result {
                Some(Err(error)) if error.code() == "canceled" => cancelled = Some(error.clone()),
                Some(Err(error)) => return Some(Err(error.clone())),
                Some(Ok(())) => {}
                // The others wait for the first, so polling them now would only spend requests.
                None if Some(id) == ids.first() => return None,
                None => outcome = None,
            }
        }
        outcome.map(|succeeded| cancelled.map_or(succeeded, Err))
    }

    /// For a command, which has nothing else to do meanwhile.
    pub async fn wait(hetzner: &Hetzner, ids: &[i64], interval: Duration) -> Result<(), HetznerError> {
        let actions = Self::default();
        let following = actions.follow(hetzner, interval, |_| ());
        tokio::pin!(following);
        loop {
            if let Some(outcome) = actions.outcome(ids, "") {
                return outcome;
            }
            _ = tokio::time::timeout(interval / 4, &mut following).await;
        }
    }

    pub async fn follow(&self, hetzner: &Hetzner, interval: Duration, wake: impl Fn(&str)) {
        loop {
            let youngest = self.running().into_iter().map(|(_, age)| age).min();
            let Some(age) = youngest else {
                self.added.notified().await;
                continue;
            };
            tokio::time::sleep((age / 10).clamp(interval, interval * SLOWEST)).await;
            for batch in self.running().chunks(BATCH) {
                match read(hetzner, batch.iter().map(|(id, _)| *id)).await {
                    Ok(actions) => {
                        for action in actions {
                            if let Some(owner) = self.record(hetzner, action) {
                                wake(&owner);
                            }
                        }
                    }
                    Err(error) => tracing::warn!(%error, "cannot read the progress of actions"),
                }
            }
        }
    }

    fn running(&self) -> Vec<(i64, Duration)> {
        let mut followed = self.followed.lock();
        followed.retain(|_, action| action.asked.elapsed() < FORGOTTEN_AFTER);
        followed
            .iter()
            .filter(|(_, action)| action.result.is_none())
            .map(|(id, it)| (*id, it.started.elapsed()))
            .collect()
    }

    /// Returns the owner if the action has ended.
    fn record(&self, hetzner: &Hetzner, action: wire::ActionJson) -> Option<String> {
        let result = match (action.status.as_str(), action.error) {
            ("success", _) => Ok(()),
            ("error", problem) => {
                Err(problem.unwrap_or_default().of_action(&action.command).into_error(None, |text| hetzner.scrub(text)))
            }
            _ => return None,
        };
        let mut followed = self.followed.lock();
        let followed = followed.get_mut(&action.id)?;
        followed.result = Some(result);
        Some(followed.owner.clone())
    }
}

async fn read(hetzner: &Hetzner, ids: impl Iterator<Item = i64>) -> Result<Vec<wire::ActionJson>, HetznerError> {
    let query: Vec<_> = ids.map(|id| ("id", id.to_string())).collect();
    let mut reply = hetzner.send(Method::GET, "actions", &query, None, Priority::Change).await?;
    hetzner.field(&mut reply, "actions")
}
