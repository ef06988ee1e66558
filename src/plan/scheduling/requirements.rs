//! What a pod requires of its destination, worked out once for all the pods with the same constraints.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    slice,
};

use super::{
    Scheduler,
    destinations::{Destination, DestinationSet, TaintStrength},
    launch_option::{OptionIndex, OptionSet},
    pack::{GroupIndex, Tally},
    topology::{Counts, DomainIndex, Rule, TopologyGroup},
};
use crate::model::{
    Amounts, Pod,
    amounts::VOLUMES,
    index::IndexVec,
    pod::{NodeTerms, ProfileKey},
    volume::{self, Attachable},
};

/// Preferences beyond this many are ignored, as the honoured ones are kept as bits.
const MOST_PREFERENCES: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Preference {
    Destinations(Rc<DestinationSet>),
    Rule(Rule),
}

/// Which of a pod group's preferences are treated as required, by their position in its list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HonoredPreferences(u64);

impl HonoredPreferences {
    pub const NONE: Self = Self(0);

    pub fn with(self, preference: usize) -> Self {
        Self(self.0 | 1 << preference)
    }

    fn contains(self, preference: usize) -> bool {
        self.0 & 1 << preference != 0
    }
}

#[derive(PartialEq, Eq, Hash)]
struct GroupConstraints {
    allowed: DestinationSet,
    required: Vec<Rule>,
    /// The most important first.
    preferences: Vec<Preference>,
    member_of: Vec<GroupIndex>,
}

/// Pods with the same scheduling constraints. Their resource requests may differ.
pub struct PodGroup {
    constraints: Rc<GroupConstraints>,
    requirements: RefCell<HashMap<HonoredPreferences, Rc<PodRequirements>>>,
}

/// Pods are placed after those that they may spread from or want to be near. kube-scheduler takes pods in any order, so
/// a place is safe only if it still holds once those others run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlacementStage {
    Independent,
    Spread,
    Affinity,
}

/// A pod to place.
#[derive(Clone)]
pub struct PodRequest<'a> {
    pub pod: &'a Pod,
    pub demand: Amounts,
    pub volumes: BTreeSet<Attachable<'a>>,
    pub group: Rc<PodGroup>,
}

impl<'a> PodRequest<'a> {
    /// What it adds to a node that may have some of its volumes already.
    #[inline]
    pub fn demand_beside(&self, is_attached: impl Fn(&Attachable<'a>) -> bool) -> Amounts {
        self.demand.with(VOLUMES, self.volumes.iter().filter(|volume| !is_attached(volume)).count() as i64)
    }
}

/// Tells the `PodRequirements` of one scheduler apart.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct RequirementsId(usize);

/// Scheduling constraints of a pod group, with selected preferences treated as required.
pub struct PodRequirements {
    pub id: RequirementsId,
    pub allowed: DestinationSet,
    pub member_of: Vec<GroupIndex>,
    pub tally: Rc<Tally>,
    /// The topology groups that must have a member on the pod's node.
    pub same_node_as: Vec<GroupIndex>,
    domain_rules: Vec<DomainRule>,
    /// The allowed launch options, split so that those of one set are in the same domains, as far as the pod cares.
    pub options_by_domain: Vec<Rc<OptionSet>>,
}

/// A rule on a topology key other than the hostname.
struct DomainRule {
    rule: Rule,
    /// Whether the pod counts towards the rule's group itself.
    is_member: bool,
    /// For topology spread, the domains that have a node or could get one for this pod.
    domains: Vec<DomainIndex>,
    /// For required topology spread, the domains that could get a node only for other pods.
    domains_of_others: Vec<DomainIndex>,
}

/// A pod's profile, and where its volumes are.
type PodKey<'a> = (ProfileKey, Vec<&'a NodeTerms>);

#[derive(Default)]
pub struct PodGroups<'a> {
    by_pod: RefCell<HashMap<PodKey<'a>, Rc<PodGroup>>>,
    by_constraints: RefCell<HashMap<Rc<GroupConstraints>, Rc<PodGroup>>>,
    last_id: Cell<RequirementsId>,
}

