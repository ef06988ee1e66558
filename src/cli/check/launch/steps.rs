//! The steps of `check --launch`. What they print is meant for bug reports, so it never quotes user data.

use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{POLL_INTERVAL, StepListener, remove_server};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, Taint,
        names::{CLASS_GROUP, CLASS_KIND, SYSTEM_NAMESPACE, label, taint},
        node_claim::{ClaimSpec, ClassRef, NodeSpec},
        span::{self, Span},
        taint::Effect,
    },
    bootstrap::{self, Failure},
    cli::check::CheckStatus,
    cluster::{Cluster, ClusterError},
    hetzner::{Actions, Hetzner, HetznerError, NewServer, Remedy},
    model::{Snapshot, cloud::Server, fleet::Fleet, node::NodeEdit},
    plan::{
        capacity::offering::{self, Offering},
        provisioning::planned_claim,
    },
};

/// How many offerings are tried while Hetzner says that they are sold out.
const MOST_OFFERINGS: usize = 6;

pub struct TrialLaunch<'a> {
    cluster: &'a Cluster,
    hetzner: &'a Hetzner,
    snapshot: &'a Snapshot,
    class: &'a HCloudNodeClass,
    /// It is never stored, and only gives the user data its name.
    claim: NodeClaim,
    progress: StepListener<'a>,
    step: &'static str,
    /// Hetzner has not clearly refused the last order.
    may_have_server: bool,
}

/// What a step waits for: its result, or else the likely cause if it never comes.
type StepOutlook = Result<String, String>;

impl<'a> TrialLaunch<'a> {
    pub fn new(
        cluster: &'a Cluster,
        hetzner: &'a Hetzner,
        snapshot: &'a Snapshot,
        class: &'a HCloudNodeClass,
        progress: StepListener<'a>,
    ) -> Self {
        let name = format!("zimmerer-check-{}", planned_claim::suffix(rand::random()));
        let node = NodeSpec {
            node_class_ref: ClassRef { group: CLASS_GROUP.into(), kind: CLASS_KIND.into(), name: class.name().into() },
            requirements: Vec::new(),
            taints: vec![Taint::new(taint::LAUNCH_CHECK, Effect::NoSchedule)],
            startup_taints: Vec::new(),
            expire_after: Span("Never".to_owned()),
            termination_grace_period: None,
        };
        let mut claim = NodeClaim::new(&name, ClaimSpec { node, resources: Default::default() });
        claim.metadata.uid = Some(name);
        Self { cluster, hetzner, snapshot, class, claim, progress, step: "order", may_have_server: false }
    }

    /// Reports how the step ends, and returns its value if it succeeded.
    fn report<T>(&mut self, began: Instant, result: anyhow::Result<(T, String)>) -> Option<T> {
        let seconds = began.elapsed().as_secs();
        let (value, status, message) = match result {
            Ok((value, message)) => (Some(value), CheckStatus::Ok, message),
            Err(error) => (None, CheckStatus::Failed, format!("{error:#}")),
        };
        (self.progress)(self.step, (status, format!("{message} ({seconds} s)")));
        value
    }

    pub fn note_interruption(&mut self) {
        (self.progress)(self.step, (CheckStatus::Failed, "interrupted; wait for the server to be deleted".to_owned()));
    }

