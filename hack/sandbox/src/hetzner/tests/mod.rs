//! The simulator as an HTTP client sees it.

mod faults;
mod lifecycle;
mod protocol;

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Durations, Hetzner};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Api {
    hetzner: Hetzner,
    client: reqwest::Client,
    token: String,
}

struct Answer {
    status: u16,
    body: Value,
}

impl Answer {
    fn error(&self) -> (u16, &str) {
        (self.status, self.body["error"]["code"].as_str().unwrap_or("no error"))
    }

    fn id(&self, of: &str) -> i64 {
        self.body[of]["id"].as_i64().unwrap_or_else(|| panic!("no {of} in {}", self.body))
    }

    fn names(&self, collection: &str) -> Vec<&str> {
        self.body[collection].as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
    }
}

impl Api {
    /// Its actions end at once, so that there is nothing to wait for.
    async fn start() -> Self {
        let hetzner = Hetzner::start().await.unwrap();
        hetzner.set_durations(Durations::all(Duration::ZERO));
        let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        Self { token: hetzner.token(), hetzner, client }
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, self.hetzner.endpoint() + path).bearer_auth(&self.token)
    }

    async fn get(&self, path: &str) -> Answer {
        answer(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: Value) -> Answer {
        answer(self.request(Method::POST, path).json(&body)).await
    }

    async fn delete(&self, path: &str) -> Answer {
        answer(self.request(Method::DELETE, path)).await
    }

    /// Asks for a cx23 in fsn1, unless `changes` says otherwise.
    fn create_request(&self, name: &str, changes: Value) -> reqwest::RequestBuilder {
        let mut body = json!({"name": name, "server_type": "cx23", "image": "debian-13", "location": "fsn1"});
        body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.request(Method::POST, "/servers").json(&body)
    }

    async fn create(&self, name: &str, changes: Value) -> Answer {
        answer(self.create_request(name, changes)).await
    }
}

async fn answer(request: reqwest::RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    Answer { status: response.status().as_u16(), body: response.json().await.unwrap_or_default() }
}

async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    let poll = async {
        while !condition().await {
            ticks.tick().await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.expect("the condition never held");
}