impl PodGroups<'_> {
    fn with_constraints(&self, constraints: GroupConstraints) -> Rc<PodGroup> {
        let new_group = |constraints: &Rc<GroupConstraints>| {
            Rc::new(PodGroup { constraints: constraints.clone(), requirements: RefCell::default() })
        };
        self.by_constraints.borrow_mut().entry(Rc::new(constraints)).or_insert_with_key(new_group).clone()
    }

    fn next_id(&self) -> RequirementsId {
        self.last_id.set(RequirementsId(self.last_id.get().0 + 1));
        self.last_id.get()
    }
}

impl PodGroup {
    pub fn preference_count(&self) -> usize {
        self.constraints.preferences.len()
    }

    pub fn stage(&self) -> PlacementStage {
        if self.constraints.preferences.iter().any(|it| matches!(it, Preference::Rule(Rule::Affinity(_)))) {
            return PlacementStage::Affinity;
        }
        let stages = self.constraints.required.iter().map(|rule| match rule {
            Rule::AntiAffinity(_) => PlacementStage::Independent,
            Rule::Spread { .. } => PlacementStage::Spread,
            Rule::Affinity(_) => PlacementStage::Affinity,
        });
        stages.max().unwrap_or(PlacementStage::Independent)
    }
}

impl<'a> Scheduler<'a> {
    /// `None` for a pod that no node would help.
    pub(super) fn request(&self, pod: &'a Pod) -> Option<PodRequest<'a>> {
        if pod.profile.unsupported.is_some() {
            return None;
        }
        let volumes = volume::of_pod(self.fleet.snapshot, pod).ok()?;
        let volume_terms: Vec<&NodeTerms> = volumes.iter().filter_map(|volume| volume.nodes.as_ref()).collect();
        let mut by_pod = self.pod_groups.by_pod.borrow_mut();
        let group = by_pod
            .entry((pod.profile_key(), volume_terms))
            .or_insert_with_key(|(_, terms)| self.pod_groups.with_constraints(self.constraints_of(pod, terms)));
        let volumes = volume::attachable(pod, &volumes);
        let demand = pod.requests.with(VOLUMES, volumes.len() as i64);
        Some(PodRequest { pod, demand, volumes, group: group.clone() })
    }

    fn constraints_of(&self, pod: &'a Pod, volume_terms: &[&'a NodeTerms]) -> GroupConstraints {
        let destinations = &self.destinations;
        let constraints = &pod.profile.constraints;
        let mut allowed = (*destinations.tolerated(&constraints.tolerations, TaintStrength::Hard)).clone();
        for terms in constraints.nodes.iter().chain(volume_terms.iter().copied()) {
            allowed.intersect_with(&destinations.matching(terms));
        }
        // No server type is known to provide an extended resource.
        if !pod.profile.extended.is_empty() {
            destinations.remove_options(&mut allowed);
        }
        for backoff in self.pod_backoffs.iter().filter(|it| it.digest == pod.profile.digest) {
            for option in destinations.options.iter().filter(|option| option.is_in(backoff.pool)) {
                allowed.remove(option.index.into());
            }
        }
        let membership = self.topology.membership(pod);
        let rules = self.topology.rules(pod);
        let mut required = rules.map(|rules| rules.required.clone()).unwrap_or_default();
        required.extend(membership.repelled_by.iter().copied().map(Rule::AntiAffinity));

        let mut preferences = Vec::new();
        let untainted = destinations.tolerated(&constraints.tolerations, TaintStrength::Soft);
        if !untainted.is_full() {
            preferences.push(Preference::Destinations(untainted));
        }
        if let Some(rules) = rules
            && !self.fleet.snapshot.policy.ignores_preferences
        {
            let mut preferred_nodes: Vec<_> = constraints.preferred_nodes.iter().collect();
            preferred_nodes.sort_by_key(|(weight, _)| -weight);
            preferences.extend(rules.preferred_spread.iter().copied().map(Preference::Rule));
            for (_, term) in preferred_nodes {
                preferences.push(Preference::Destinations(destinations.matching(slice::from_ref(term))));
            }
            preferences.extend(rules.preferred_terms.iter().copied().map(Preference::Rule));
            preferences.truncate(MOST_PREFERENCES);
        }
        GroupConstraints { allowed, required, preferences, member_of: membership.member_of.clone() }
    }

