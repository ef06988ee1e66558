//! The way of one request through the proxy.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract;
use axum::http::{self, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::sync::watch;

use super::{Link, Moment, Request, State};

pub async fn handle(extract::State(state): extract::State<Arc<State>>, incoming: extract::Request) -> Response {
    // An HTTP server closes the connection when a body fails.
    let broken = || Body::from_stream(stream::iter([Err::<Bytes, _>(io::Error::other("connection broken"))]));
    relay(state, incoming).await.unwrap_or_else(|| (StatusCode::BAD_GATEWAY, broken()).into_response())
}

/// Returns `None` to break the connection.
async fn relay(state: Arc<State>, incoming: extract::Request) -> Option<Response> {
    let (mut head, body) = incoming.into_parts();
    let body = to_bytes(body, usize::MAX).await.ok()?;
    let mut request = Request {
        at: Instant::now(),
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        status: None,
    };
    let entry = {
        let mut log = state.log.lock();
        log.push(request.clone());
        log.len() - 1
    };

    state.pause_if_held(Moment::BeforeForwarding, &request).await?;
    let mut link = state.link.subscribe();
    let cuts = link.wait_for(|link| link.cut || !link.stalled).await.ok().filter(|link| !link.cut)?.cuts;
    if let Some(status) = state.rejection_of(&request) {
        state.log.lock()[entry].status = Some(status);
        return Some(failure(status, &request));
    }

    head.headers.remove(header::HOST);
    head.headers.remove(header::AUTHORIZATION);
    let outgoing = http::Request::from_parts(head, body.into());
    // In a task of its own, so that the log gets the outcome even if the client dies meanwhile.
    let forwarding = tokio::spawn({
        let state = state.clone();
        async move {
            let response = state.upstream.send(outgoing).await.ok()?;
            state.log.lock()[entry].status = Some(response.status().as_u16());
            Some(response.map(Body::new))
        }
    });
    let response = forwarding.await.ok()??;
    request.status = Some(response.status().as_u16());
    state.pause_if_held(Moment::BeforeReplying, &request).await?;

    if request.is_watch() {
        return Some(response.map(|events| gate(events, request.resource().to_owned(), link, cuts)));
    }
    Some(response)
}

impl State {
    /// Returns `None` if a hold caught the request and discarded it.
    async fn pause_if_held(&self, moment: Moment, request: &Request) -> Option<()> {
        let trap = {
            let mut traps = self.traps.lock();
            traps.retain(|trap| !trap.arrived.is_closed());
            let position = traps.iter_mut().position(|trap| trap.moment == moment && (trap.matches)(request));
            position.map(|position| traps.remove(position))
        };
        let Some(trap) = trap else { return Some(()) };
        trap.arrived.send_replace(Some(request.clone()));
        let is_discarded = trap.discarded.await.is_ok();
        if is_discarded { None } else { Some(()) }
    }

    fn rejection_of(&self, request: &Request) -> Option<u16> {
        for (matches, rejection) in self.rejections.lock().iter_mut() {
            if rejection.is_active() && matches(request) {
                rejection.hits.fetch_add(1, Ordering::Relaxed);
                return Some(rejection.status);
            }
        }
        None
    }
}

/// Passes watch events on while the link allows it, and fails at the next cut.
fn gate(events: Body, resource: String, link: watch::Receiver<Link>, cuts: usize) -> Body {
    let start = (events.into_data_stream(), resource, link);
    Body::from_stream(stream::try_unfold(start, move |(mut events, resource, mut link)| async move {
        let chunk = tokio::select! {
            chunk = events.next() => chunk.transpose().map_err(io::Error::other)?,
            () = async { drop(link.wait_for(|link| link.cuts != cuts).await) } => None,
        };
        let is_open = |link: &Link| !link.stalled && !link.frozen.contains(&resource);
        if !link.wait_for(|link| link.cuts != cuts || is_open(link)).await.is_ok_and(|link| link.cuts == cuts) {
            return Err(io::Error::other("connection broken"));
        }
        Ok(chunk.map(|chunk| (chunk, (events, resource, link))))
    }))
}

/// A `Status` with the reason that the API server would give.
fn failure(code: u16, request: &Request) -> Response {
    let reason = match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 if request.method == "POST" && request.name().is_empty() => "AlreadyExists",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "rejected by the sandbox",
    });
    (StatusCode::from_u16(code).expect("a rejection has a valid HTTP status"), Json(status)).into_response()
}
