//! Turns a planned node into the NodeClaim that asks for it.

use std::{
    collections::{BTreeSet, HashMap},
    ptr,
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;

use super::purchase;
use crate::{
    api::{
        Labels, Meta, NodeClaim, NodePool, Operator, Price, Requirement, hash,
        history_records::{MOST_LISTED, Purchase},
        labels,
        names::{TERMINATION_FINALIZER, annotation, label},
        node_claim::{ClaimResources, ClaimSpec, NodeSpec},
        records::DisruptionRecord,
    },
    model::{Amounts, Snapshot, amounts::NamedAmounts, pod::PodRef},
    plan::{
        capacity::{
            extended,
            offering::{self, Offering},
        },
        scheduling::{NewNode, format_reservations},
    },
};

/// With a dash and a suffix of five characters, a claim's name stays a valid hostname.
const LONGEST_PREFIX: usize = 57;
const MOST_REQUIREMENTS: usize = 100;

#[derive(Clone, Debug)]
pub struct PlannedNodeClaim {
    /// All that does not depend on the pods. Alike claims share it until each is created.
    common: Arc<NodeClaim>,
    requests: Amounts,
    extended_requests: NamedAmounts,
    reservations: String,
    purchase: Purchase,
    pub pods: Vec<PodRef>,
}

impl PlannedNodeClaim {
    pub fn new(snapshot: &Snapshot, node: &NewNode) -> Self {
        Self::completed(snapshot, Arc::new(claim_without_pods(snapshot, node)), node)
    }

    /// A large plan has many nodes of few kinds, so what does not depend on their pods is worked out once for each kind.
    pub fn all(snapshot: &Snapshot, nodes: &[NewNode]) -> Vec<Self> {
        let mut by_option: HashMap<_, Vec<(&NewNode, Arc<NodeClaim>)>> = HashMap::new();
        let planned = |node| {
            let node: &NewNode = node;
            let known = by_option.entry(ptr::from_ref(node.option)).or_default();
            let is_alike = |other: &NewNode| {
                other
                    .alternatives
                    .iter()
                    .map(|it| ptr::from_ref(*it))
                    .eq(node.alternatives.iter().map(|it| ptr::from_ref(*it)))
                    && other.relaxed_min_values == node.relaxed_min_values
            };
            let position = known.iter().position(|(other, _)| is_alike(other)).unwrap_or_else(|| {
                known.push((node, Arc::new(claim_without_pods(snapshot, node))));
                known.len() - 1
            });
            Self::completed(snapshot, known[position].1.clone(), node)
        };
        nodes.iter().map(planned).collect()
    }

    fn completed(snapshot: &Snapshot, common: Arc<NodeClaim>, node: &NewNode) -> Self {
        Self {
            common,
            requests: node.requests,
            extended_requests: node.extended_requests(),
            reservations: format_reservations(&node.pods),
            purchase: purchase::of(snapshot, node),
            pods: node.pods.iter().filter(|pod| !pod.is_virtual()).map(|pod| pod.reference()).collect(),
        }
    }

    pub fn label(&self, key: &str) -> &str {
        self.common.label(key).unwrap_or_default()
    }

    pub fn price(&self) -> Option<Price> {
        self.common.annotation(annotation::HOURLY_PRICE).and_then(Price::parse)
    }

    pub fn annotated(mut self, annotations: &Labels) -> Self {
        Arc::make_mut(&mut self.common).metadata.annotations.get_or_insert_default().extend(annotations.clone());
        self
    }

    /// Notes that it is launched for a disruption.
    pub fn replacing(mut self, record: &DisruptionRecord) -> Self {
        self.purchase.reason = record.reason.to_string();
        self.purchase.replaces = record.leaving.iter().take(MOST_LISTED).cloned().collect();
        self
    }

    pub fn into_claim(self, suffix: &str) -> NodeClaim {
        let name = self.name(suffix);
        let mut claim = Arc::unwrap_or_clone(self.common);
        claim.metadata.name = Some(name);
        let annotations = claim.metadata.annotations.get_or_insert_default();
        annotations.insert(annotation::PLANNED_FOR.to_owned(), self.reservations);
        annotations.insert(annotation::PURCHASE.to_owned(), serde_json::json!(self.purchase).to_string());
        let requests = &mut claim.spec.resources.requests;
        *requests = self.requests.to_quantities();
        for (name, amount) in self.extended_requests {
            requests.insert(name.clone(), extended::quantity(&name, amount));
        }
        claim
    }

    pub fn name(&self, suffix: &str) -> String {
        let prefix = self.label(label::POOL).chars().take(LONGEST_PREFIX).map(|c| if c == '.' { '-' } else { c });
        format!("{}-{suffix}", prefix.collect::<String>())
    }
}

fn claim_without_pods(snapshot: &Snapshot, node: &NewNode) -> NodeClaim {
    let pool = node.option.pool;
    let offering = &node.option.offering;
    let template = &pool.spec.template;
    let spec = NodeSpec { requirements: requirements(node), ..template.spec.clone() };
    let mut claim = NodeClaim::new("", ClaimSpec { node: spec, resources: ClaimResources::default() });

    let mut all_labels = node.option.chosen_labels.clone();
    all_labels.extend(offering.labels.clone());
    all_labels.extend(labels([(label::POOL, pool.name()), (label::CLASS, offering.class.name())]));
    let mut annotations = template.metadata.annotations.clone();
    annotations.extend(hash::POOL.stamp(&pool.spec));
    annotations.extend(offering_annotations(offering));
    if node.relaxed_min_values {
        annotations.insert(annotation::MIN_VALUES_RELAXED.to_owned(), "true".to_owned());
    }
    if expires_too_soon(snapshot, pool) {
        annotations.insert(annotation::FOLLOWS_EXPIRY.to_owned(), "true".to_owned());
    }
    claim.metadata.labels = Some(all_labels);
    claim.metadata.annotations = Some(annotations);
    claim.metadata.finalizers = Some(vec![TERMINATION_FINALIZER.to_owned()]);
    claim.metadata.owner_references = owned_by(pool);
    claim
}

/// Five hexadecimal digits, as installers recognise an autoscaler's nodes by those. The odd factor makes neighbours
/// look unlike, and repeats no suffix before all have been used.
pub fn suffix(number: u32) -> String {
    format!("{:05x}", number.wrapping_mul(0x9_e377) % 0x10_0000)
}

/// Whether the pool's `expireAfter` is very short, and one of its nodes has outlived it.
fn expires_too_soon(snapshot: &Snapshot, pool: &NodePool) -> bool {
    pool.spec.template.spec.too_short_lifetime().is_some_and(|lifetime| {
        let mut claims = snapshot.claims.values().filter(|claim| claim.pool_name() == Some(pool.name()));
        claims.any(|claim| snapshot.has_passed(claim.created(), lifetime))
    })
}

pub fn owned_by(pool: &NodePool) -> Option<Vec<OwnerReference>> {
    pool.owner_ref(&()).map(|owner| vec![OwnerReference { block_owner_deletion: Some(true), ..owner }])
}

/// What a claim must record before a server is launched for it.
pub fn offering_annotations(offering: &Offering) -> Labels {
    let mut annotations = hash::CLASS.stamp(&offering.class.spec);
    annotations.insert(annotation::SIZING.to_owned(), hash::sizing(&offering.class.spec));
    annotations.insert(annotation::HOURLY_PRICE.to_owned(), format!("{:.6}", offering.tariff.hourly));
    if offering.priced_by.is_some() {
        annotations.insert(annotation::PRICE_OVERLAY_APPLIED.to_owned(), "true".to_owned());
    }
    if offering.has_overlaid_capacity {
        annotations.insert(annotation::CAPACITY_OVERLAY_APPLIED.to_owned(), "true".to_owned());
    }
    annotations
}

/// The types and locations that the launch may choose from, which already meet the pool's requirements on them.
fn requirements(node: &NewNode) -> Vec<Requirement> {
    let among = |key: &str| {
        // Most values repeat, and `collect` would sort them all before it drops any.
        let mut values = BTreeSet::new();
        values.extend(node.alternatives.iter().filter_map(|it| it.offering.labels.get(key)));
        Requirement::new(key, Operator::In, values)
    };
    let pool = node.option.pool;
    let own = pool.spec.template.spec.requirements.iter().filter(|it| !offering::is_offering_label(&it.key));
    [label::INSTANCE_TYPE, label::REGION, label::ARCH, label::CAPACITY_TYPE]
        .map(among)
        .into_iter()
        .chain([Requirement::equals(label::POOL, pool.name())])
        .chain(own.cloned())
        .take(MOST_REQUIREMENTS)
        .collect()
}
