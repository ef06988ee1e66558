//! A cluster knows its servers by more than its name, and notices a token of another project.

use jiff::{SignedDuration, Timestamp};
use sandbox::*;
use serde_json::json;

use crate::{commands::zimmerer, garbage_collection::insert_orphan, rollout::steps::*, support::*};

#[tokio::test]
async fn servers_of_another_cluster_of_the_same_name_are_left_alone_until_it_is_named_as_a_backup() {
    let (sandbox, mut controller) = start(&[("ORPHAN_GRACE_PERIOD", "0s")]).await;
    let name = &Fleet::new("web", 1).launch(&sandbox).await[0];
    let own = server_id(&sandbox, name);
    let id = existing(&sandbox, "Namespace", "kube-system").await.uid().to_owned();
    let is_labelled = async || sandbox.hetzner.server(own).unwrap().labels.get(CLUSTER_ID) == Some(&id);
    assert!(is_labelled().await);

    controller.kill();
    hold_joins(&sandbox);
    // As an earlier release left it.
    sandbox.hetzner.remove_label(own, CLUSTER_ID).unwrap();
    let labelled = insert_orphan(&sandbox, "labelled", CLUSTER_NAME);
    sandbox.hetzner.set_label(labelled, CLUSTER_ID, "another").unwrap();
    insert_orphan(&sandbox, "unlabelled", CLUSTER_NAME);
    controller.restart().await;
    sandbox.wait_for("our server to be labelled", is_labelled).await;
    event_on(&sandbox, "web", "ClusterNameShared", "PREVIOUS_CLUSTER_ID=another").await;
    let checked = zimmerer(&sandbox, &["check"]).await;
    assert!(checked.code == 1 && checked.out.contains("another cluster's servers"), "{}", checked.out);

    // A server from before this cluster existed shows as much as another ID does.
    let older = insert_orphan(&sandbox, "older", CLUSTER_NAME);
    sandbox.hetzner.set_created(older, Timestamp::now() - SignedDuration::from_hours(24)).unwrap();
    listings(&sandbox, 2).await;
    sandbox.hetzner.delete_server(labelled).unwrap();
    listings(&sandbox, 3).await;
    assert_eq!(sandbox.hetzner.servers().len(), 3);

    // After a restore into a new cluster, the server has the old cluster's ID and no claim.
    controller.kill();
    sandbox.hetzner.set_label(own, CLUSTER_ID, "before-the-restore").unwrap();
    sandbox.patch("NodeClaim", name, json!({"metadata": {"finalizers": null}})).await;
    sandbox.delete("NodeClaim", name).await;
    controller.restart().await;
    event_on(&sandbox, "web", "ClusterNameShared", "PREVIOUS_CLUSTER_ID=before-the-restore").await;
    assert!(sandbox.list("NodeClaim").await.is_empty());
    controller.set_env("PREVIOUS_CLUSTER_ID", "before-the-restore");
    controller.restart().await;
    sandbox.wait_for("the server to be reclaimed", is_labelled).await;
    sandbox.wait_for("its claim", async || sandbox.get("NodeClaim", name).await.is_some_and(|it| it.is("Ready"))).await;
    assert_eq!((sandbox.hetzner.servers().len(), sandbox.hetzner.created().len()), (3, 1));
}

#[tokio::test]
async fn a_token_of_another_project_launches_nothing_and_gives_up_no_node() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 3).launch(&sandbox).await;
    controller.kill();
    let other_project = hetzner::Hetzner::start().await.unwrap();
    other_project.set_rate_limit(1_000_000, 1000.0);
    other_project.set_rate_remaining(1_000_000);
    sandbox.scale("web", 4).await;
    sandbox.kubelets.set_ready(&old[0], false).await;
    sandbox.delete("NodeClaim", &old[1]).await;
    let misdirected = sandbox.controller().envs(BRISK).env("HCLOUD_ENDPOINT", other_project.endpoint());
    let misdirected = misdirected.env("HCLOUD_TOKEN", other_project.token()).start().await;

    event(&sandbox, "FailedScheduling", "project has none of this cluster's servers").await;
    event_on(&sandbox, &old[1], "WrongProject", "no node is given up").await;
    event_on(&sandbox, "web", "WrongProject", "no server is launched").await;
    settle(&sandbox, &misdirected).await;
    assert!(other_project.created().is_empty());
    assert_eq!(claims_of(&sandbox, "web").await, old);
    assert_untouched(&sandbox, &old[0]).await;
    assert_nothing_drained(&sandbox, &misdirected);
}
