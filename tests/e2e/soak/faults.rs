//! The faults of a soak. Dealing one ends only when there is evidence that it has struck.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use sandbox::hetzner::{Effect, Fault, Quota, Request, SoldOut, Status};
use tokio::time::{Instant, sleep};

use super::{
    PATIENCE,
    history::{Change, Squeeze},
    recorder::POOL,
    world::*,
};

const RESERVE: u32 = 600;
const FULL_BUCKET: u32 = 3600;
/// How long a condition lasts once it has struck.
const SPELL: Duration = Duration::from_secs(3);
/// A fault that has waited this long for something to strike gets a rollout.
const LULL: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    LostCreateReply,
    LateCreate,
    ServerError,
    HtmlBody,
    HungConnection,
    UnknownEnum,
    ShiftedPage,
    TooManyRequests,
    FewRequestsLeft,
    FailedLaunchAction,
    FailedDeleteAction,
    StockOut,
    StockOutInAction,
    QuotaReached,
    DeletedByHand,
    StaleWatch,
    ApiServerRestart,
}

use Kind::*;

/// A fault of each deck is at work at any time. Those of one deck take turns, so that each strike has one explanation.
pub const DECKS: [&[Kind]; 2] = [
    &[
        LostCreateReply,
        LateCreate,
        ServerError,
        HtmlBody,
        HungConnection,
        UnknownEnum,
        ShiftedPage,
        TooManyRequests,
        FewRequestsLeft,
    ],
    &[
        FailedLaunchAction,
        FailedDeleteAction,
        StockOut,
        StockOutInAction,
        QuotaReached,
        DeletedByHand,
        StaleWatch,
        ApiServerRestart,
    ],
];

fn pick<T: Clone>(dice: &mut StdRng, options: &[T]) -> T {
    options.choose(dice).expect("there are options").clone()
}

impl World {
    /// Returns how often the fault struck, or `None` if it did not.
    pub async fn deal(&self, kind: Kind, dice: &mut StdRng) -> Option<usize> {
        let hetzner = &self.sandbox.hetzner;
        let (methods, path) = pick(dice, &[("POST", "/servers"), ("DELETE", "/servers/*"), ("GET", "/servers/*")]);
        let anywhere = |effect: Effect| [(methods, path, effect.clone(), 1), ("*", "/**", effect, 3)];
        match kind {
            LostCreateReply => self.break_requests([("POST", "/servers", Effect::LoseReply, 2)]).await,
            // Later than the controller's deadline for a request.
            LateCreate => self.break_requests([("POST", "/servers", Effect::Delay(Duration::from_secs(5)), 1)]).await,
            ServerError => {
                let echo = ("*", "/**", Effect::error_echoing_token(503, "unavailable"), 3);
                self.break_requests([(methods, path, Effect::error_after(500, "server_error"), 1), echo]).await
            }
            HtmlBody => self.break_requests(anywhere(Effect::Html502)).await,
            HungConnection => {
                self.break_requests([(methods, path, Effect::Hang, 1), ("GET", "/**", Effect::Hang, 1)]).await
            }
            UnknownEnum => {
                let fields = [("/actions", "status"), ("/images", "os_flavor"), ("/server_types", "architecture")];
                let (path, field) = pick(dice, &fields);
                let status = ("GET", "/servers", Effect::UnknownEnum("status"), 4);
                self.break_requests([("GET", path, Effect::UnknownEnum(field), 1), status]).await
            }
            ShiftedPage => {
                self.break_requests(
                    [(1, 3), (-1, 1)].map(|(by, times)| ("GET", "/servers", Effect::ShiftPage(by), times)),
                )
                .await
            }
            TooManyRequests => self.squeeze(0, |request| request.status == Some(429)).await,
            FewRequestsLeft => self.squeeze(RESERVE + 5, |request| request.status.is_some()).await,
            FailedLaunchAction => {
                let command = pick(dice, &["create_server", "start_server", "attach_to_network"]);
                hetzner.inject(Fault::action(command, "action_failed").times(1));
                self.await_stillbirth().await
            }
            FailedDeleteAction => self.fail_deletion().await,
            StockOut | StockOutInAction => {
                hetzner
                    .sell_out("*", "*", if kind == StockOut { SoldOut::Refused } else { SoldOut::InAction })
                    .unwrap();
                let strikes =
                    if kind == StockOut { self.await_refusal(412).await } else { self.await_stillbirth().await };
                hetzner.restock("*", "nbg1").unwrap();
                sleep(SPELL / 2).await;
                hetzner.restock("*", "*").unwrap();
                strikes
            }
            QuotaReached => {
                hetzner.set_quota(Quota::Servers, 1);
                let strikes = self.await_refusal(403).await;
                hetzner.lift_quota(Quota::Servers);
                strikes
            }
            DeletedByHand => self.delete_by_hand(dice.random_range(0..100)).await,
            StaleWatch => self.freeze_watches(dice).await,
            ApiServerRestart => {
                let watches = || self.controller.proxy.requests().iter().filter(|request| request.is_watch()).count();
                let before = watches();
                self.sandbox.restart_api_server().await;
                self.await_strikes(|| usize::from(watches() > before)).await
            }
        }
    }

