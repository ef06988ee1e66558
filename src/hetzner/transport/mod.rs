//! Sends requests: with a deadline, within the budget, and with secrets kept out of every error.
//!
//! The `hcloud` crate's own client hides the rate-limit headers and loses the body of a reply that it cannot decode.

#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use reqwest::{Method, StatusCode, Url};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    ApiToken, HetznerError, Priority, Remedy,
    budget::{RequestBudget, Ticket},
    error::RATE_LIMITED,
    mask::mask,
    wire::{ErrorJson, ErrorReply},
};
use crate::runtime::{LeaderFence, METRICS, NotLeading};

const PAGE_SIZE: &str = "50";
/// 10,000 objects. A listing that goes on beyond them is taken to be going in circles.
const MOST_PAGES: usize = 200;

pub struct HetznerConfig {
    pub endpoint: Url,
    pub token: ApiToken,
    pub timeout: Duration,
    pub reserve: u32,
    pub leader_fence: LeaderFence,
}

#[derive(Clone)]
pub struct Hetzner(Arc<Inner>);

struct Inner {
    config: HetznerConfig,
    http: reqwest::Client,
    budget: RequestBudget,
}

pub(super) type Query<'a> = [(&'a str, String)];

impl Hetzner {
    pub fn token_rotations(&self) -> usize {
        self.0.config.token.rotations()
    }

    pub fn new(config: HetznerConfig) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("zimmerer/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .timeout(config.timeout)
            .build()?;
        Ok(Self(Arc::new(Inner { budget: RequestBudget::new(config.reserve), http, config })))
    }

