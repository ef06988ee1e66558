//! Writes a pod's `status.nominatedNodeName`, where that cannot undo anything that kube-scheduler has done.

use k8s_openapi::api::core::v1 as core;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::Cluster;
use crate::model::pod::Nomination;

impl Cluster {
    /// Changes nothing if the pod has been bound or nominated since it was seen. A nomination is only advice, so a
    /// failure is no error. Returns whether it was written.
    pub async fn nominate(&self, Nomination { pod, seen, node }: &Nomination) -> bool {
        // A test for null also holds where the field is absent.
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": pod.uid},
            {"op": "test", "path": "/spec/nodeName", "value": null},
            {"op": "test", "path": "/status/nominatedNodeName", "value": seen},
            {"op": "add", "path": "/status/nominatedNodeName", "value": node.as_deref().unwrap_or_default()},
        ]);
        let pods = Api::<core::Pod>::namespaced(self.client(), &pod.namespace);
        let request = async {
            let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
            pods.patch_status(&pod.name, &PatchParams::default(), &patch).await
        };
        let written = self.write(request).await;
        if let Err(error) = &written {
            tracing::info!(namespace = pod.namespace, pod = pod.name, node, %error, "left a pod's nomination as it is");
        }
        written.is_ok()
    }
}