    /// Waits until `strikes` counts any, and sees to it that servers are launched and deleted meanwhile.
    async fn await_strikes(&self, mut strikes: impl FnMut() -> usize) -> Option<usize> {
        let began = Instant::now();
        let mut lull = LULL;
        while began.elapsed() < PATIENCE {
            if let count @ 1.. = strikes() {
                return Some(count);
            }
            if began.elapsed() > lull {
                // Ever less often, since each edit outdates the replacements that are on their way.
                lull *= 2;
                self.change_label(CHURN.class).await;
            }
            sleep(POLL).await;
        }
        None
    }

    /// Counts the matching requests from now on.
    fn counter(&self, matches: impl Fn(&Request) -> bool) -> impl Fn() -> usize {
        let since = self.sandbox.hetzner.request_count();
        move || self.sandbox.hetzner.requests()[since..].iter().filter(|request| matches(request)).count()
    }

    /// Each rule has methods, a path, an effect and a number of strikes.
    async fn break_requests<const N: usize>(&self, rules: [(&str, &str, Effect, u32); N]) -> Option<usize> {
        let struck = self.counter(|request| request.fault.is_some());
        let mut wanted = 0;
        for (methods, path, effect, times) in rules {
            self.note(format!("{times} of {methods} {path}: {effect:?}"));
            self.sandbox.hetzner.inject(Fault::request(methods, path, effect).times(times));
            wanted += times as usize;
        }
        self.await_strikes(|| if struck() >= wanted { wanted } else { 0 }).await
    }

    async fn await_refusal(&self, status: u16) -> Option<usize> {
        self.await_strikes(self.counter(|request| request.method == "POST" && request.status == Some(status))).await
    }

    /// Waits until a server that is launched from now on has stayed off, or was deleted before it ran.
    async fn await_stillbirth(&self) -> Option<usize> {
        let hetzner = &self.sandbox.hetzner;
        let since = jiff::Timestamp::now();
        let failed = |record: &&sandbox::hetzner::Record| record.server.created >= since && !record.server.running();
        self.await_strikes(|| hetzner.deleted().iter().filter(failed).count()).await
    }

    /// Other clients spend the project's requests down to `left`, and after a while the bucket is full again.
    async fn squeeze(&self, left: u32, tells: impl Fn(&Request) -> bool) -> Option<usize> {
        let hetzner = &self.sandbox.hetzner;
        let told = self.counter(tells);
        hetzner.set_rate_remaining(left);
        let strikes = self.await_strikes(|| {
            hetzner.set_rate_remaining(left);
            told()
        });
        let strikes = strikes.await;
        let began = self.recorder.now();
        sleep(SPELL).await;
        self.squeezes
            .borrow_mut()
            .push(Squeeze { during: began..self.recorder.now(), spare: left.saturating_sub(RESERVE) });
        hetzner.set_rate_remaining(FULL_BUCKET);
        strikes
    }

    async fn fail_deletion(&self) -> Option<usize> {
        let hetzner = &self.sandbox.hetzner;
        let since = self.sandbox.hetzner.request_count();
        hetzner.inject(Fault::action("delete_server", "action_failed").times(1));
        // The simulator records a deletion unless its action is going to fail.
        self.await_strikes(|| {
            let mut accepted = hetzner.requests().split_off(since);
            accepted.retain(|it| it.method == "DELETE" && (it.status == Some(200) || it.fault == Some("error-after")));
            let mut ids: Vec<i64> =
                accepted.iter().filter_map(|it| it.path.strip_prefix("/servers/")?.parse().ok()).collect();
            for record in hetzner.deleted() {
                if let Some(index) = ids.iter().position(|id| *id == record.server.id) {
                    ids.remove(index);
                }
            }
            ids.len()
        })
        .await
    }

    async fn delete_by_hand(&self, lot: usize) -> Option<usize> {
        self.await_strikes(|| {
            let mut victims = self.servers();
            victims.retain(|server| server.labels[POOL] == CHURN.name && server.status == Status::Running);
            let Some(victim) = victims.get(lot % victims.len().max(1)) else { return 0 };
            self.note(format!("deletes {} by hand", victim.name));
            self.deleted_by_hand.borrow_mut().push((self.recorder.now(), victim.id));
            self.sandbox.hetzner.delete_server(victim.id).map_or(0, |()| 1)
        })
        .await
    }

    /// Returns how many changes the controller learned of late.
    async fn freeze_watches(&self, dice: &mut StdRng) -> Option<usize> {
        let frozen: Vec<_> = ["pods", "nodes", "nodeclaims", "hcloudnodeclasses"].sample(dice, 2).copied().collect();
        let is_withheld = |change: &Change| {
            frozen.contains(&match change {
                Change::Class(..) => "hcloudnodeclasses",
                Change::Claim(..) => "nodeclaims",
                Change::Node(..) => "nodes",
                Change::Pod(..) | Change::Readiness(..) => "pods",
            })
        };
        self.note(format!("freezes {frozen:?}"));
        for resource in &frozen {
            self.controller.proxy.freeze(resource);
        }
        let before = self.recorder.count(is_withheld);
        sleep(2 * SPELL).await;
        let strikes = self.await_strikes(|| self.recorder.count(is_withheld) - before).await;
        for resource in &frozen {
            self.controller.proxy.thaw(resource);
        }
        strikes
    }
}
