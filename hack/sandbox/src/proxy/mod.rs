//! Sits between a controller and the API server, to record its requests and to disturb them at a chosen moment.
//!
//! It speaks plain HTTP on loopback and forwards as the administrator.

mod forward;
mod request;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use axum::Router;
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

pub use self::request::Request;
use crate::control_plane::kubeconfig;
use crate::process::Scratch;
use crate::wait::{DEADLINE, Task};

type Predicate = Box<dyn FnMut(&Request) -> bool + Send>;

#[derive(Clone)]
pub struct Proxy {
    state: Arc<State>,
    url: String,
    kubeconfig: PathBuf,
    _server: Arc<Task>,
}

struct State {
    upstream: kube::Client,
    log: Mutex<Vec<Request>>,
    traps: Mutex<Vec<Trap>>,
    rejections: Mutex<Vec<(Predicate, Rejection)>>,
    link: watch::Sender<Link>,
}

#[derive(Default)]
struct Link {
    /// Counts cuts, so that a watch breaks even if the link is back before it looks.
    cuts: usize,
    cut: bool,
    stalled: bool,
    frozen: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    BeforeForwarding,
    BeforeReplying,
}

/// The proxy's end of a [`Hold`].
struct Trap {
    moment: Moment,
    matches: Predicate,
    arrived: watch::Sender<Option<Request>>,
    discarded: oneshot::Receiver<()>,
}

impl Proxy {
    pub(crate) async fn start(upstream: kube::Client, scratch: &Scratch) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let url = format!("http://{address}");
        let file = format!("proxy-{}.kubeconfig", address.port());
        let kubeconfig = scratch.write(&file, kubeconfig(json!({"server": url}), json!({})))?;
        let state = Arc::new(State {
            upstream,
            log: Mutex::default(),
            traps: Mutex::default(),
            rejections: Mutex::default(),
            link: watch::Sender::default(),
        });
        let router = Router::new().fallback(forward::handle).with_state(state.clone());
        // Nagle's algorithm would delay watch events.
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let server =
            Task::spawn(async { axum::serve(listener, router).await.expect("the proxy serves until dropped") });
        Ok(Self { state, url, kubeconfig, _server: Arc::new(server) })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.state.log.lock().clone()
    }

    /// Every request but the reads. Leases and events are included.
    pub fn writes(&self) -> Vec<Request> {
        self.state.log.lock().iter().filter(|request| request.is_write()).cloned().collect()
    }

    /// Holds the next matching request before the API server sees it.
    pub fn hold_before(&self, matches: impl FnMut(&Request) -> bool + Send + 'static) -> Hold {
        self.hold(Moment::BeforeForwarding, Box::new(matches))
    }

    /// Lets the next matching request be carried out, and holds its reply. The predicate sees the status.
    pub fn hold_after(&self, matches: impl FnMut(&Request) -> bool + Send + 'static) -> Hold {
        self.hold(Moment::BeforeReplying, Box::new(matches))
    }

    fn hold(&self, moment: Moment, matches: Predicate) -> Hold {
        let (arrived, arrival) = watch::channel(None);
        let (discard, discarded) = oneshot::channel();
        self.state.traps.lock().push(Trap { moment, matches, arrived, discarded });
        Hold { arrival, discard }
    }

    /// Answers matching requests with this status instead of forwarding them, until the rejection is lifted.
    pub fn reject(&self, status: u16, matches: impl FnMut(&Request) -> bool + Send + 'static) -> Rejection {
        self.reject_next(usize::MAX, status, matches)
    }

    /// Like [`Self::reject`], for the next `count` matching requests.
    pub fn reject_next(
        &self,
        count: usize,
        status: u16,
        matches: impl FnMut(&Request) -> bool + Send + 'static,
    ) -> Rejection {
        let rejection = Rejection { status, hits: Arc::default(), limit: Arc::new(count.into()) };
        self.state.rejections.lock().push((Box::new(matches), rejection.clone()));
        rejection
    }

    /// Withholds watch events for a resource, such as `nodeclaims`, so that caches go stale. Reads stay fresh.
    pub fn freeze(&self, resource: &str) {
        self.state.link.send_modify(|link| {
            link.frozen.insert(resource.to_owned());
        });
    }

    /// Delivers what [`Self::freeze`] withheld.
    pub fn thaw(&self, resource: &str) {
        self.state.link.send_modify(|link| {
            link.frozen.remove(resource);
        });
    }

    /// Breaks every watch, and the connection of every new request.
    pub fn cut_off(&self) {
        self.state.link.send_modify(|link| {
            link.cut = true;
            link.cuts += 1;
        });
    }

    /// Goes silent, like a network that drops packets: new requests and watch events wait.
    pub fn stall(&self) {
        self.state.link.send_modify(|link| link.stalled = true);
    }

    /// Ends [`Self::cut_off`] and [`Self::stall`].
    pub fn restore(&self) {
        self.state.link.send_modify(|link| {
            link.cut = false;
            link.stalled = false;
        });
    }
}

/// One request to be held. Dropping this releases it.
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    arrival: watch::Receiver<Option<Request>>,
    discard: oneshot::Sender<()>,
}

impl Hold {
    /// Waits until a request is being held.
    pub async fn arrived(&self) -> Request {
        let mut arrival = self.arrival.clone();
        let request = timeout(DEADLINE, arrival.wait_for(Option::is_some)).await;
        request.ok().and_then(|request| request.ok()?.clone()).expect("no request matched the hold in time")
    }

    pub fn has_arrived(&self) -> bool {
        self.arrival.borrow().is_some()
    }

    pub fn release(self) {}

    /// Breaks the connection instead, which loses the request or its reply.
    pub fn discard(self) {
        let _ = self.discard.send(());
    }
}

#[derive(Clone)]
pub struct Rejection {
    status: u16,
    hits: Arc<AtomicUsize>,
    limit: Arc<AtomicUsize>,
}

impl Rejection {
    /// How many requests were rejected.
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::Relaxed)
    }

    pub fn lift(&self) {
        self.limit.store(0, Ordering::Relaxed);
    }

    fn is_active(&self) -> bool {
        self.hits() < self.limit.load(Ordering::Relaxed)
    }
}
