//! Evicts and deletes pods. A refusal is an outcome and not an error, since it says nothing about the other pods.

use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::{
    Api,
    api::{EvictParams, ListParams},
};

use super::{Cluster, ClusterError, client::only_if_uid};
use crate::{model::Pod, runtime::NotLeading};

#[derive(Debug, PartialEq)]
pub enum PodRemoval {
    Accepted,
    /// The pod had gone before the request came. With code 409, another pod has its name now.
    AlreadyGone {
        code: u16,
    },
    /// The pod is still there. `code` is `None` if the API server did not answer.
    Failed {
        code: Option<u16>,
        cause: String,
    },
}

impl Cluster {
    pub async fn evict(&self, pod: &Pod) -> Result<PodRemoval, NotLeading> {
        let parameters = EvictParams { delete_options: Some(only_if_uid(&pod.uid)), ..EvictParams::default() };
        let pods = self.pods_beside(pod);
        self.remove(pod, async { pods.evict(&pod.name, &parameters).await.map(drop) }).await
    }

    pub async fn delete_pod(&self, pod: &Pod, grace: Duration) -> Result<PodRemoval, NotLeading> {
        let parameters = only_if_uid(&pod.uid).grace_period(grace.as_secs().try_into().unwrap_or(u32::MAX));
        let pods = self.pods_beside(pod);
        self.remove(pod, async { pods.delete(&pod.name, &parameters).await.map(drop) }).await
    }

    async fn remove(
        &self,
        pod: &Pod,
        request: impl Future<Output = kube::Result<()>>,
    ) -> Result<PodRemoval, NotLeading> {
        // The API server's status is taken out here, because a `ClusterError` does not keep every code.
        let answer = self.write(async {
            match request.await {
                Ok(()) => Ok(None),
                Err(kube::Error::Api(status)) => Ok(Some(status)),
                Err(error) => Err(error),
            }
        });
        let refusal = match answer.await {
            Ok(None) => return Ok(PodRemoval::Accepted),
            Ok(Some(refusal)) => refusal,
            Err(ClusterError::NotLeading(error)) => return Err(error),
            Err(error) => return Ok(PodRemoval::Failed { code: None, cause: error.to_string() }),
        };
        // A webhook can answer with any code, and a busy PodDisruptionBudget causes conflicts too.
        if matches!(refusal.code, 404 | 409) && self.is_gone(pod).await {
            return Ok(PodRemoval::AlreadyGone { code: refusal.code });
        }
        Ok(PodRemoval::Failed { code: Some(refusal.code), cause: refusal.message })
    }

    /// Whether the API server confirms that this very pod is gone. It lists, since the controller may not get pods.
    async fn is_gone(&self, pod: &Pod) -> bool {
        let by_name = ListParams::default().fields(&format!("metadata.name={}", pod.name));
        let Ok(found) = self.call(self.pods_beside(pod).list_metadata(&by_name)).await else { return false };
        found.items.iter().all(|other| other.metadata.uid.as_ref() != Some(&pod.uid))
    }

    fn pods_beside(&self, pod: &Pod) -> Api<core::Pod> {
        Api::namespaced(self.client(), &pod.profile.namespace)
    }
}
