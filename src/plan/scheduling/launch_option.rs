//! The nodes that the pools could launch: an offering, plus the pool's labels, taints and DaemonSets.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{overhead::Overhead, pack::ContainerIndex};
use crate::{
    api::{Labels, Meta, NodePool, Operator, Requirement, Taint, names::label, taint::Effect},
    model::{
        Amounts, Pod,
        amounts::VOLUMES,
        fleet::Fleet,
        index::{IndexSet, IndexVec, TypedIndex, typed_index},
        pod::{terms_match, tolerates},
        volume,
    },
    plan::capacity::{
        offering::{self, Offering},
        overlay::Overlays,
        readiness,
    },
};

/// Caps the combinations of a pool's own labels that are considered.
const MOST_VARIANTS: usize = 64;
/// Stands for the hostname of a node that has none yet. It is not a valid label value, so no selector names it.
const NO_HOSTNAME: &str = "(new node)";

/// Each launch option is one container to the packer.
pub type OptionIndex = ContainerIndex;
pub type OptionSet = IndexSet<OptionIndex>;

typed_index! {
    /// A pool with one choice of its open labels. The launch options of one template differ only in their offering.
    pub struct TemplateIndex;
}

pub struct LaunchOption<'a> {
    pub(super) index: OptionIndex,
    pub(super) template: TemplateIndex,
    /// The position of its location in the class's list, which is quicker to compare than the name.
    pub(super) location: usize,
    pub pool: &'a NodePool,
    pub offering: Offering<'a>,
    /// The values chosen for the labels that the pool's requirements leave open.
    pub chosen_labels: Labels,
    pub(super) labels: Labels,
    pub(super) daemons: Vec<&'a Pod>,
    /// The requests of the DaemonSets, and of the other pods that every node of the pool gets.
    pub(super) overhead: Amounts,
    /// What that leaves for other pods.
    pub room: Amounts,
}

impl LaunchOption<'_> {
    pub fn is_in(&self, pool: &NodePool) -> bool {
        self.pool.name() == pool.name()
    }

    pub fn weight(&self) -> i32 {
        self.pool.spec.weight.unwrap_or_default()
    }

    pub fn taints(&self) -> &[Taint] {
        &self.pool.spec.template.spec.taints
    }
}

/// Heaviest pools first, and the cheapest first among equal weights.
pub fn all<'a>(
    fleet: &'a Fleet<'a>,
    pods: &[&'a Pod],
    daemons: &[&'a Pod],
    overlays: &Overlays,
) -> IndexVec<OptionIndex, LaunchOption<'a>> {
    let mentioned = mentioned_labels(fleet, pods);
    let volume_limit = volume::limit(fleet.snapshot, None);
    let mut options = Vec::new();
    let mut earlier_templates = 0;
    for pool in fleet.snapshot.pools.values() {
        let Ok(class) = readiness::usable(fleet.snapshot, pool) else { continue };
        let template = &pool.spec.template;
        let pinned = template.metadata.labels.iter().map(|(key, value)| Requirement::equals(key, value));
        let requirements: Vec<Requirement> = template.spec.requirements.iter().cloned().chain(pinned).collect();
        let learned = Overhead::of(fleet, pool);
        let variants = variants(&requirements, &mentioned);
        for offering in offering::of_pool(fleet, pool, class, overlays)
            .into_iter()
            .filter(|offering| offering.meets_all(&requirements))
        {
            for (position, chosen_labels) in variants.iter().enumerate() {
                let mut labels = offering.labels.clone();
                labels.extend(chosen_labels.clone());
                labels.extend(crate::api::labels([(label::POOL, pool.name()), (label::CLASS, class.name())]));
                labels.extend(labels_of_every_node());
                let daemons = learned.daemons_with(running_on(daemons, &labels, &template.spec.taints));
                let overhead = learned.helpers + daemons.iter().map(|daemon| daemon.requests).sum();
                let room = offering.size.allocatable.with(VOLUMES, volume_limit).less(overhead);
                options.push(LaunchOption {
                    // It is set once the options are sorted.
                    index: OptionIndex::default(),
                    template: TemplateIndex::at(earlier_templates + position),
                    location: class.spec.locations.iter().position(|it| it == offering.location).unwrap_or_default(),
                    pool,
                    offering: offering.clone(),
                    chosen_labels: chosen_labels.clone(),
                    labels,
                    daemons,
                    overhead,
                    room,
                });
            }
        }
        earlier_templates += variants.len();
    }
    options.sort_by_key(|option| (-option.weight(), option.offering.price));
    for (position, option) in options.iter_mut().enumerate() {
        option.index = OptionIndex::at(position);
    }
    options.into()
}

