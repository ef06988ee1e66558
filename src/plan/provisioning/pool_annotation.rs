//! A record that a plan wants stored on a pool.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use crate::{
    api::{Meta, NodePool, condition::Cause},
    model::Snapshot,
};

#[derive(Clone, Debug)]
pub struct PoolAnnotation {
    pub pool: String,
    pub key: &'static str,
    /// `None` removes it.
    pub json: Option<String>,
    /// Events for the pool, once it is stored.
    pub note: Option<Cause>,
    pub warning: Option<Cause>,
}

impl PoolAnnotation {
    pub fn new(pool: &NodePool, key: &'static str, record: Option<impl Serialize>) -> Self {
        let json = record.map(|record| json!(record).to_string());
        Self { pool: pool.name().to_owned(), key, json, note: None, warning: None }
    }

    /// Makes the snapshot what it will be once this is stored.
    pub fn apply(&self, snapshot: &mut Snapshot) {
        let Some(pool) = snapshot.pools.get_mut(&self.pool) else { return };
        let annotations = Arc::make_mut(pool).metadata.annotations.get_or_insert_default();
        match &self.json {
            Some(json) => annotations.insert(self.key.to_owned(), json.clone()),
            None => annotations.remove(self.key),
        };
    }
}
