//! One task per object, so that an object is never reconciled twice at once and a stuck one holds up no other.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::Context;
use crate::{cluster::ClusterError, runtime::METRICS};

pub const RETRY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

pub enum Next {
    /// Run again when something changes.
    Idle,
    /// Run again after this long at the latest.
    After(Duration),
    Gone,
}

pub trait Reconciler: Default + Send + 'static {
    const NAME: &'static str;
    /// The pause after each run, which merges a flurry of changes into one run.
    const REST: Duration = Duration::ZERO;

    /// `self` is what is remembered of the object between runs. A restart loses it.
    fn reconcile(&mut self, context: &Context, name: &str) -> impl Future<Output = anyhow::Result<Next>> + Send;
}

#[derive(Default)]
pub struct Workers {
    running: Mutex<HashMap<String, Arc<Notify>>>,
    unstarted: Mutex<Vec<(String, Arc<Notify>)>>,
    added: Notify,
}

impl Workers {
    pub fn wake(&self, name: &str) {
        let mut running = self.running.lock();
        if let Some(woken) = running.get(name) {
            return woken.notify_one();
        }
        let woken = running.entry(name.to_owned()).or_default();
        self.unstarted.lock().push((name.to_owned(), woken.clone()));
        self.added.notify_one();
    }
}

#[derive(PartialEq)]
pub enum Failed {
    /// This is routine, so it is neither warned of nor counted. A conflict that never ends does not come as one.
    OnStaleCache,
    Outright,
}

/// Logs and counts a failed run.
pub fn report(controller: &str, name: &str, error: &anyhow::Error) -> Failed {
    if let Some(ClusterError::Stale(_)) = error.downcast_ref() {
        tracing::info!(controller, name, cause = format!("{error:#}"), "requeued");
        Failed::OnStaleCache
    } else {
        tracing::warn!(controller, name, error = format!("{error:#}"), "failed, and will try again");
        METRICS.reconcile_errors.with_label_values(&[controller]).inc();
        Failed::Outright
    }
}

/// Starts a worker for each object that is woken. It ends only if a worker panics.
pub async fn run<R: Reconciler>(context: Arc<Context>, workers: fn(&Context) -> &Workers) {
    let mut tasks = JoinSet::new();
    loop {
        for (name, woken) in std::mem::take(&mut *workers(&context).unstarted.lock()) {
            tasks.spawn(work::<R>(context.clone(), workers, name, woken));
        }
        tokio::select! {
            () = workers(&context).added.notified() => {}
            Some(ended) = tasks.join_next() => if ended.is_err() { return },
        }
    }
}

async fn work<R: Reconciler>(
    context: Arc<Context>,
    workers: fn(&Context) -> &Workers,
    name: String,
    woken: Arc<Notify>,
) {
    let backoff = || ExponentialBuilder::new().with_max_delay(LONGEST_DELAY).without_max_times().build();
    let mut reconciler = R::default();
    let mut delays = backoff();
    let mut failed_at = None::<Instant>;
    loop {
        // The run is boxed, so that an idle worker holds no memory for a run.
        let result = Box::pin(reconciler.reconcile(&context, &name)).await;
        METRICS.reconciles.with_label_values(&[R::NAME]).inc();
        let (rest, wait) = match result {
            Ok(Next::Gone) => {
                let mut running = workers(&context).running.lock();
                // A successor of the same name may have arrived meanwhile.
                if futures::FutureExt::now_or_never(woken.notified()).is_none() {
                    running.remove(&name);
                    return;
                }
                reconciler = R::default();
                continue;
            }
            Ok(next) => {
                // Steps that succeed between those that fail must not restart the backoff.
                if failed_at.take_if(|at| at.elapsed() > 2 * LONGEST_DELAY).is_some() {
                    delays = backoff();
                }
                (R::REST, if let Next::After(wait) = next { wait } else { Duration::MAX })
            }
            Err(error) if report(R::NAME, &name, &error) == Failed::OnStaleCache => (R::REST, RETRY),
            Err(_) => {
                failed_at = Some(Instant::now());
                (RETRY, delays.next().unwrap_or(RETRY).saturating_sub(RETRY))
            }
        };
        if !rest.is_zero() {
            sleep(rest).await;
        }
        _ = tokio::time::timeout(wait, woken.notified()).await;
    }
}
