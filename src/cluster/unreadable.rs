//! Makes a pool or a class that cannot be read say so in its own status.

use kube::{
    Api,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::json;

use super::{Cached, Cluster, ClusterError};
use crate::api::{
    Conditions, Meta,
    condition::{self, Cause, State},
    names::CLASS_GROUP,
    spelling,
};

impl Cluster {
    /// Does nothing unless the store has found the object unreadable.
    pub async fn report_if_unreadable<K: Cached>(&self, name: &str) -> Result<(), ClusterError> {
        let snapshot = self.store.snapshot();
        let Some(problem) = snapshot.unreadable.get(&format!("{}/{name}", K::KIND)) else { return Ok(()) };
        let api = Api::<DynamicObject>::all_with(self.client(), &ApiResource::erase::<K>(&()));
        let Some(object) = self.call(api.get_opt(name)).await? else { return Ok(()) };
        let group = object.data.pointer("/spec/template/spec/nodeClassRef/group");
        let is_readable = serde_json::from_value::<K::Wire>(json!(object)).is_ok_and(|it| K::from_wire(it).is_ok());
        if is_readable
            || group.is_some_and(|it| spelling::nearest(it.as_str().unwrap_or_default(), [CLASS_GROUP]).is_none())
        {
            return Ok(());
        }
        let stored: Conditions =
            serde_json::from_value(object.data["status"]["conditions"].clone()).unwrap_or_default();
        let message = format!("zimmerer cannot read it: {problem}; its nodes are left alone until you correct that");
        let mut conditions = stored.clone();
        let generation = object.generation();
        let unreadable = State::False(Cause::new("Unreadable", &message));
        conditions.set(condition::VALIDATION_SUCCEEDED, unreadable, generation, snapshot.now);
        conditions.summarize(&[condition::VALIDATION_SUCCEEDED], generation, snapshot.now);
        if conditions != stored {
            let version = &object.metadata.resource_version;
            let status = json!({"observedGeneration": generation, "conditions": conditions});
            let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
            self.write(api.patch_status(name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        }
        Ok(())
    }
}