    pub(super) fn requirements(&self, group: &PodGroup, honored: HonoredPreferences) -> Rc<PodRequirements> {
        let mut known = group.requirements.borrow_mut();
        known.entry(honored).or_insert_with(|| Rc::new(self.compile(&group.constraints, honored))).clone()
    }

    fn compile(&self, constraints: &GroupConstraints, honored: HonoredPreferences) -> PodRequirements {
        let mut allowed = constraints.allowed.clone();
        let mut rules = constraints.required.clone();
        for (position, preference) in constraints.preferences.iter().enumerate() {
            if honored.contains(position) {
                match preference {
                    Preference::Destinations(preferred) => allowed.intersect_with(preferred),
                    Preference::Rule(rule) => rules.push(*rule),
                }
            }
        }
        let mut tally = self.tally_of_groups(constraints.member_of.iter().copied());
        let mut same_node_as = Vec::new();
        let mut domain_rules = Vec::new();
        for rule in rules {
            let is_member = constraints.member_of.contains(&rule.group());
            if !self.topology.groups[rule.group()].is_per_node() {
                domain_rules.push(self.domain_rule(rule, constraints));
                continue;
            }
            match rule {
                // A new node is always possible, so the emptiest node counts as empty.
                Rule::Spread { group, max_skew, .. } => tally.cap(group, max_skew),
                Rule::AntiAffinity(group) => tally.cap(group, i32::from(is_member)),
                Rule::Affinity(group) => same_node_as.push(group),
            }
        }
        let relevant = constraints.member_of.iter().copied().chain(domain_rules.iter().map(|it| it.rule.group()));
        let relevant: Vec<_> = relevant.filter_map(|group| self.topology.groups[group].domains.as_ref()).collect();
        let mut by_domain: BTreeMap<Vec<Option<DomainIndex>>, OptionSet> = BTreeMap::new();
        for option in self.destinations.options_in_stock(&allowed) {
            if self.daemon_tally(option).admits(&tally) {
                let domains = relevant.iter().map(|domains| domains.of(option.into())).collect();
                by_domain
                    .entry(domains)
                    .or_insert_with(|| OptionSet::with_capacity(self.containers.len()))
                    .insert(option);
            }
        }
        PodRequirements {
            id: self.pod_groups.next_id(),
            allowed,
            member_of: constraints.member_of.clone(),
            tally: Rc::new(tally),
            same_node_as,
            domain_rules,
            options_by_domain: by_domain.into_values().map(Rc::new).collect(),
        }
    }

    fn domain_rule(&self, rule: Rule, constraints: &GroupConstraints) -> DomainRule {
        let destinations = &self.destinations;
        let domain_of = |destination: Destination| self.topology.groups[rule.group()].domain_of(destination);
        let mut domains = BTreeSet::new();
        let mut of_any_option = BTreeSet::new();
        if matches!(rule, Rule::Spread { .. }) {
            // Only required constraints count here: a preference for some nodes takes no domain out of the spread.
            let options = destinations.options_in_stock(&constraints.allowed).map(Destination::from);
            domains.extend(options.chain(destinations.of_all_nodes()).filter_map(domain_of));
            if constraints.required.contains(&rule) {
                of_any_option.extend(destinations.options.indexes().map(Destination::from).filter_map(domain_of));
            }
        }
        DomainRule {
            rule,
            is_member: constraints.member_of.contains(&rule.group()),
            domains_of_others: of_any_option.difference(&domains).copied().collect(),
            domains: Vec::from_iter(domains),
        }
    }

    pub(super) fn daemon_tally(&self, option: OptionIndex) -> Tally {
        self.tally_of(self.destinations.options[option].daemons.iter().copied())
    }

    pub(super) fn tally_of(&self, pods: impl Iterator<Item = &'a Pod>) -> Tally {
        self.tally_of_groups(pods.flat_map(|pod| self.topology.groups_counting(pod)))
    }

