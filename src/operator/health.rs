//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::Context as _;
use axum::{
    Router,
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use tokio::net::TcpListener;

use super::metrics::{self, Role};
use crate::{cluster::Store, runtime::Settings};

/// A piece is about one object, so this keeps a write to some tens of kilobytes.
const PIECES_PER_WRITE: usize = 64;

#[derive(Clone, Default)]
pub struct Health {
    is_ready: Arc<AtomicBool>,
    has_failed: Arc<AtomicBool>,
    is_leader: Arc<AtomicBool>,
}

fn answer(is_fine: bool) -> (StatusCode, &'static str) {
    if is_fine { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ok\n") }
}

impl Health {
    pub fn set_ready(&self) {
        self.is_ready.store(true, Relaxed);
    }

    pub fn set_failed(&self) {
        self.has_failed.store(true, Relaxed);
    }

    /// Called when the controllers start. A process that loses the lead exits, so there is no way back.
    pub fn set_leader(&self) {
        self.is_leader.store(true, Relaxed);
    }

    fn role(&self) -> Role {
        if self.is_leader.load(Relaxed) { Role::Leader } else { Role::Standby }
    }

    pub fn probes(&self) -> Router {
        let live = self.clone();
        let ready = self.clone();
        Router::new().route("/healthz", get(async move || answer(!live.has_failed.load(Relaxed)))).route(
            "/readyz",
            get(async move || answer(ready.is_ready.load(Relaxed) && !ready.has_failed.load(Relaxed))),
        )
    }

    pub async fn bind(
        &self,
        settings: &Settings,
        store: Store,
    ) -> anyhow::Result<[(&'static str, BoxFuture<'static, ()>); 2]> {
        let health = self.clone();
        let metrics = Router::new().route("/metrics", get(async move || scrape(store, health.role()).await));
        Ok([
            ("probes", serve(settings, "HEALTH_PROBE_PORT", settings.health_probe_port, self.probes()).await?),
            ("metrics", serve(settings, "METRICS_PORT", settings.metrics_port, metrics).await?),
        ])
    }
}

/// The reply is streamed, as a large cluster's metrics run to megabytes.
async fn scrape(store: Store, role: Role) -> Response {
    let Ok(pieces) = tokio::task::spawn_blocking(move || metrics::scrape(&store.snapshot(), role)).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let writes = stream::iter(pieces).chunks(PIECES_PER_WRITE).map(|pieces| Ok::<_, Infallible>(pieces.concat()));
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], Body::from_stream(writes)).into_response()
}

async fn serve(
    settings: &Settings,
    variable: &str,
    port: u16,
    routes: Router,
) -> anyhow::Result<BoxFuture<'static, ()>> {
    let listener = match settings.bind_address {
        Some(address) => TcpListener::bind((address, port)).await,
        // The IPv6 wildcard takes IPv4 too, but a host may have no IPv6.
        None => {
            TcpListener::bind(&[(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()][..]).await
        }
    };
    let listener = listener.with_context(|| format!("cannot listen on port {port}; set {variable} to a free one"))?;
    Ok(axum::serve(listener, routes).into_future().map(drop).boxed())
}
