//! Each way through a launch, with Hetzner's answers given by hand.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    ActionsStatus::{Running, Succeeded, Unknown},
    *,
};
use crate::{
    api::{
        labels,
        names::{self, annotation},
    },
    plan::provisioning,
    simulate::world::{World, server_type},
};

/// One new claim, and the server that Hetzner would create for it.
struct Launching {
    world: World,
    claim: NodeClaim,
    server: Server,
    state: LaunchState,
}

impl Launching {
    fn new() -> Self {
        Self::of_class(json!({"locations": ["fsn1"], "imageSelector": {"family": "ubuntu"}}))
    }

    fn of_class(class: Value) -> Self {
        let mut world = World::new(vec![server_type("cx23", 2, 4.0, 0.01)]);
        world.set_class(class);
        world.set_pool("web", json!({"replicas": 1}));
        let name = world.store_claim(provisioning::plan(&world.snapshot).claims.remove(0));
        let before = world.snapshot.clone();
        world.initialize(std::slice::from_ref(&name));
        let server = Server::clone(world.snapshot.servers.values().next().unwrap());
        world.snapshot = before;
        let claim = NodeClaim::clone(&world.snapshot.claims[&name]);
        Self { world, claim, server, state: LaunchState::without_server() }
    }

    /// As it is once Hetzner has accepted the request, and the claim has the server's ID.
    fn created(mut self) -> Self {
        self.state.create_is_sent();
        self.state.create_succeeded(&self.world.snapshot.classes["default"], vec![1]);
        self.claim.status.get_or_insert_default().provider_id = Some(names::provider_id(self.server.id));
        self
    }

    fn restarted(self) -> Self {
        Self { state: LaunchState::default(), ..self }
    }

    fn step(&mut self, actions: ActionsStatus, server: ServerLookup) -> LaunchStep {
        self.state.next_step(&self.world.snapshot, &self.claim, &Observed { actions, server })
    }

    fn first_step(&mut self, actions: ActionsStatus) -> LaunchStep {
        self.step(actions, ServerLookup::NotAsked)
    }

    fn step_with_server(&mut self, actions: ActionsStatus, power: Power) -> LaunchStep {
        self.server.power = power;
        self.step(actions, Some(self.server.clone()).into())
    }

    fn boxed_server(&self) -> Box<Server> {
        Box::new(self.server.clone())
    }
}

fn failed(is_lack_of_capacity: Option<bool>) -> ActionsStatus {
    ActionsStatus::Failed { message: "it broke".to_owned(), is_lack_of_capacity }
}

#[track_caller]
fn assert_abandons(step: LaunchStep, reason: &str) {
    assert!(matches!(&step, LaunchStep::Abandon(cause) if cause.reason == reason), "{step:?}");
}

#[test]
fn a_plain_launch_needs_no_request_but_the_create_and_its_actions() {
    let mut launch = Launching::new();
    assert!(matches!(launch.first_step(Unknown), LaunchStep::CreateServer(it) if it.location == "fsn1"));

    let mut launch = launch.created();
    assert_eq!(launch.state.actions(), Some(&[1][..]));
    assert_eq!(launch.first_step(Running), LaunchStep::AwaitServer);
    assert_eq!(launch.first_step(Succeeded), LaunchStep::MarkLaunched);
}

#[test]
fn the_stamp_is_written_before_the_server_is_created() {
    let mut launch = Launching::new();
    launch.claim.metadata.annotations.as_mut().unwrap().remove(annotation::CLASS_HASH);
    assert_eq!(launch.first_step(Unknown), LaunchStep::WriteChoice);
}

#[test]
fn after_a_restart_or_a_lost_answer_no_server_is_created_until_the_name_was_looked_up() {
    let mut unanswered = Launching::new();
    unanswered.state.create_is_sent();
    assert_eq!(unanswered.state.create_failed(CreateFailure::Uncertain), AfterCreateFailure::RetryLater);
    let mut broken_off = Launching::new();
    broken_off.state.create_is_sent();

    for mut launch in [unanswered, broken_off, Launching::new().restarted()] {
        assert!(!launch.state.has_no_server());
        assert_eq!(launch.first_step(Unknown), LaunchStep::FindServerByName);
        assert_eq!(launch.step_with_server(Unknown, Power::Changing), LaunchStep::RecordServer(launch.boxed_server()));
        assert!(matches!(launch.step(Unknown, ServerLookup::Missing), LaunchStep::CreateServer(_)));
        assert!(launch.state.has_no_server());
    }
}

#[test]
fn a_refused_create_is_known_to_have_left_no_server() {
    let invalid = |named_a_placement_group| CreateFailure::Invalid { named_a_placement_group };
    let mut state = LaunchState::without_server();
    for (failure, expected) in [
        (CreateFailure::LackOfCapacity, AfterCreateFailure::ChooseAgain),
        (CreateFailure::Temporary, AfterCreateFailure::RetryLater),
        (invalid(false), AfterCreateFailure::Fail),
        (invalid(true), AfterCreateFailure::RelistPlacementGroups),
        (invalid(true), AfterCreateFailure::Fail),
    ] {
        state.create_is_sent();
        assert_eq!(state.create_failed(failure), expected, "{failure:?}");
        assert!(state.has_no_server(), "{failure:?}");
    }
}

#[test]
fn a_server_that_is_not_the_claims_is_never_touched() {
    for (mut launch, reason) in
        [(Launching::new().restarted(), "NameTaken"), (Launching::new().created(), "ForeignServer")]
    {
        launch.server.labels.extend(Server::cluster_labels("another"));
        assert_abandons(launch.step_with_server(failed(Some(true)), Power::Off), reason);
    }
}