    /// The cheapest first, of those that a pool of the class allows.
    fn offerings(&self, fleet: &Fleet<'a>) -> Vec<Offering<'a>> {
        let pools: Vec<_> =
            self.snapshot.pools.values().filter(|pool| pool.class_name() == self.class.name()).collect();
        let mut offerings = offering::of_class(fleet, self.class);
        offerings.retain(|it| {
            pools.is_empty() || pools.iter().any(|pool| it.meets_all(&pool.spec.template.spec.requirements))
        });
        offerings.sort_by_key(|it| it.is_scarce);
        offerings.truncate(MOST_OFFERINGS);
        offerings
    }

    pub async fn order(&mut self) -> Option<(Server, Vec<i64>)> {
        let began = Instant::now();
        let ordered = self.try_order().await;
        self.report(began, ordered)
    }

    async fn try_order(&mut self) -> anyhow::Result<((Server, Vec<i64>), String)> {
        let Self { snapshot, class, .. } = *self;
        let user_data = Failure::split(bootstrap::user_data(self.cluster, snapshot, class, &self.claim).await)?;
        let user_data = user_data.map_err(|cause| anyhow!(cause.message))?;
        let mut labels = class.spec.labels.clone();
        // A cluster-autoscaler that still runs would take the server for its own.
        labels.remove(label::NODE_GROUP);
        labels.insert(label::LAUNCH_CHECK.to_owned(), snapshot.cluster_id().unwrap_or_default().to_owned());
        let mut refusal = anyhow!("no server type meets the requirements of the class's pools; widen them");
        for Offering { server_type, location, price, .. } in self.offerings(&Fleet::new(snapshot)) {
            let image = class.image_for(&server_type.architecture).map_or(0, |image| image.image_id);
            let announcement = format!(
                "zimmerer {} orders one {} in {location} from class {} and image {image}; that costs {price} {} net, \
                 for the one hour that Hetzner bills",
                env!("CARGO_PKG_VERSION"),
                server_type.name,
                class.name(),
                snapshot.catalogue.currency
            );
            (self.progress)("launch", (CheckStatus::Ok, announcement));
            let request = NewServer {
                name: self.claim.name(),
                server_type: &server_type.name,
                location,
                image,
                labels: labels.clone(),
                class: &class.spec,
                user_data: &user_data,
                placement_group: None,
            };
            let created = self.hetzner.create_server(&request).await;
            self.may_have_server = created.as_ref().err().is_none_or(|error| error.remedy() == Remedy::LookUp);
            match created {
                Ok((server, actions)) => {
                    let message = format!("Hetzner has accepted server {}", server.name);
                    return Ok(((server, actions), message));
                }
                Err(error) if matches!(error.remedy(), Remedy::OtherOffering | Remedy::OtherLocation) => {
                    (self.progress)("order", (CheckStatus::Warning, format!("that is not to be had: {error}")));
                    refusal = anyhow!("the cheapest server types are sold out; add locations, or try again later");
                }
                Err(error) => bail!("{error}; {}", likely_cause(&error)),
            }
        }
        Err(refusal)
    }

    /// Stops at the first step that fails.
    pub async fn follow(&mut self, server: &Server, actions: &[i64], pod_image: &str) -> Option<()> {
        let policy = &self.snapshot.policy;
        let (cluster, name) = (self.cluster, &*server.name);

        self.step = "boot";
        let began = Instant::now();
        let started = timeout(policy.create_timeout, self.start(server, actions)).await;
        let started = started.context("Hetzner has not started the server in time; see its status page").flatten();
        self.report(began, started.map(|()| ((), "the server is running".to_owned())))?;

        let address = server.ipv4.as_deref().unwrap_or("its private address");
        let no_join = format!(
            "no Node {name} has registered; the likely causes are the user data, a firewall or a missing network between \
             the server and the API server, or a download that failed. To see which, run this again, and meanwhile read \
             /var/log/cloud-init-output.log on the server, which was at {address}"
        );
        self.wait("join", policy.registration_timeout, async || {
            Ok(joined(cluster, name).await?.ok_or(no_join.clone()))
        })
        .await?;
        self.wait("ready", policy.initialization_timeout, async || readiness(cluster, server).await).await?;
        self.wait("pod", policy.pod_ready_timeout, async || running_pod(cluster, name, pod_image).await).await
    }

    async fn start(&self, server: &Server, actions: &[i64]) -> anyhow::Result<()> {
        let (hetzner, spec) = (self.hetzner, &self.class.spec);
        let started = async {
            Actions::wait(hetzner, actions, POLL_INTERVAL).await?;
            let Some(network) = spec.network_id else { return Ok(()) };
            if let Some(subnet) = &spec.subnet {
                Actions::wait(hetzner, &hetzner.attach_to_network(server.id, network, subnet).await?, POLL_INTERVAL)
                    .await?;
            }
            Actions::wait(hetzner, &hetzner.power_on(server.id).await?, POLL_INTERVAL).await
        };
        started.await.map_err(|error| anyhow!("{error}; {}", likely_cause(&error)))
    }

    async fn wait(
        &mut self,
        step: &'static str,
        limit: Duration,
        mut look: impl AsyncFnMut() -> Result<StepOutlook, ClusterError>,
    ) -> Option<()> {
        self.step = step;
        let began = Instant::now();
        let result = loop {
            let cause = match look().await {
                Ok(Ok(message)) => break Ok(((), message)),
                Ok(Err(cause)) => cause,
                Err(error @ ClusterError::Refused { code: 400..=422, .. }) => break Err(error.into()),
                Err(error) => error.to_string(),
            };
            if began.elapsed() >= limit {
                break Err(anyhow!("after {}, {cause}", span::show(limit)));
            }
            sleep(POLL_INTERVAL).await;
        };
        self.report(began, result)
    }

    pub async fn remove(&mut self) {
        self.step = "removal";
        let began = Instant::now();
        let name = self.claim.name().to_owned();
        let pods = Api::<core::Pod>::namespaced(self.cluster.client(), SYSTEM_NAMESPACE);
        // The token expires by itself, and Kubernetes removes the pod of a Node that is gone.
        _ = bootstrap::revoke(self.cluster, &self.claim).await;
        _ = self.cluster.write(pods.delete(&name, &DeleteParams::default().grace_period(0))).await;
        if !self.may_have_server {
            return;
        }
        let removed = async {
            let found = self.hetzner.server_named(&name).await?;
            let Some(server) = found.filter(|server| server.labels.contains_key(label::LAUNCH_CHECK)) else {
                return Ok(((), format!("Hetzner has no server {name}; if one appears later, `zimmerer check` tells")));
            };
            remove_server(self.cluster, self.hetzner, &server).await?;
            anyhow::Ok(((), format!("server {name} is deleted")))
        };
        let removed =
            removed.await.with_context(|| format!("it may still be billed, so run: hcloud server delete {name}"));
        self.report(began, removed);
    }
}

fn likely_cause(error: &HetznerError) -> String {
    match (error, error.remedy()) {
        (_, Remedy::RaiseQuota(quota)) => format!("ask Hetzner to raise the project's {quota}"),
        (HetznerError::Refused { status: Some(401 | 403), .. }, _) => "the token must have write access".to_owned(),
        (HetznerError::Refused { status: Some(_), .. }, Remedy::FixConfiguration) => {
            "the class has something that Hetzner does not take".to_owned()
        }
        _ => "the fault is likely Hetzner's, so try again".to_owned(),
    }
}

/// Also swaps the taint that only a controller would remove for one that lets the network plugin run.
async fn joined(cluster: &Cluster, name: &str) -> Result<Option<String>, ClusterError> {
    let Some(node) = cluster.read::<core::Node>(name).await? else { return Ok(None) };
    let mut edit = NodeEdit::default();
    edit.taint(&node, &Taint::new(taint::LAUNCH_CHECK, Effect::NoSchedule));
    edit.untaint(&node, taint::UNREGISTERED);
    cluster.edit_node(&node, edit).await?;
    Ok(Some(format!("its Node has registered, with the kubelet {}", node.kubelet_version)))
}

async fn readiness(cluster: &Cluster, server: &Server) -> Result<StepOutlook, ClusterError> {
    let node = cluster.read::<core::Node>(&server.name).await?;
    let problem = match node {
        None => "its Node was deleted, as the cloud controller manager does if its token is of another project",
        Some(node) if node.has_taint(taint::CLOUD_UNINITIALIZED) => {
            "the cloud controller manager has not initialized the Node; read its log, and check its HCLOUD_NETWORK"
        }
        Some(node) if node.server_id != Some(server.id) => {
            "the Node lacks its server's provider ID; its kubelet must run with --cloud-provider=external"
        }
        Some(node) if !node.ready => {
            "the Node is not Ready; most likely its network plugin has not started, or does not tolerate every taint"
        }
        Some(_) => return Ok(Ok("its Node is initialized and Ready".to_owned())),
    };
    Ok(Err(problem.to_owned()))
}

/// Creates the pod at the first look.
async fn running_pod(cluster: &Cluster, node: &str, image: &str) -> Result<StepOutlook, ClusterError> {
    let pods = Api::<core::Pod>::namespaced(cluster.client(), SYSTEM_NAMESPACE);
    let Some(pod) = cluster.call(pods.get_opt(node)).await? else {
        // It meets the restricted Pod Security Standard.
        let security = json!({
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        let spec = json!({
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": false,
            "containers": [{"name": "check", "image": image, "securityContext": security}],
        });
        let pod = serde_json::from_value(json!({"metadata": {"name": node}, "spec": spec}));
        cluster.write(pods.create(&PostParams::default(), &pod.map_err(kube::Error::SerdeError)?)).await?;
        return Ok(Err("the pod has not started".to_owned()));
    };
    let status = pod.status.unwrap_or_default();
    if status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True") {
        return Ok(Ok(format!("a pod of {image} is running on it")));
    }
    let mut containers = status.container_statuses.into_iter().flatten();
    let reason =
        containers.find_map(|it| it.state?.waiting?.reason).or(status.reason).or(status.phase).unwrap_or_default();
    let cause = if reason.contains("Image") {
        "the server cannot reach the registry; without a public IPv4 address it needs a NAT, or try --pod-image"
    } else {
        "most likely the network plugin gives it no address"
    };
    Ok(Err(format!("the pod is not Ready ({reason}); {cause}")))
}
