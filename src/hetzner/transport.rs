//! Sends requests: with a deadline, within the budget, and with the token kept out of every error.
//!
//! The `hcloud` crate's own client hides the rate-limit headers and loses the body of a reply that it cannot decode.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use reqwest::{Method, StatusCode, Url};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Error, Priority, Remedy, Result, Token,
    budget::Budget,
    token::scrub,
    wire::{ErrorReply, Problem},
};
use crate::operator::{Fence, metrics::METRICS};

const PAGE_SIZE: &str = "50";
/// 10,000 objects. A listing that goes on beyond them is taken to be going in circles.
const MOST_PAGES: usize = 200;

pub struct Config {
    pub endpoint: Url,
    pub token: Token,
    pub timeout: Duration,
    pub reserve: u32,
    pub fence: Fence,
}

#[derive(Clone)]
pub struct Hetzner(Arc<Inner>);

struct Inner {
    config: Config,
    http: reqwest::Client,
    budget: Budget,
}

pub(super) type Query<'a> = [(&'a str, String)];

impl Hetzner {
    pub fn new(config: Config) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("zimmerer/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .timeout(config.timeout)
            .build()?;
        Ok(Self(Arc::new(Inner { budget: Budget::new(config.reserve), http, config })))
    }

    /// The field `key` of the reply, or `None` if Hetzner itself says that there is no such thing.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        key: &str,
        priority: Priority,
    ) -> Result<Option<T>> {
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
    ) -> Result<Vec<T>> {
        let key = path.rsplit('/').next().unwrap_or(path);
        let (mut items, mut page) = (Vec::new(), 1);
        for _ in 0..MOST_PAGES {
            let query = [query, &[("per_page", PAGE_SIZE.to_owned()), ("page", page.to_string())]].concat();
            let mut reply = self.send(Method::GET, path, &query, None, priority).await?;
            items.append(&mut self.field(&mut reply, key)?);
            match reply.pointer("/meta/pagination/next_page").and_then(Value::as_u64) {
                Some(next) => page = next,
                None => return Ok(items),
            }
        }
        Err(Error::NoAnswer(format!("the listing of {path} does not end")))
    }

    pub(super) async fn change(&self, method: Method, path: &str, body: Option<&impl Serialize>) -> Result<Value> {
        let body = body.map(serde_json::to_value).transpose().map_err(|error| Error::NotSent(error.to_string()))?;
        self.send(method, path, &[], body, Priority::Change).await
    }

    pub(super) fn field<T: DeserializeOwned>(&self, reply: &mut Value, key: &str) -> Result<T> {
        let value = reply.get_mut(key).map(Value::take).unwrap_or_default();
        serde_json::from_value(value)
            .map_err(|error| Error::NoAnswer(self.scrub(&format!("cannot read {key}: {error}"))))
    }

    pub(super) fn scrub(&self, text: &str) -> String {
        scrub(text, &self.0.config.token.current())
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        query: &Query<'_>,
        body: Option<Value>,
        priority: Priority,
    ) -> Result<Value> {
        let Inner { config, http, budget } = &*self.0;
        // A change goes stale while it waits. A refresh does not, and giving up would lose the pages read so far.
        let patience = if priority == Priority::Change { config.timeout } else { Duration::MAX };
        let admitted = tokio::time::timeout(patience, budget.admit(priority)).await;
        admitted.map_err(|_| Error::NotSent("the project's request budget is used up".to_owned()))?;
        if method != Method::GET {
            config.fence.check().map_err(|refusal| Error::NotSent(refusal.to_string()))?;
        }
        let token = config.token.current();
        let url = format!("{}/{path}", config.endpoint.as_str().trim_end_matches('/'));
        let mut request = http.request(method.clone(), url).query(query).bearer_auth(token.expose_secret());
        if let Some(body) = body {
            request = request.json(&body);
        }
        let sent = Instant::now();
        let result = self.exchange(request, |text| scrub(text, &token)).await;
        measure(&method, path, sent.elapsed(), result.as_ref().err());
        result
    }

    async fn exchange(&self, request: reqwest::RequestBuilder, scrub: impl Fn(&str) -> String) -> Result<Value> {
        let lost =
            |error: reqwest::Error| Error::NoAnswer(scrub(&format!("{:#}", anyhow::Error::from(error.without_url()))));
        let response = request.send().await.map_err(lost)?;
        let header = |name: &str| response.headers().get(name)?.to_str().ok().map(str::to_owned);
        let number = |name: &str| header(name)?.parse::<u32>().ok();
        if let Some((limit, remaining)) = number("ratelimit-limit").zip(number("ratelimit-remaining")) {
            self.0.budget.observe(limit, remaining);
            METRICS.hetzner_budget.with_label_values::<&str>(&[]).set(remaining.into());
        }
        let (status, correlation) = (response.status(), header("x-correlation-id").map(|id| scrub(&id)));
        if status == StatusCode::TOO_MANY_REQUESTS {
            self.0.budget.refused();
        }
        let body = response.bytes().await.map_err(lost)?;
        let unreadable = |_| Error::NoAnswer(format!("status {status} with a body that is not the API's"));
        if status == StatusCode::NO_CONTENT {
            return Ok(Value::Null);
        } else if status.is_success() {
            return serde_json::from_slice(&body).map_err(unreadable);
        }
        let ErrorReply { error } = serde_json::from_slice(&body).map_err(unreadable)?;
        let error = Problem::into_error(error, Some(status.as_u16()), scrub);
        // Hetzner's support is not needed for these, and the caller reports them.
        if !matches!(status, StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED) {
            tracing::info!(correlation, status = status.as_u16(), %error, "Hetzner refused a request");
        }
        Err(error)
    }
}

/// Counts every request, and reports those that stand for a call to one of Karpenter's cloud providers in its terms.
fn measure(method: &Method, path: &str, duration: Duration, error: Option<&Error>) {
    METRICS.hetzner_requests.with_label_values(&[method.as_str(), error.map_or("ok", Error::code)]).inc();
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
