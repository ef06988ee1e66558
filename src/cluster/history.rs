//! The ConfigMap that holds the history.

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, api::PostParams};

use super::{Cluster, ClusterError};
use crate::{
    api::{
        labels,
        names::{HISTORY, SYSTEM_NAMESPACE},
    },
    model::history::History,
};

const KEY: &str = "history.json";

/// An unreadable history counts as none, and the next node that goes starts it anew.
fn parse(map: &ConfigMap) -> Option<History> {
    serde_json::from_str(map.data.as_ref()?.get(KEY)?).ok()
}

impl Cluster {
    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client(), SYSTEM_NAMESPACE)
    }

    pub async fn read_history(&self) -> Result<Option<History>, ClusterError> {
        Ok(self.call(self.config_maps().get_opt(HISTORY)).await?.as_ref().and_then(parse))
    }

    /// Writes only if `change` changes something.
    pub async fn edit_history(&self, change: impl FnOnce(&mut History)) -> Result<(), ClusterError> {
        let api = self.config_maps();
        let stored = self.call(api.get_opt(HISTORY)).await?;
        let before = stored.as_ref().and_then(parse).unwrap_or_default();
        let mut history = before.clone();
        change(&mut history);
        if history == before {
            return Ok(());
        }
        let exists = stored.is_some();
        let metadata = ObjectMeta {
            name: Some(HISTORY.to_owned()),
            labels: Some(labels([("app.kubernetes.io/managed-by", "zimmerer")])),
            ..ObjectMeta::default()
        };
        let mut map = stored.unwrap_or(ConfigMap { metadata, ..ConfigMap::default() });
        let json = serde_json::to_string(&history).map_err(kube::Error::SerdeError)?;
        map.data.get_or_insert_default().insert(KEY.to_owned(), json);
        let post = PostParams::default();
        let write =
            async { if exists { api.replace(HISTORY, &post, &map).await } else { api.create(&post, &map).await } };
        self.write_guarded(HISTORY, write).await.map(drop)
    }
}
