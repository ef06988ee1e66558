//! A claim's own bootstrap token: issued before the launch, revoked at registration.
//!
//! The token's ID follows from the claim's UID, so the claim records nothing of it, and a restart finds it again.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use rand::RngExt;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::Failure;
use crate::{
    api::{Meta, NodeClaim, bootstrap::JoinMethod, labels, names::label, span},
    cluster::{Cluster, ClusterError},
    model::snapshot::Policy,
};

const NAMESPACE: &str = "kube-system";
const ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";

pub struct JoinToken {
    id: String,
    secret: SecretString,
}

impl JoinToken {
    /// Stands in where only the size and the shape of the user data matter.
    pub fn sample() -> Self {
        Self { id: "000000".to_owned(), secret: "0123456789abcdef".into() }
    }

    pub fn expose(&self) -> String {
        format!("{}.{}", self.id, self.secret.expose_secret())
    }
}

fn letter(number: usize) -> char {
    char::from(ALPHABET[number % ALPHABET.len()])
}

/// The groups that each distribution lets bootstrap a node. A custom join may be for any of them.
fn groups(method: JoinMethod<'_>) -> String {
    const GROUPS: [&str; 4] =
        ["kubeadm:default-node-token", "k3s:default-node-token", "rke2:default-node-token", "nodes"];
    let groups = match method {
        JoinMethod::Kubeadm(_) => &GROUPS[0..1],
        JoinMethod::K3s(_) => &GROUPS[1..2],
        // RKE2's supervisor is k3s's, and releases differ in which of the two names they bind.
        JoinMethod::Rke2(_) => &GROUPS[1..3],
        JoinMethod::Talos => &GROUPS[3..],
        JoinMethod::K0s(_) => &[],
        JoinMethod::Custom => &GROUPS,
    };
    groups.iter().map(|group| format!("system:bootstrappers:{group}")).collect::<Vec<_>>().join(",")
}

/// The place of one token among the cluster's Secrets.
struct TokenSecret<'a> {
    cluster: &'a Cluster,
    secrets: Api<Secret>,
    id: String,
}

impl<'a> TokenSecret<'a> {
    fn new(cluster: &'a Cluster, claim_uid: &str) -> Self {
        let id = Sha256::digest(claim_uid).iter().take(6).map(|byte| letter(usize::from(*byte))).collect();
        Self { cluster, secrets: Api::namespaced(cluster.client(), NAMESPACE), id }
    }

    fn name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }

    /// The API server's errors name the Secret, whose name holds the first part of the token.
    fn explain(&self, error: ClusterError) -> Failure {
        let hide = |message: String| message.replace(&self.id, "******");
        match error {
            ClusterError::Refused { code: 403, .. } => Failure::fault(
                "JoinTokensForbidden",
                format!(
                    "spec.bootstrap needs join tokens; grant zimmerer get, create and delete on Secrets in {NAMESPACE}"
                ),
            ),
            ClusterError::Refused { code, message } => ClusterError::Refused { code, message: hide(message) }.into(),
            ClusterError::Stale(message) => ClusterError::Stale(hide(message)).into(),
            ClusterError::NotFound(message) => ClusterError::NotFound(hide(message)).into(),
            ClusterError::NoAnswer(message) => ClusterError::NoAnswer(hide(message)).into(),
            error @ ClusterError::NotLeading(_) => error.into(),
        }
    }

    async fn read(&self) -> Result<Option<Secret>, Failure> {
        self.cluster.call(self.secrets.get_opt(&self.name())).await.map_err(|error| self.explain(error))
    }

    async fn create(&self, secret: &Secret) -> Result<(), Failure> {
        let write = format!("create Secret {}", self.name());
        let created = self.cluster.write_guarded(&write, self.secrets.create(&PostParams::default(), secret)).await;
        created.map(drop).map_err(|error| self.explain(error))
    }

    async fn delete(&self, secret: &Secret) -> Result<(), Failure> {
        let this_one =
            DeleteParams::default().preconditions(Preconditions { uid: secret.uid(), resource_version: None });
        let write = format!("delete Secret {}", self.name());
        match self.cluster.write_guarded(&write, self.secrets.delete(&self.name(), &this_one)).await {
            Ok(_) | Err(ClusterError::NotFound(_)) => Ok(()),
            Err(error) => Err(self.explain(error)),
        }
    }
}

