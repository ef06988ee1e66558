//! Every setting: a flag, and the same name in upper snake case as an environment variable.

use std::{ffi::OsString, net::IpAddr, num::NonZeroU32, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser};
use reqwest::Url;
use secrecy::SecretString;

use crate::{
    api::{Price, scheduler_config::SchedulerConfig, span},
    model::snapshot::Policy,
};

/// `-h` leaves out the options under this heading.
pub const CONNECTION_HEADING: &str = "Connection";
pub const LEADER_ELECTION_HEADING: &str = "Leader election";

fn positive(text: &str) -> Result<Duration, String> {
    let duration = span::parse(text)?;
    if duration.is_zero() { Err("it must be more than zero".to_owned()) } else { Ok(duration) }
}

fn money(text: &str) -> Result<Price, &'static str> {
    Price::parse(text).ok_or("write it like 300 or 299.50, without a currency or separators")
}

/// Empty stands for unset, which is what a template leaves behind.
pub fn join_url(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        return Ok(String::new());
    }
    let url = crate::api::bootstrap::parse_url(text).ok_or("write it like https://10.0.0.2:6443")?;
    Ok(url.into())
}

/// What every command needs to see the cluster as the controller does.
#[derive(Args, Clone)]
#[command(next_help_heading = CONNECTION_HEADING)]
pub struct Access {
    /// A Hetzner Cloud API token. A read-only one is enough, except for `run`, `check` and whatever takes `--confirm`
    #[arg(long, env, hide_env_values = true)]
    pub hcloud_token: Option<SecretString>,
    /// A file with the token, read again when it changes; takes precedence
    #[arg(long, env)]
    pub hcloud_token_file: Option<PathBuf>,
    /// The name that labels this cluster's servers; unique within the Hetzner project
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub cluster_name: String,
    /// The Hetzner Cloud API [default: https://api.hetzner.cloud/v1]
    #[arg(long, env)]
    pub hcloud_endpoint: Option<Url>,
    /// The deadline of each request to Hetzner
    #[arg(long, env, default_value = "30s", value_parser = positive)]
    pub hcloud_api_timeout: Duration,
    /// How many of the project's 3,600 hourly requests are left to its other clients
    #[arg(long, env, default_value_t = 600)]
    pub hcloud_reserve: u32,
    /// Kubeconfig files; without one, the default file or the pod's service account is used
    #[arg(long, env)]
    pub kubeconfig: Option<OsString>,
    /// The kubeconfig context to use
    #[arg(long)]
    pub context: Option<String>,
    /// The namespace of pods and workloads that name none; by default the kubeconfig's
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The deadline of each request to Kubernetes
    #[arg(long, env, default_value = "30s", value_parser = positive)]
    pub kube_api_timeout: Duration,
    /// Writes to Kubernetes per second
    #[arg(long, env, default_value = "200")]
    pub kube_client_qps: NonZeroU32,
    /// Writes to Kubernetes in a burst
    #[arg(long, env, default_value = "300")]
    pub kube_client_burst: NonZeroU32,
    #[command(flatten)]
    pub policy: Planning,
}