    fn tally_of_groups(&self, groups: impl Iterator<Item = GroupIndex>) -> Tally {
        let mut tally = Tally::default();
        for group in groups.filter(|group| self.topology.groups[*group].is_per_node()) {
            tally.count_in(group);
        }
        tally
    }
}

/// A pod's domain rules, evaluated against the present counts.
pub struct DomainCheck<'c> {
    groups: &'c IndexVec<GroupIndex, TopologyGroup<'c>>,
    counts: &'c Counts,
    bounds: Vec<MemberBounds>,
}

/// How many members of the rule's group a domain may have for the pod to go there.
struct MemberBounds {
    rule: Rule,
    least: i32,
    most: i32,
}

impl DomainRule {
    fn bounds(&self, counts: &Counts) -> MemberBounds {
        let rule = self.rule;
        match rule {
            Rule::Spread { max_skew, min_domains, .. } => {
                let added = self.domains_of_others.iter().filter(|domain| counts.added_domains.contains(**domain));
                let domains = self.domains.iter().chain(added);
                // With fewer domains than `minDomains`, kube-scheduler takes the emptiest to be empty.
                let has_enough = domains.clone().count() as i32 >= min_domains;
                let fewest = if has_enough { domains.map(|it| counts.by_domain[*it]).min().unwrap_or(0) } else { 0 };
                MemberBounds { rule, least: 0, most: fewest.saturating_add(max_skew) - i32::from(self.is_member) }
            }
            Rule::Affinity(group) => {
                let is_first_member = self.is_member && counts.totals[group] <= 0;
                MemberBounds { rule, least: i32::from(!is_first_member), most: i32::MAX }
            }
            Rule::AntiAffinity(_) => MemberBounds { rule, least: 0, most: 0 },
        }
    }
}

impl PodRequirements {
    pub fn check<'c>(&self, scheduler: &'c Scheduler, counts: &'c Counts) -> DomainCheck<'c> {
        let bounds = self.domain_rules.iter().map(|rule| rule.bounds(counts)).collect();
        DomainCheck { groups: &scheduler.topology.groups, counts, bounds }
    }

    /// The domains that its topology spread leaves out, and that kube-scheduler would count if they had a node.
    pub fn absent_domains(&self, counts: &Counts) -> impl Iterator<Item = (GroupIndex, DomainIndex)> {
        self.domain_rules.iter().flat_map(move |rule| {
            let absent = rule.domains_of_others.iter().filter(move |domain| !counts.added_domains.contains(**domain));
            absent.map(|domain| (rule.rule.group(), *domain))
        })
    }

    /// Whether a node with this tally has the pods that the pod's affinity on the hostname asks for.
    #[inline]
    pub fn has_affine_pods(&self, tally: &Tally, counts: &Counts) -> bool {
        let is_first_member = |group: &GroupIndex| counts.totals[*group] == 0 && self.member_of.contains(group);
        self.same_node_as.iter().all(|group| tally.count(*group) > 0 || is_first_member(group))
    }
}

impl DomainCheck<'_> {
    /// `None` if the destination is in no domain of the rule's group.
    #[inline]
    fn members(&self, rule: Rule, destination: Destination) -> Option<i32> {
        Some(self.counts.by_domain[self.groups[rule.group()].domain_of(destination)?])
    }

    /// The first rule that keeps the pod from the destination.
    pub fn broken_at(&self, destination: Destination) -> Option<Rule> {
        let holds = |bounds: &MemberBounds| match self.members(bounds.rule, destination) {
            Some(members) => (bounds.least..=bounds.most).contains(&members),
            None => matches!(bounds.rule, Rule::AntiAffinity(_)),
        };
        self.bounds.iter().find(|bounds| !holds(bounds)).map(|bounds| bounds.rule)
    }

    /// How many of the pods that it spreads from are in the destination's domains.
    pub fn crowding(&self, destination: Destination) -> i32 {
        let spreads = self.bounds.iter().filter(|bounds| matches!(bounds.rule, Rule::Spread { .. }));
        spreads.filter_map(|bounds| self.members(bounds.rule, destination)).sum()
    }
}