fn belongs_to(secret: &Secret, claim: &NodeClaim) -> bool {
    if is_stored(claim) {
        secret.owner_references().iter().any(|owner| Some(&owner.uid) == claim.metadata.uid.as_ref())
    } else {
        secret.label(label::TOKEN_CLAIM) == Some(claim.name())
    }
}

/// The claim of `check --launch` exists in memory only. Kubernetes would delete a token that it owns at once.
fn is_stored(claim: &NodeClaim) -> bool {
    claim.metadata.resource_version.is_some()
}

fn field<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    std::str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

/// Fails if tokens are out of our reach, and writes nothing.
pub async fn check_access(cluster: &Cluster) -> Result<(), Failure> {
    TokenSecret::new(cluster, "").read().await.map(drop)
}

/// The claim's token, good for as long as a server that is launched now may take to register.
pub async fn issue(
    cluster: &Cluster,
    claim: &NodeClaim,
    method: JoinMethod<'_>,
    policy: &Policy,
) -> Result<JoinToken, Failure> {
    let stored = TokenSecret::new(cluster, &claim.uid().unwrap_or_default());
    let needed: Duration = policy.create_timeout.saturating_add(policy.registration_timeout);
    let needed_until = span::after(Timestamp::now(), needed);
    let mut secret: String = (0..16).map(|_| letter(rand::rng().random_range(0..ALPHABET.len()))).collect();
    if let Some(existing) = stored.read().await? {
        if !belongs_to(&existing, claim) {
            return Err(Failure::fault("JoinTokenTaken", "another token has this claim's token ID; delete the claim"));
        }
        // An earlier launch with this token may still succeed, so the value stays even when the expiry must change.
        secret = field(&existing, "token-secret").map_or(secret, str::to_owned);
        if field(&existing, "expiration").and_then(|at| at.parse::<Timestamp>().ok()) >= Some(needed_until) {
            return Ok(JoinToken { id: stored.id, secret: secret.into() });
        }
        stored.delete(&existing).await?;
    }
    let signs = matches!(method, JoinMethod::Kubeadm(_) | JoinMethod::Custom);
    let data = [
        ("token-id", stored.id.clone()),
        ("token-secret", secret.clone()),
        ("expiration", format!("{:.0}", span::after(needed_until, policy.launch_timeout))),
        ("description", format!("Joins the server of NodeClaim {}", claim.name())),
        ("usage-bootstrap-authentication", true.to_string()),
        ("usage-bootstrap-signing", signs.to_string()),
        ("auth-extra-groups", groups(method)),
    ];
    let data = data.into_iter().filter(|(_, value)| !value.is_empty());
    stored
        .create(&Secret {
            metadata: ObjectMeta {
                name: Some(stored.name()),
                labels: Some(labels([(label::TOKEN_CLAIM, claim.name())])),
                // Kubernetes then deletes the token of a claim that never registers.
                owner_references: claim.owner_ref(&()).filter(|_| is_stored(claim)).map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".to_owned()),
            data: Some(data.map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes()))).collect()),
            ..Secret::default()
        })
        .await?;
    Ok(JoinToken { id: stored.id, secret: secret.into() })
}

pub async fn revoke(cluster: &Cluster, claim: &NodeClaim) -> Result<(), Failure> {
    let stored = TokenSecret::new(cluster, &claim.uid().unwrap_or_default());
    match stored.read().await?.filter(|secret| belongs_to(secret, claim)) {
        Some(secret) => stored.delete(&secret).await,
        None => Ok(()),
    }
}