    /// The field `key` of the reply, or `None` if Hetzner itself says that there is no such thing.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        key: &str,
        priority: Priority,
    ) -> Result<Option<T>, HetznerError> {
        match self.send(Method::GET, path, &[], None, priority).await {
            Ok(mut reply) => self.field(&mut reply, key).map(Some),
            Err(error) if error.code() == "not_found" => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every page, or an error: a partial listing is never returned.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &Query<'_>,
        priority: Priority,
    ) -> Result<Vec<T>, HetznerError> {
        let key = path.rsplit('/').next().unwrap_or(path);
        let mut items = Vec::new();
        let mut page = 1;
        for _ in 0..MOST_PAGES {
            let query = [query, &[("per_page", PAGE_SIZE.to_owned()), ("page", page.to_string())]].concat();
            let mut reply = self.send(Method::GET, path, &query, None, priority).await?;
            items.append(&mut self.field(&mut reply, key)?);
            match reply.pointer("/meta/pagination/next_page").and_then(Value::as_u64) {
                Some(next) if next > page => page = next,
                Some(_) => break,
                None => return Ok(items),
            }
        }
        Err(HetznerError::NoAnswer(format!("the listing of {path} does not end")))
    }

    pub(super) async fn change(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<Value, HetznerError> {
        let body =
            body.map(serde_json::to_value).transpose().map_err(|error| HetznerError::NotSent(error.to_string()))?;
        self.send(method, path, &[], body, Priority::Write).await
    }

    pub(super) fn field<T: DeserializeOwned>(&self, reply: &mut Value, key: &str) -> Result<T, HetznerError> {
        let value = reply.get_mut(key).map(Value::take).unwrap_or_default();
        serde_json::from_value(value)
            .map_err(|error| HetznerError::NoAnswer(self.scrub(&format!("cannot read {key}: {error}"))))
    }

    pub(super) fn scrub(&self, text: &str) -> String {
        mask(text, &self.0.config.token.all(), "")
    }

    /// A request that meets a 429 was not carried out, so it goes again whenever the budget lets it, up to its
    /// deadline.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        query: &Query<'_>,
        body: Option<Value>,
        priority: Priority,
    ) -> Result<Value, HetznerError> {
        let Inner { config, budget, .. } = &*self.0;
        let asked = Instant::now();
        let mut refusal = HetznerError::NotSent("the project's request budget is used up".to_owned());
        while let Some(left) = config.timeout.checked_sub(asked.elapsed()) {
            // A change goes stale while it waits. A refresh does not, and giving up would lose the pages read so far.
            let patience = if priority == Priority::Refresh { Duration::MAX } else { left };
            let Ok(ticket) = tokio::time::timeout(patience, budget.admit(priority)).await else { break };
            match self.send_once(&method, path, query, body.as_ref(), ticket).await {
                Err(error) if error.code() == RATE_LIMITED => refusal = error,
                result => return result,
            }
        }
        Err(refusal)
    }

    async fn send_once(
        &self,
        method: &Method,
        path: &str,
        query: &Query<'_>,
        body: Option<&Value>,
        ticket: Ticket,
    ) -> Result<Value, HetznerError> {
        let Inner { config, http, .. } = &*self.0;
        let url = format!("{}/{path}", config.endpoint.as_str().trim_end_matches('/'));
        let token = config.token.current();
        let mut request = http.request(method.clone(), url).query(query).bearer_auth(token.expose_secret());
        if let Some(body) = body {
            request = request.json(body);
        }
        let user_data = body.and_then(|body| body["user_data"].as_str()).unwrap_or_default();
        let sent = Instant::now();
        let exchange = self.exchange(request, ticket, user_data);
        let result = if method == Method::GET {
            exchange.await
        } else {
            config.leader_fence.check().map_err(|refusal| HetznerError::NotSent(refusal.to_string()))?;
            config
                .leader_fence
                .pass(exchange)
                .await
                .unwrap_or_else(|NotLeading| Err(HetznerError::NoAnswer(NotLeading.to_string())))
        };
        measure(method, path, sent.elapsed(), result.as_ref().err());
        result
    }

    async fn exchange(
        &self,
        request: reqwest::RequestBuilder,
        ticket: Ticket,
        user_data: &str,
    ) -> Result<Value, HetznerError> {
        let scrub = |text: &str| mask(text, &self.0.config.token.all(), user_data);
        let lost = |error: reqwest::Error| {
            HetznerError::NoAnswer(scrub(&format!("{:#}", anyhow::Error::from(error.without_url()))))
        };
        let response = request.send().await.map_err(lost)?;
        let header = |name: &str| response.headers().get(name)?.to_str().ok().map(str::to_owned);
        let number = |name: &str| header(name)?.parse::<u32>().ok();
        let status = response.status();
        let correlation = header("x-correlation-id");
        let is_limited = status == StatusCode::TOO_MANY_REQUESTS;
        let budget = number("ratelimit-limit").zip(number("ratelimit-remaining"));
        self.0.budget.observe(ticket, is_limited, budget);
        if let Some((_, remaining)) = budget {
            METRICS.hetzner_budget.with_label_values::<&str>(&[]).set(remaining.into());
        }
        let body = response.bytes().await.map_err(lost)?;
        let unreadable = |_| HetznerError::NoAnswer(format!("status {status} with a body that is not the API's"));
        if status == StatusCode::NO_CONTENT {
            return Ok(Value::Null);
        } else if status.is_success() {
            return serde_json::from_slice(&body).map_err(unreadable);
        }
        // The status alone decides, so that no body can make a 429 pass for a stock-out or for a missing server.
        let error = if is_limited {
            let code = RATE_LIMITED.to_owned();
            let message = "the project's hourly requests are used up".to_owned();
            HetznerError::Refused { status: Some(status.as_u16()), code, message, limit: None }
        } else {
            let ErrorReply { error } = serde_json::from_slice(&body).map_err(unreadable)?;
            ErrorJson::into_error(error, Some(status.as_u16()), scrub)
        };
        // Hetzner's support is not needed for these, and the caller reports them.
        if !matches!(status, StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED) {
            let correlation = correlation.map(|id| scrub(&id));
            tracing::info!(correlation, status = status.as_u16(), %error, "Hetzner refused a request");
        }
        Err(error)
    }
}

/// Counts every request, and reports those that stand for a call to one of Karpenter's cloud providers in its terms.
fn measure(method: &Method, path: &str, duration: Duration, error: Option<&HetznerError>) {
    METRICS.hetzner_requests.with_label_values(&[method.as_str(), error.map_or("ok", HetznerError::code)]).inc();
    let call = match (method.as_str(), &Vec::from_iter(path.split('/'))[..]) {
        ("POST", ["servers"]) => "Create",
        ("DELETE", ["servers", _]) => "Delete",
        ("GET", ["servers", _]) => "Get",
        ("GET", ["servers"]) => "List",
        ("GET", ["server_types"]) => "GetInstanceTypes",
        _ => return,
    };
    METRICS.provider_calls.with_label_values(&[call]).observe(duration.as_secs_f64());
    let Some(error) = error else { return };
    let kind = match error.remedy() {
        Remedy::OtherOffering | Remedy::OtherLocation | Remedy::OtherGroupOrOffering | Remedy::RaiseQuota(_) => {
            "InsufficientCapacityError"
        }
        _ if error.code() == "not_found" && matches!(call, "Get" | "Delete") => "NodeClaimNotFoundError",
        _ => error.code(),
    };
    METRICS.provider_errors.with_label_values(&[call, kind]).inc();
}
