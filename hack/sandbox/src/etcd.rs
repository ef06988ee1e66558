//! The keys that etcd holds, through its JSON gateway.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::wait::DEADLINE;

/// Written and deleted to mark the present in etcd's history.
const MARKER: &str = "/sandbox/marker";

/// Keys, each with the revision of its last change.
pub(crate) type Keys = BTreeMap<String, u64>;

pub(crate) struct Etcd {
    url: String,
    http: reqwest::Client,
}

impl Etcd {
    pub fn connect(url: &str) -> Result<Self> {
        Ok(Self { url: url.to_owned(), http: reqwest::Client::builder().no_proxy().timeout(DEADLINE).build()? })
    }

    /// Everything that the API server has stored, and the revision of the whole store.
    pub async fn keys(&self) -> Result<(Keys, u64)> {
        let mut request = folder("/registry");
        request["keys_only"] = json!(true);
        let reply = self.call("kv/range", request).await?;
        Ok((reply.kvs.into_iter().map(Entry::into_pair).collect(), reply.header.revision))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.call("kv/deleterange", json!({"key": bytes(key)})).await.map(drop)
    }

    pub async fn delete_folder(&self, path: &str) -> Result<()> {
        self.call("kv/deleterange", folder(path)).await.map(drop)
    }

    /// Every key that was deleted after the revision `since`, and the revision up to which that is known.
    pub async fn deletions(&self, since: u64) -> Result<(Keys, u64)> {
        self.call("kv/put", json!({"key": bytes(MARKER)})).await?;
        self.delete(MARKER).await?;

        let mut watch = folder("");
        watch["start_revision"] = json!(since + 1);
        watch["filters"] = json!(["NOPUT"]);
        let mut stream = self.post("watch", json!({"create_request": watch})).await?;
        let mut deleted = Keys::new();
        let mut unread = Vec::new();
        loop {
            unread.extend(stream.chunk().await?.context("etcd ended the watch")?);
            while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = unread.drain(..=end).collect();
                let Streamed { result } = serde_json::from_slice(&line)?;
                ensure!(!result.canceled, "etcd has compacted its history");
                deleted.extend(result.events.into_iter().map(|event| event.kv.into_pair()));
            }
            if let Some(revision) = deleted.remove(MARKER) {
                return Ok((deleted, revision));
            }
        }
    }

    async fn call(&self, method: &str, request: Value) -> Result<Reply> {
        Ok(self.post(method, request).await?.json().await?)
    }

    async fn post(&self, method: &str, request: Value) -> Result<reqwest::Response> {
        Ok(self.http.post(format!("{}/v3/{method}", self.url)).json(&request).send().await?.error_for_status()?)
    }
}

fn bytes(text: &str) -> ByteString {
    ByteString(text.into())
}

/// A range ends before `range_end`, and `0` is the character after `/`.
fn folder(path: &str) -> Value {
    json!({"key": bytes(&format!("{path}/")), "range_end": bytes(&format!("{path}0"))})
}

#[derive(Deserialize)]
struct Reply {
    header: Header,
    #[serde(default)]
    kvs: Vec<Entry>,
}

#[derive(Deserialize)]
struct Header {
    #[serde(deserialize_with = "quoted_number")]
    revision: u64,
}

#[derive(Deserialize)]
struct Streamed {
    result: Changes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Changes {
    canceled: bool,
    events: Vec<Change>,
}

#[derive(Deserialize)]
struct Change {
    kv: Entry,
}

#[derive(Deserialize)]
struct Entry {
    key: ByteString,
    #[serde(deserialize_with = "quoted_number")]
    mod_revision: u64,
}

impl Entry {
    fn into_pair(self) -> (String, u64) {
        (String::from_utf8_lossy(&self.key.0).into_owned(), self.mod_revision)
    }
}

fn quoted_number<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
}
