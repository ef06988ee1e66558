//! Watches over the tasks that are meant to run for good.

use std::panic::AssertUnwindSafe;

use anyhow::bail;
use futures::{FutureExt, future::BoxFuture};
use tokio::task::JoinSet;

use super::health::Health;

/// The end of any one task fails `/healthz` and ends the process, which Kubernetes then restarts.
pub struct Supervisor {
    tasks: JoinSet<&'static str>,
    health: Health,
}

impl Supervisor {
    pub fn new(health: Health) -> Self {
        Self { tasks: JoinSet::new(), health }
    }

    pub fn spawn(&mut self, name: &'static str, task: BoxFuture<'static, ()>) {
        let health = self.health.clone();
        self.tasks.spawn(async move {
            _ = AssertUnwindSafe(task).catch_unwind().await;
            health.set_failed();
            name
        });
    }

    /// Does `work`, unless a task ends first.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        tokio::select! {
            done = work => Ok(done),
            Some(ended) = self.tasks.join_next() => {
                bail!("the task {} has ended, so zimmerer stops", ended.unwrap_or("?"))
            }
        }
    }

    pub async fn shut_down(&mut self) {
        self.tasks.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use tokio::{net::TcpListener, sync::oneshot};

    use super::*;
    use crate::runtime::PlanningLock;

    /// Runs `task` beside the real probes, once they have been seen to pass.
    async fn assert_fails_the_probes(task: BoxFuture<'static, ()>) {
        let health = Health::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let probe = async |path| http.get(format!("http://{address}{path}")).send().await.unwrap().status().as_u16();
        let mut supervisor = Supervisor::new(health.clone());
        let (begin, begun) = oneshot::channel::<()>();
        supervisor.spawn("probes", axum::serve(listener, health.probes()).into_future().map(drop).boxed());
        supervisor.spawn("doomed", begun.then(|_| task).boxed());
        health.set_ready();
        assert_eq!((probe("/healthz").await, probe("/readyz").await), (200, 200));

        drop(begin);
        let error = supervisor.during(pending::<()>()).await.unwrap_err();
        assert_eq!(error.to_string(), "the task doomed has ended, so zimmerer stops");
        assert_eq!((probe("/healthz").await, probe("/readyz").await), (503, 503));
    }

    #[tokio::test]
    async fn a_task_that_returns_or_panics_fails_the_probes() {
        assert_fails_the_probes(async {}.boxed()).await;
        assert_fails_the_probes(async { panic!("a bug") }.boxed()).await;
    }

    #[tokio::test]
    async fn a_task_that_hangs_with_the_planning_lock_fails_the_probes() {
        let hanging = async {
            let lock = PlanningLock::default();
            let _held = lock.take().await;
            lock.watch(Duration::from_millis(10)).await;
        };
        assert_fails_the_probes(hanging.boxed()).await;
    }
}
