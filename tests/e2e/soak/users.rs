//! What the cluster's users do meanwhile: pods come and go, and classes are edited.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{recorder::EDITION, world::*};

/// More pods than the pool's limit has room for.
const BURST: u32 = 20;

impl World {
    /// Never ends.
    pub async fn work(&self, mut dice: StdRng) {
        self.drift(STEADY.class, true).await;
        loop {
            let class = if dice.random_bool(0.5) { STEADY.class } else { CHURN.class };
            match dice.random_range(0..10) {
                0..2 => self.drift(class, dice.random()).await,
                2..5 => self.edit_harmlessly(class, dice.random()).await,
                5 => self.scale(BURST).await,
                _ => self.scale(dice.random_range(1..=9)).await,
            }
            sleep(Duration::from_millis(dice.random_range(500..3000))).await;
        }
    }

    /// Changes a hashed field, or else one that is compared with the live server.
    pub async fn drift(&self, class: &str, is_hashed: bool) {
        let edition = self.next_edit().to_string();
        let spec = if is_hashed {
            json!({"userData": format!("#cloud-config\n# {edition}\n")})
        } else {
            json!({"labels": {EDITION: edition}})
        };
        self.edit("HCloudNodeClass", class, spec).await;
    }

    pub async fn edit_harmlessly(&self, class: &str, reorders: bool) {
        let edit = self.next_edit();
        let spec = match (reorders, edit % 2) {
            (true, 0) => json!({"locations": ["nbg1", "fsn1"], "enablePublicIPv4": true}),
            (true, _) => json!({"locations": ["fsn1", "nbg1"], "enablePublicIPv4": null}),
            (false, _) => json!({"kubelet": {"maxPods": 50 + edit % 50}}),
        };
        self.edit("HCloudNodeClass", class, spec).await;
    }

    pub async fn scale(&self, replicas: u32) {
        self.edit("Deployment", CHURN.name, json!({"replicas": replicas})).await;
    }

    fn next_edit(&self) -> u32 {
        self.edits.update(|edits| edits + 1);
        self.edits.get()
    }

    /// Rides out a restart of the API server. It holds its turn meanwhile, so that no older edit lands on a newer one.
    pub async fn edit(&self, kind: &str, name: &str, spec: Value) {
        let _turn = self.editing.lock().await;
        let is_stored = async || self.sandbox.try_patch(kind, name, json!({"spec": spec})).await.is_ok();
        self.sandbox.try_wait_for(&format!("an edit of {name}"), super::PATIENCE, is_stored).await.unwrap();
        self.note(format!("{kind} {name}: {spec}"));
    }
}