#[test]
fn an_adopted_claim_never_gets_a_new_server_and_never_loses_its_own() {
    let adopt = |mut launch: Launching| {
        launch.claim.metadata.annotations.as_mut().unwrap().extend(labels([(annotation::ADOPTED, "")]));
        launch.restarted()
    };
    assert_abandons(adopt(Launching::new()).step(Unknown, ServerLookup::Missing), "ServerGone");
    let step = adopt(Launching::new().created()).step_with_server(failed(Some(true)), Power::Running);
    assert_eq!(step, LaunchStep::MarkLaunched);
}

#[test]
fn a_claim_waits_for_its_class_and_is_abandoned_if_that_is_edited() {
    let mut launch = Launching::new();
    Arc::make_mut(&mut launch.world.snapshot.classes["default"]).metadata.generation = Some(2);
    assert!(matches!(launch.first_step(Unknown), LaunchStep::AwaitClass(_)));

    Arc::make_mut(&mut launch.world.snapshot.classes["default"]).spec.revision = "2".to_owned();
    assert_abandons(launch.first_step(Unknown), "NodeClassChanged");
}

#[test]
fn a_server_in_a_network_is_powered_on_once_it_is_attached_and_looked_at_only_if_that_fails() {
    let class = json!({"locations": ["fsn1"], "imageSelector": {"family": "ubuntu"}, "networkID": 7});
    let mut launch = Launching::of_class(class).created();
    let id = launch.server.id;
    assert_eq!(launch.first_step(Succeeded), LaunchStep::PowerOn(id));
    assert_eq!(launch.first_step(Succeeded), LaunchStep::ReadServer(id));
    launch.state.await_start(vec![2]);
    assert_eq!(launch.first_step(Succeeded), LaunchStep::MarkLaunched);
}

#[test]
fn a_server_for_a_subnet_is_attached_before_it_is_powered_on() {
    let class =
        json!({"locations": ["fsn1"], "imageSelector": {"family": "ubuntu"}, "networkID": 7, "subnet": "10.0.1.0/24"});
    let mut launch = Launching::of_class(class).created();
    launch.server.networks.clear();
    let id = launch.server.id;
    assert_eq!(launch.first_step(Succeeded), LaunchStep::ReadServer(id));
    let step = launch.step_with_server(Succeeded, Power::Off);
    let subnet = "10.0.1.0/24".to_owned();
    assert_eq!(step, LaunchStep::AttachToNetwork { server: launch.boxed_server(), network: 7, subnet });

    launch.state.await_actions(vec![2]);
    launch.server.networks.push((7, None));
    assert_eq!(launch.step_with_server(Succeeded, Power::Off), LaunchStep::PowerOn(id));
    launch.state.await_actions(vec![3]);
    assert_eq!(launch.step_with_server(Succeeded, Power::Changing), LaunchStep::AwaitServer);
    assert_eq!(launch.step_with_server(Succeeded, Power::Running), LaunchStep::MarkLaunched);
}

#[test]
fn a_server_that_fails_for_lack_of_capacity_is_gone_before_the_next_is_created() {
    let mut launch = Launching::new().created();
    assert_eq!(launch.step_with_server(failed(None), Power::Off), LaunchStep::DiagnoseFailure);
    assert_eq!(
        launch.step_with_server(failed(Some(true)), Power::Off),
        LaunchStep::DeleteServer(launch.boxed_server())
    );

    launch.state.await_actions(vec![2]);
    assert_eq!(launch.first_step(Running), LaunchStep::AwaitServer);
    assert_eq!(launch.step_with_server(failed(None), Power::Off), LaunchStep::DeleteServer(launch.boxed_server()));
    assert_eq!(launch.step_with_server(Succeeded, Power::Deleting), LaunchStep::AwaitServerDeletion);
    assert_eq!(launch.step(failed(None), ServerLookup::Missing), LaunchStep::ForgetServer);

    launch.claim.status = None;
    assert_eq!(launch.first_step(Unknown), LaunchStep::FindServerByName);
}

#[test]
fn any_other_failure_counts_against_the_pool_whether_or_not_the_server_is_left() {
    let mut launch = Launching::new().created();
    assert_eq!(launch.step_with_server(failed(Some(false)), Power::Off), fail("it broke"));
    assert_eq!(launch.step(failed(None), ServerLookup::Missing), LaunchStep::DiagnoseFailure);
    assert_eq!(launch.step(failed(Some(false)), ServerLookup::Missing), fail("it broke"));
    assert_eq!(launch.step(failed(Some(true)), ServerLookup::Missing), LaunchStep::ForgetServer);
}

#[test]
fn a_protected_server_is_not_discarded() {
    let mut launch = Launching::new().created();
    launch.server.protected = true;
    assert_eq!(launch.step_with_server(failed(None), Power::Off), fail("it broke"));
}

#[test]
fn after_a_restart_the_servers_actions_are_looked_up_unless_it_runs_and_is_overdue() {
    let mut launch = Launching::new().created().restarted();
    let id = launch.server.id;
    assert_eq!(launch.first_step(Unknown), LaunchStep::ReadServer(id));
    assert_eq!(launch.step_with_server(Unknown, Power::Running), LaunchStep::ListActions(id));

    launch.state.await_actions(vec![1]);
    launch.world.wait(launch.world.snapshot.policy.create_timeout);
    assert_eq!(launch.first_step(Running), LaunchStep::ReadServer(id));
    assert_eq!(launch.step_with_server(Running, Power::Off), LaunchStep::ListActions(id));
    assert_eq!(launch.step_with_server(Running, Power::Running), LaunchStep::MarkLaunched);
}
