//! Removes from Kubernetes what zimmerer has put there.

use std::fmt::Debug;

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1 as core},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{DeleteParams, ListParams},
};
use serde::de::DeserializeOwned;

use crate::{
    api::{
        CapacityBuffer, HCloudNodeClass, Meta, NodeClaim, NodeOverlay, NodePool, crds,
        names::{CLASS_FINALIZER, HISTORY, SYSTEM_NAMESPACE, TERMINATION_FINALIZER, label},
    },
    cluster::{self, Cached, Cluster, ClusterError},
    migrate::uninstall,
    model::{Snapshot, cloud::Server, snapshot::Objects},
};

/// Takes our marks off the Nodes, and deletes those whose servers are gone.
pub async fn release_nodes(cluster: &Cluster, snapshot: &Snapshot, deleted: &[&Server]) -> Result<(), ClusterError> {
    for known in snapshot.nodes.values().filter(|node| uninstall::node_edit(snapshot, node).is_some()) {
        cluster::retry_conflicts(|| async {
            let node = cluster.read::<core::Node>(&known.name).await?;
            let Some((edit, node)) = node.and_then(|node| Some((uninstall::node_edit(snapshot, &node)?, node))) else {
                return Ok(());
            };
            cluster.edit_node(&node, edit).await
        })
        .await?;
    }
    for node in deleted.iter().filter_map(|server| snapshot.node_on(server)) {
        cluster.delete::<core::Node>(&node.name, &node.uid).await?;
    }
    Ok(())
}

pub async fn remove(cluster: &Cluster, snapshot: &Snapshot, (namespace, lease): (&str, &str)) -> anyhow::Result<()> {
    let client = cluster.client();
    let secrets = Api::<core::Secret>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let tokens = ListParams::default().labels(label::TOKEN_CLAIM).fields("type=bootstrap.kubernetes.io/token");
    cluster.write(secrets.delete_collection(&DeleteParams::default(), &tokens)).await?;
    delete_if_present(cluster, Api::<core::ConfigMap>::namespaced(client.clone(), SYSTEM_NAMESPACE), HISTORY).await?;
    delete_if_present(cluster, Api::<Lease>::namespaced(client, namespace), lease).await?;
    remove_optional_crds(cluster, snapshot).await?;
    remove_kind::<NodeClaim>(cluster, &snapshot.claims, TERMINATION_FINALIZER).await?;
    remove_kind::<NodePool>(cluster, &snapshot.pools, TERMINATION_FINALIZER).await?;
    remove_kind::<HCloudNodeClass>(cluster, &snapshot.classes, CLASS_FINALIZER).await
}

/// cluster-autoscaler serves CapacityBuffers too, so they outlast zimmerer.
async fn remove_optional_crds(cluster: &Cluster, snapshot: &Snapshot) -> Result<(), ClusterError> {
    let api = Api::<CustomResourceDefinition>::all(cluster.client());
    for name in [CapacityBuffer::crd_name(), NodeOverlay::crd_name()] {
        if cluster.call(api.get_opt(name)).await?.is_none_or(|installed| crds::is_another_controllers(&installed)) {
            continue;
        }
        match snapshot.buffers.keys().next().filter(|_| name == CapacityBuffer::crd_name()) {
            Some(buffer) => eprintln!("The CRD {name} stays, for the sake of {buffer}."),
            None => delete_if_present(cluster, api.clone(), name).await?,
        }
    }
    Ok(())
}

async fn remove_kind<K>(cluster: &Cluster, objects: &Objects<K>, finalizer: &str) -> anyhow::Result<()>
where
    K: Cached<Entry = K> + CustomResourceExt,
{
    for (name, object) in objects {
        cluster.delete::<K>(name, &object.uid().unwrap_or_default()).await?;
        cluster::retry_conflicts(|| async {
            match cluster.read::<K>(name).await?.filter(|held| held.has_finalizer(finalizer)) {
                Some(held) => cluster.set_finalizer(&*held, finalizer, false).await,
                None => Ok(()),
            }
        })
        .await?;
    }
    // Other providers share Karpenter's CRDs.
    match cluster.call(Api::<K>::all(cluster.client()).list_metadata(&ListParams::default())).await {
        Err(ClusterError::NotFound(_) | ClusterError::Refused { code: 404, .. }) => {}
        Err(error) => return Err(error.into()),
        Ok(left) => match left.iter().find(|object| object.deleted().is_none()) {
            Some(other) => eprintln!("The CRD {} stays, for the sake of {}.", K::crd_name(), other.name_any()),
            None => {
                delete_if_present(cluster, Api::<CustomResourceDefinition>::all(cluster.client()), K::crd_name())
                    .await?
            }
        },
    }
    Ok(())
}

async fn delete_if_present<K>(cluster: &Cluster, api: Api<K>, name: &str) -> Result<(), ClusterError>
where
    K: Clone + DeserializeOwned + Debug,
{
    match cluster.write(api.delete(name, &DeleteParams::default())).await {
        Ok(_) | Err(ClusterError::NotFound(_)) => Ok(()),
        Err(error) => Err(error),
    }
}