impl Access {
    pub fn has_token(&self) -> bool {
        self.hcloud_token.is_some() || self.hcloud_token_file.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum PreferencePolicy {
    Respect,
    Ignore,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum MinValuesPolicy {
    Strict,
    BestEffort,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Planning")]
pub struct Planning {
    /// Where new servers reach the API server; by default, the address that the cluster publishes
    #[arg(long, env, value_parser = join_url, help_heading = CONNECTION_HEADING)]
    pub api_server_url: Option<String>,
    /// The most that all of zimmerer's servers may cost a month, net, in the account's currency
    #[arg(long, env, value_parser = money, hide_short_help = true)]
    pub max_monthly_cost: Option<Price>,
    /// The most nodes that the cluster may have, those that zimmerer does not manage included
    #[arg(long, env, hide_short_help = true)]
    pub max_nodes_total: Option<u32>,
    /// Pods with a lower priority get no server and keep none
    #[arg(long, env, allow_negative_numbers = true, hide_short_help = true)]
    pub expendable_pods_priority_cutoff: Option<i32>,
    /// After a restore into a new cluster, the ID that its servers still carry; they are relabelled
    #[arg(long, env, hide_short_help = true)]
    previous_cluster_id: Option<String>,
    /// Whether nodes are planned so that pods' preferences are met
    #[arg(long, env, value_enum, default_value = "Respect", hide_short_help = true)]
    preference_policy: PreferencePolicy,
    /// Whether a pod stays pending when a pool's minValues cannot be met
    #[arg(long, env, value_enum, default_value = "Strict", hide_short_help = true)]
    min_values_policy: MinValuesPolicy,
    /// kube-scheduler's default topology spread, as YAML or JSON with podTopologySpread.defaultConstraints
    #[arg(long, env, value_parser = SchedulerConfig::parse, hide_short_help = true)]
    pub scheduler_config: Option<SchedulerConfig>,
    /// How long before a CapacityBuffer's schedule begins its servers are launched
    #[arg(long, env, default_value = "5m", value_parser = span::parse, hide_short_help = true)]
    buffer_lead_time: Duration,
    /// How long a node is kept for a pending pod that seems to fit on it, and that kube-scheduler does not put there
    // kube-scheduler tries every pod again within five and a half minutes, even if it has missed the reason to.
    #[arg(long, env, default_value = "6m", value_parser = positive, hide_short_help = true)]
    pending_pod_timeout: Duration,
    /// How long a new node is kept for the pods that it was launched for
    #[arg(long, env, default_value = "20s", value_parser = span::parse, hide_short_help = true)]
    nomination_window: Duration,
    /// How long a new node may stay tainted so that its pods can be nominated to it; 0s turns this off
    #[arg(long, env, default_value = "1m", value_parser = span::parse, hide_short_help = true)]
    steering_window: Duration,
    /// How long a node must stay removable, beyond consolidateAfter, before it is removed
    #[arg(long, env, default_value = "15s", value_parser = span::parse, hide_short_help = true)]
    consolidation_validation_period: Duration,
    /// The first wait after a consolidation that was cancelled or saved nothing; it grows with each
    #[arg(long, env, default_value = "1m", value_parser = span::parse, hide_short_help = true)]
    consolidation_backoff: Duration,
    /// How long before the end of its paid hour a node that waits for that may be removed
    #[arg(long, env, default_value = "5m", value_parser = positive, hide_short_help = true)]
    paid_hour_margin: Duration,
    /// How long a NodeClaim may wait for Hetzner to accept the request for its server
    #[arg(long, env, default_value = "5m", value_parser = positive, hide_short_help = true)]
    launch_timeout: Duration,
    /// The first wait of a pool whose launches keep failing, or whose replacements are refused; it doubles with each, up to a cap
    #[arg(long, env, default_value = "1m", value_parser = span::parse, hide_short_help = true)]
    launch_backoff: Duration,
    /// How long Hetzner may take to create and start a server
    #[arg(long, env, default_value = "20m", value_parser = positive, hide_short_help = true)]
    create_timeout: Duration,
    /// How long a running server may take to register its Node
    #[arg(long, env, default_value = "15m", value_parser = positive, hide_short_help = true)]
    registration_timeout: Duration,
    /// How long a registered Node may take to become ready for pods
    #[arg(long, env, default_value = "15m", value_parser = positive, hide_short_help = true)]
    initialization_timeout: Duration,
    /// How long a server is kept after its Node was removed by force
    #[arg(long, env, default_value = "1m", value_parser = positive, hide_short_help = true)]
    rejoin_timeout: Duration,
    /// The shortest drain, which catches pods that were bound just as it began
    #[arg(long, env, default_value = "5s", value_parser = span::parse, hide_short_help = true)]
    min_drain_duration: Duration,
    /// How long a drained node's volumes may take to detach
    #[arg(long, env, default_value = "10m", value_parser = span::parse, hide_short_help = true)]
    volume_detach_timeout: Duration,
    /// How long a server of this cluster may have neither NodeClaim nor Node before it is deleted
    #[arg(long, env, default_value = "10m", value_parser = span::parse, hide_short_help = true)]
    orphan_grace_period: Duration,
    /// How long a pod that was moved off a node may take to become Ready before the rollout halts
    #[arg(long, env, default_value = "10m", value_parser = positive, hide_short_help = true)]
    pod_ready_timeout: Duration,
    /// How long a node that someone has cordoned, as for a reboot, is kept although it is empty or not Ready
    #[arg(long, env, default_value = "15m", value_parser = span::parse, hide_short_help = true)]
    cordon_grace_period: Duration,
    /// How long the nodes of a deleted pool wait for another pool to take them over before the first is removed
    #[arg(long, env, default_value = "30s", value_parser = span::parse, hide_short_help = true)]
    deleted_pool_grace_period: Duration,
}

impl Planning {
    pub fn policy(&self, cluster_name: &str) -> Policy {
        Policy {
            cluster_name: cluster_name.to_owned(),
            max_monthly_cost: self.max_monthly_cost,
            max_nodes_total: self.max_nodes_total,
            expendable_pods_priority_cutoff: self.expendable_pods_priority_cutoff,
            previous_cluster_id: self.previous_cluster_id.as_ref().map(|id| id.trim().to_owned()),
            api_server_url: self.api_server_url.clone().filter(|url| !url.is_empty()),
            ignores_preferences: self.preference_policy == PreferencePolicy::Ignore,
            relaxes_min_values: self.min_values_policy == MinValuesPolicy::BestEffort,
            scheduler_config: self.scheduler_config.clone().unwrap_or_default(),
            buffer_lead_time: self.buffer_lead_time,
            pending_pod_timeout: self.pending_pod_timeout,
            nomination_window: self.nomination_window,
            steering_window: self.steering_window,
            validation_period: self.consolidation_validation_period,
            consolidation_backoff: self.consolidation_backoff,
            paid_hour_margin: self.paid_hour_margin,
            launch_timeout: self.launch_timeout,
            launch_backoff: self.launch_backoff,
            create_timeout: self.create_timeout,
            registration_timeout: self.registration_timeout,
            initialization_timeout: self.initialization_timeout,
            rejoin_timeout: self.rejoin_timeout,
            min_drain: self.min_drain_duration,
            volume_detach_timeout: self.volume_detach_timeout,
            orphan_grace_period: self.orphan_grace_period,
            pod_ready_timeout: self.pod_ready_timeout,
            cordon_grace_period: self.cordon_grace_period,
            deleted_pool_grace_period: self.deleted_pool_grace_period,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

#[derive(Args, Clone)]
#[command(next_help_heading = LEADER_ELECTION_HEADING)]
pub struct Leadership {
    /// Act without holding the Lease; safe only with a single replica
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub disable_leader_election: bool,
    /// The namespace of the Lease; by default the pod's or the kubeconfig's
    #[arg(long, env)]
    pub leader_election_namespace: Option<String>,
    /// The name of the Lease
    #[arg(long, env, default_value = "karpenter-leader-election")]
    pub leader_election_name: String,
    /// How long a standby waits for a silent leader, which itself stops after two thirds of this
    #[arg(long, env, default_value = "15s", value_parser = positive)]
    pub leader_election_lease_duration: Duration,
}

impl Leadership {
    pub fn namespace(&self) -> Option<&str> {
        self.leader_election_namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }
}

#[derive(Args, Clone)]
pub struct Settings {
    /// Log what would be done, and write nothing to Kubernetes or Hetzner
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
    /// Approve a kubelet's serving certificate if the name and addresses are those of its own server
    #[arg(long, env, action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub approve_kubelet_certificates: bool,
    #[command(flatten)]
    pub access: Access,

    /// A batch of pending pods closes when none has arrived for this long
    #[arg(long, env, default_value = "1s", value_parser = positive, help_heading = "Pace")]
    pub batch_idle_duration: Duration,
    /// A batch closes after this long at the latest; pods left pending are planned for again this often
    #[arg(long, env, default_value = "10s", value_parser = positive, help_heading = "Pace")]
    pub batch_max_duration: Duration,
    /// How often nodes are considered for disruption when nothing changes
    #[arg(long, env, default_value = "5s", value_parser = positive, help_heading = "Pace")]
    pub disruption_interval: Duration,
    /// How often Hetzner's running actions are polled; slow ones are polled less often
    #[arg(long, env, default_value = "2s", value_parser = positive, help_heading = "Pace")]
    pub action_poll_interval: Duration,
    /// How often this cluster's servers are listed, for drift and garbage collection
    #[arg(long, env, default_value = "2m", value_parser = positive, help_heading = "Pace")]
    pub inventory_interval: Duration,
    /// How often server types and prices are read
    #[arg(long, env, default_value = "30m", value_parser = positive, help_heading = "Pace")]
    pub catalogue_interval: Duration,
    /// How often a class is checked against the project
    #[arg(long, env, default_value = "15m", value_parser = positive, help_heading = "Pace")]
    pub class_check_interval: Duration,
    /// How often a class's failed checks are repeated
    #[arg(long, env, default_value = "30s", value_parser = positive, help_heading = "Pace")]
    pub class_retry_interval: Duration,
    /// How long a sold-out offering or a reached quota is not tried again
    #[arg(long, env, default_value = "3m", value_parser = positive, help_heading = "Pace")]
    pub shortage_duration: Duration,
    /// How long a burst of launches waits for the first to show whether a server type is in stock
    #[arg(long, env, default_value = "3s", value_parser = span::parse, hide_short_help = true, help_heading = "Pace")]
    pub stock_probe_timeout: Duration,
    /// How long one round of decisions may take before the process counts as hung, and exits
    #[arg(long, env, default_value = "10m", value_parser = positive, help_heading = "Pace")]
    pub stall_timeout: Duration,

    #[command(flatten)]
    pub leadership: Leadership,

    /// The address that the probes and the metrics listen on; by default all of them
    #[arg(long, env, help_heading = "Observability")]
    pub bind_address: Option<IpAddr>,
    /// The port of /metrics
    #[arg(long, env, default_value_t = 8080, help_heading = "Observability")]
    pub metrics_port: u16,
    /// The port of /healthz and /readyz
    #[arg(long, env, default_value_t = 8081, help_heading = "Observability")]
    pub health_probe_port: u16,
    /// error, warn, info or debug
    #[arg(long, env, default_value = "info", help_heading = "Observability")]
    pub log_level: tracing::Level,
    /// How log lines are written
    #[arg(long, env, value_enum, default_value = "json", help_heading = "Observability")]
    pub log_format: LogFormat,
}
