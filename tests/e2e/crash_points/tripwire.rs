//! Follows the controller's writes to Kubernetes and Hetzner as one sequence, and withholds the reply to one of them.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use sandbox::{
    hetzner::{Effect, Fault, Hetzner},
    *,
};
use tokio::sync::Notify;

/// More than any scenario makes.
const MOST_HETZNER_CHANGES: usize = 50;

/// A write, named by its kind and its rank within that kind, because tasks interleave differently in each run.
#[derive(Clone, PartialEq)]
pub struct Point {
    pub kind: String,
    rank: usize,
}

impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} #{}", self.kind, self.rank)
    }
}

struct Sequence {
    writes: Mutex<Vec<Point>>,
    fatal: Option<Point>,
    reached: Notify,
}

impl Sequence {
    /// Returns whether this write is the fatal one.
    fn note(&self, kind: String) -> bool {
        let mut writes = self.writes.lock();
        let rank = 1 + writes.iter().filter(|write| write.kind == kind).count();
        writes.push(Point { kind, rank });
        let is_fatal = writes.last() == self.fatal.as_ref();
        if is_fatal {
            self.reached.notify_one();
        }
        is_fatal
    }
}

/// Dropping it lets every reply through, so kill the controller first.
pub struct Tripwire {
    sequence: Arc<Sequence>,
    hetzner: Hetzner,
    earlier_changes: usize,
    /// One for each change to come, as a gate opens only once.
    gates: Vec<hetzner::Hold>,
    _kubernetes: proxy::Hold,
}

/// Whether the request changed the cluster. Events and leases are no part of its state.
pub fn is_effective(request: &proxy::Request) -> bool {
    request.is_write()
        && request.status.is_some_and(|status| status < 300)
        && !matches!(request.resource(), "events" | "leases")
        && !request.resource().ends_with("reviews")
}

pub fn changes(hetzner: &Hetzner) -> Vec<hetzner::Request> {
    hetzner.requests().into_iter().filter(|request| request.method != "GET").collect()
}

impl Tripwire {
    pub fn set(hetzner: &Hetzner, proxy: &Proxy, fatal: Option<&Point>) -> Self {
        let sequence = Arc::new(Sequence { writes: Mutex::default(), fatal: fatal.cloned(), reached: Notify::new() });
        let gates: Vec<_> = (0..MOST_HETZNER_CHANGES).map(|_| hetzner::Hold::new()).collect();
        for gate in &gates {
            hetzner.inject(Fault::request("POST|PUT|DELETE", "/**", Effect::HoldAfter(gate.clone())).times(1));
        }
        let shared = sequence.clone();
        let kubernetes = proxy.hold_after(move |request| {
            let kind = format!("{} {}/{}", request.method, request.resource(), request.subresource());
            is_effective(request) && shared.note(kind.trim_end_matches('/').to_owned())
        });
        let earlier_changes = changes(hetzner).len();
        Self { sequence, hetzner: hetzner.clone(), earlier_changes, gates, _kubernetes: kubernetes }
    }

    /// Resolves once the fatal write has been carried out. Hetzner answers changes only while this is awaited.
    pub async fn tripped(&self) {
        let follow_hetzner = async {
            for (index, gate) in self.gates.iter().enumerate() {
                gate.arrived().await;
                let change = changes(&self.hetzner).swap_remove(self.earlier_changes + index);
                let words: Vec<&str> = change.path.split('/').filter(|part| part.parse::<i64>().is_err()).collect();
                if self.sequence.note(format!("Hetzner {} {}", change.method, words.join("/"))) {
                    return;
                }
                gate.release();
            }
            panic!("the controller made {MOST_HETZNER_CHANGES} changes at Hetzner");
        };
        tokio::select! {
            () = follow_hetzner => {}
            () = self.sequence.reached.notified() => {}
        }
    }

    pub fn writes(&self) -> Vec<Point> {
        self.sequence.writes.lock().clone()
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        self.hetzner.clear_faults();
    }
}