/// Those that no claim has.
pub fn labels_of_every_node() -> Labels {
    crate::api::labels([(label::HOSTNAME, NO_HOSTNAME), (label::REGISTERED, "true"), (label::INITIALIZED, "true")])
}

/// The DaemonSet pods that would run on a node with these labels and taints.
pub fn running_on<'a>(daemons: &[&'a Pod], labels: &Labels, taints: &[Taint]) -> impl Iterator<Item = &'a Pod> {
    daemons.iter().copied().filter(move |daemon| runs_on(daemon, labels, taints))
}

pub fn runs_on(daemon: &Pod, labels: &Labels, taints: &[Taint]) -> bool {
    let constraints = &daemon.profile.constraints;
    let is_harmless =
        |taint: &Taint| taint.effect == Effect::PreferNoSchedule || tolerates(&constraints.tolerations, taint);
    constraints.nodes.as_ref().is_none_or(|terms| terms_match(terms, labels)) && taints.iter().all(is_harmless)
}

/// For each label that a pod selects or spreads by, the values that would satisfy some pod.
fn mentioned_labels<'a>(fleet: &'a Fleet, pods: &[&'a Pod]) -> BTreeMap<&'a str, BTreeSet<String>> {
    let mut seen = HashSet::new();
    let mut mentioned: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| seen.insert(pod.profile_key())) {
        let constraints = &pod.profile.constraints;
        let preferred = constraints.preferred_nodes.iter().map(|(_, term)| term);
        for requirement in constraints.nodes.iter().flatten().chain(preferred).flatten() {
            mentioned.entry(&requirement.key).or_default().extend(values_meeting(requirement));
        }
        let terms = constraints.affinity.iter().chain(&constraints.anti_affinity).map(|term| &term.topology_key);
        for key in terms.chain(fleet.spread_of(pod).iter().map(|spread| &spread.topology_key)) {
            mentioned.entry(key).or_default();
        }
    }
    mentioned
}

/// Sample values that meet the requirement.
fn values_meeting(requirement: &Requirement) -> Vec<String> {
    let near_bound = |step| match requirement.bound() {
        Some(bound) => vec![bound.saturating_add(step).max(0).to_string()],
        None => Vec::new(),
    };
    match requirement.operator {
        Operator::In => requirement.values.clone(),
        Operator::Gt => near_bound(1),
        Operator::Lt => near_bound(-1),
        Operator::Gte | Operator::Lte => near_bound(0),
        Operator::Exists => vec!["0".to_owned()],
        Operator::NotIn | Operator::DoesNotExist => Vec::new(),
    }
}

/// The ways to label a node so that it meets the pool's requirements on custom labels. Conflicting ones leave none.
fn variants(requirements: &[Requirement], mentioned: &BTreeMap<&str, BTreeSet<String>>) -> Vec<Labels> {
    let mut by_key: BTreeMap<&str, Vec<&Requirement>> = BTreeMap::new();
    for requirement in requirements.iter().filter(|requirement| !offering::is_offering_label(&requirement.key)) {
        by_key.entry(&requirement.key).or_default().push(requirement);
    }
    let mut variants = vec![Labels::new()];
    for (key, requirements) in by_key {
        let own = requirements.iter().flat_map(|requirement| values_meeting(requirement));
        let asked = mentioned.get(key).into_iter().flatten().cloned();
        let mut seen = BTreeSet::new();
        // `None` stands for leaving the label out.
        let mut values: Vec<Option<String>> = vec![None];
        values.extend(own.chain(asked).filter(|value| seen.insert(value.clone())).map(Some));
        values.retain(|value| requirements.iter().all(|requirement| requirement.accepts(value.as_deref())));
        // If no pod cares about the label, any one value will do.
        values.truncate(if mentioned.contains_key(key) { MOST_VARIANTS } else { 1 });
        let with_value = |variant: &Labels, value: &Option<String>| {
            let mut variant = variant.clone();
            if let Some(value) = value {
                variant.insert(key.to_owned(), value.clone());
            }
            variant
        };
        let combined = variants.iter().flat_map(|variant| values.iter().map(|value| with_value(variant, value)));
        variants = combined.take(MOST_VARIANTS).collect();
    }
    variants
}
