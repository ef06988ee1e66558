//! A request's way to the API and back: log, token, rate limit and injected faults.

use std::io;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{AppendHeaders, Html, IntoResponse, Response};
use axum::{Json, Router};
use serde_json::Value;
use tokio::net::TcpListener;

use super::Shared;
use super::api::{self, Call, Reply};
use super::error::{ApiError, Result};
use super::faults::Effect;
use super::observation::Request;
use super::project::Project;

const BAD_GATEWAY_PAGE: &str = "<html><body><h1>502 Bad Gateway</h1></body></html>";

pub async fn serve(listener: TcpListener, shared: Arc<Shared>) -> io::Result<()> {
    let router = Router::new().fallback(receive).with_state(shared.clone());
    axum::serve(listener, router).with_graceful_shutdown(async move { shared.stopped().await }).await
}

async fn receive(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let Some(path) = uri.path().strip_prefix("/v1") else {
        return respond(Err(ApiError::not_found("API version")));
    };
    let request = Request {
        time: jiff::Timestamp::now(),
        method: method.to_string(),
        path: path.into(),
        query: Query::try_from_uri(&uri).map(|Query(pairs)| pairs).unwrap_or_default(),
        body: serde_json::from_slice(&body).ok(),
        status: None,
        fault: None,
    };
    // A task of its own, because a request that has arrived takes its course even if the client hangs up.
    let exchange = tokio::spawn(async move {
        tokio::select! {
            response = exchange(&shared, request, &headers) => response,
            () = shared.stopped() => None,
        }
    });
    exchange.await.ok().flatten().unwrap_or_else(broken_connection)
}

/// `None` stands for a connection that closes without a reply.
async fn exchange(shared: &Shared, request: Request, headers: &HeaderMap) -> Option<Response> {
    let (entry, authorized, admission) = {
        let mut project = shared.project();
        let authorized = bearer_token(headers) == Some(project.token.as_str());
        let admission = if authorized {
            admit(&mut project, &request)
        } else {
            Err(ApiError::new(401, "unauthorized", "unable to authenticate"))
        };
        let fault = admission.as_ref().ok().and_then(Option::as_ref).map(Effect::name);
        project.history.requests.push(Request { fault, ..request.clone() });
        (project.history.requests.len() - 1, authorized, admission)
    };

    let mut response = match admission {
        Ok(effect) => carry_out(shared, &request, effect).await?,
        Err(refusal) => respond(Err(refusal)),
    };

    let mut project = shared.project();
    project.history.requests[entry].status = Some(response.status().as_u16());
    if let Ok(correlation_id) = format!("{:016x}", rand::random::<u64>()).try_into() {
        response.headers_mut().entry("x-correlation-id").or_insert(correlation_id);
    }
    if authorized {
        for (name, value) in project.rate_limit.headers() {
            response.headers_mut().insert(name, value.into());
        }
    }
    Some(response)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

/// Lets a request in, with the injected effect that strikes it, if any.
fn admit(project: &mut Project, request: &Request) -> Result<Option<Effect>> {
    if !project.rate_limit.spend() {
        return Err(ApiError::new(429, "rate_limit_exceeded", "the request limit is reached").echoing(&project.token));
    }
    if project.read_only && request.method != "GET" {
        return Err(ApiError::new(403, "forbidden", "the token may only read"));
    }
    Ok(project.faults.draw_effect(&request.method, &request.path, api::page(request) > 1))
}

async fn carry_out(shared: &Shared, request: &Request, effect: Option<Effect>) -> Option<Response> {
    let page_shift = if let Some(Effect::ShiftPage(shift)) = effect { shift } else { 0 };
    let call = || api::route(&mut shared.project(), &Call { request, page_shift });
    let injected = |status, code: &str| ApiError::new(status, code, code.replace('_', " "));
    let result = match effect {
        None | Some(Effect::ShiftPage(_)) => call(),
        Some(Effect::Error { status, code, echo_token: false }) => Err(injected(status, &code)),
        Some(Effect::Error { status, code, echo_token: true }) => {
            Err(injected(status, &code).echoing(&shared.project().token))
        }
        Some(Effect::ErrorAfter { status, code }) => {
            let _unreported = call();
            Err(injected(status, &code))
        }
        Some(Effect::QuoteUserData(text)) => {
            let user_data = request.body.as_ref().and_then(|body| body["user_data"].as_str()).unwrap_or_default();
            let lines: Vec<_> = user_data.lines().filter(|line| line.contains(text)).collect();
            Err(ApiError::invalid("user_data", format!("cannot parse: {}", lines.join("\n"))))
        }
        Some(Effect::Reply { status, headers, body }) => {
            return Some((StatusCode::from_u16(status).ok()?, AppendHeaders(headers), body).into_response());
        }
        Some(Effect::Html502) => return Some((StatusCode::BAD_GATEWAY, Html(BAD_GATEWAY_PAGE)).into_response()),
        Some(Effect::Hang) => std::future::pending().await,
        Some(Effect::LoseReply) => {
            let _unreported = call();
            return None;
        }
        Some(Effect::Delay(delay)) => {
            tokio::time::sleep(delay).await;
            call()
        }
        Some(Effect::HoldBefore(hold)) => {
            if !hold.pass().await {
                return None;
            }
            call()
        }
        Some(Effect::HoldAfter(hold)) => {
            let result = call();
            if !hold.pass().await {
                return None;
            }
            result
        }
        Some(Effect::UnknownEnum(field)) => call().map(|mut reply| {
            if let Reply::Ok(body) | Reply::Created(body) = &mut reply {
                make_unknown(body, field);
            }
            reply
        }),
    };
    Some(respond(result))
}

fn make_unknown(value: &mut Value, field: &str) {
    match value {
        Value::Array(items) => {
            for item in items {
                make_unknown(item, field);
            }
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                if name == field && value.is_string() {
                    *value = "unheard_of".into();
                }
                make_unknown(value, field);
            }
        }
        _ => {}
    }
}

fn respond(result: Result<Reply>) -> Response {
    match result {
        Ok(Reply::Ok(body)) => Json(body).into_response(),
        Ok(Reply::Created(body)) => (StatusCode::CREATED, Json(body)).into_response(),
        Ok(Reply::NoContent) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => {
            let status = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            (status, Json(error.body())).into_response()
        }
    }
}

/// A body that fails at once makes hyper close the connection before it has flushed the status line.
fn broken_connection() -> Response {
    let failure = Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionAborted));
    Body::from_stream(futures::stream::iter([failure])).into_response()
}
