use std::time::Duration;

use reqwest::{Client, Response};
use sandbox::Proxy;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::start;

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const A_WHILE: Duration = Duration::from_millis(300);

fn client() -> Client {
    Client::builder().no_proxy().timeout(sandbox::DEADLINE).build().unwrap()
}

/// Creates a Secret through the proxy. The outcome is the status, or `None` if the connection broke.
fn create(proxy: &Proxy, name: &str) -> JoinHandle<Option<u16>> {
    let request = client().post(format!("{}{SECRETS}", proxy.url())).json(&json!({"metadata": {"name": name}}));
    tokio::spawn(async {
        let response = request.send().await.ok()?;
        let status = response.status().as_u16();
        response.bytes().await.ok().map(|_| status)
    })
}

async fn read_until(watch: &mut Response, text: &str) {
    let mut received = String::new();
    while !received.contains(text) {
        received += &String::from_utf8_lossy(&watch.chunk().await.unwrap().expect("the watch is open"));
    }
}

#[tokio::test]
async fn requests_are_held_discarded_rejected_and_logged() {
    let sandbox = start().await;
    let proxy = sandbox.proxy().await;

    let hold = proxy.hold_before(|request| request.is("POST", "secrets"));
    let reply = create(&proxy, "early");
    assert_eq!(hold.arrived().await.body["metadata"]["name"], "early");
    assert!(sandbox.get("Secret", "early").await.is_none());
    hold.release();
    assert_eq!(reply.await.unwrap(), Some(201));

    let hold = proxy.hold_after(|request| request.is_write());
    let reply = create(&proxy, "late");
    assert_eq!(hold.arrived().await.status, Some(201));
    assert!(sandbox.get("Secret", "late").await.is_some());
    hold.discard();
    assert_eq!(reply.await.unwrap(), None);

    let rejection = proxy.reject_next(1, 409, |request| request.resource() == "secrets");
    assert_eq!(create(&proxy, "twice").await.unwrap(), Some(409));
    assert_eq!(create(&proxy, "twice").await.unwrap(), Some(201));
    assert_eq!(rejection.hits(), 1);

    let statuses: Vec<_> = proxy.writes().iter().map(|write| write.status).collect();
    assert_eq!(statuses, [201, 201, 409, 201].map(Some));
}

#[tokio::test]
async fn watches_freeze_thaw_stall_and_break() {
    let sandbox = start().await;
    let proxy = sandbox.proxy().await;
    let url = format!("{}{SECRETS}?watch=true&resourceVersion=0", proxy.url());
    let mut watch = client().get(url).send().await.unwrap().error_for_status().unwrap();

    proxy.freeze("secrets");
    assert_eq!(create(&proxy, "frozen").await.unwrap(), Some(201));
    assert!(timeout(A_WHILE, watch.chunk()).await.is_err());
    proxy.thaw("secrets");
    read_until(&mut watch, "frozen").await;

    proxy.stall();
    let mut reply = create(&proxy, "stalled");
    assert!(timeout(A_WHILE, &mut reply).await.is_err());
    proxy.restore();
    assert_eq!(reply.await.unwrap(), Some(201));
    read_until(&mut watch, "stalled").await;

    proxy.cut_off();
    assert!(watch.bytes().await.is_err_and(|error| !error.is_timeout()));
    assert_eq!(create(&proxy, "again").await.unwrap(), None);
    proxy.restore();
    assert_eq!(create(&proxy, "again").await.unwrap(), Some(201));
}
