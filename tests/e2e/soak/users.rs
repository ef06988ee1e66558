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
        self.change_user_data(STEADY.class).await;
        loop {
            let class = if dice.random_bool(0.5) { STEADY.class } else { CHURN.class };
            match dice.random_range(0..10) {
                0..2 if dice.random() => self.change_user_data(class).await,
                0..2 => self.change_label(class).await,
                2..5 if dice.random() => self.respell(class).await,
                2..5 => self.change_max_pods(class).await,
                5 => self.scale(BURST).await,
                _ => self.scale(dice.random_range(1..=9)).await,
            }
            sleep(Duration::from_millis(dice.random_range(500..3000))).await;
        }
    }

    /// Drifts the class's nodes through a hashed field.
    async fn change_user_data(&self, class: &str) {
        let user_data = format!("#cloud-config\n# {}\n", self.next_edit());
        self.edit("HCloudNodeClass", class, json!({"userData": user_data})).await;
    }

    /// Drifts the class's nodes through a field that is compared with the live server.
    pub async fn change_label(&self, class: &str) {
        self.edit("HCloudNodeClass", class, json!({"labels": {EDITION: self.next_edit().to_string()}})).await;
    }

    /// Writes the same class in another way, which must drift nothing.
    pub async fn respell(&self, class: &str) {
        let spec = match self.next_edit() % 2 {
            0 => json!({"locations": ["nbg1", "fsn1"], "enablePublicIPv4": true}),
            _ => json!({"locations": ["fsn1", "nbg1"], "enablePublicIPv4": null}),
        };
        self.edit("HCloudNodeClass", class, spec).await;
    }

    /// Changes a field that drifts nothing.
    async fn change_max_pods(&self, class: &str) {
        self.edit("HCloudNodeClass", class, json!({"kubelet": {"maxPods": 50 + self.next_edit() % 50}})).await;
    }

    pub async fn scale(&self, replicas: u32) {
        self.edit("Deployment", CHURN.name, json!({"replicas": replicas})).await;
    }

    fn next_edit(&self) -> u32 {
        self.edits.update(|edits| edits + 1);
        self.edits.get()
    }

    /// Rides out a restart of the API server. It holds the lock meanwhile, so that no older edit lands on a newer one.
    pub async fn edit(&self, kind: &str, name: &str, spec: Value) {
        let _guard = self.editing.lock().await;
        let is_stored = async || self.sandbox.try_patch(kind, name, json!({"spec": spec})).await.is_ok();
        self.sandbox.try_wait_for(&format!("an edit of {name}"), super::PATIENCE, is_stored).await.unwrap();
        self.note(format!("{kind} {name}: {spec}"));
    }
}
