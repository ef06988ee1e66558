//! What a pod requires of its destination, worked out once for all the pods with the same constraints.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    slice,
};

use foldhash::HashMap;

use super::{
    Scheduler,
    destinations::{Destination, DestinationSet, TaintStrength},
    launch_option::OptionSet,
    pack::{GroupIndex, Tally},
    topology::{Counts, DomainIndex, Rule, TopologyGroup},
};
use crate::api::{Meta, names::label};
use crate::model::{
    Amounts, Pod,
    amounts::VOLUMES,
    index::IndexVec,
    pod::{NodeTerms, ProfileKey},
    volume::{self, Attachable},
    workload,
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
    /// How much of each extended resource the pods ask for.
    resources: Vec<(GroupIndex, i64)>,
    is_virtual: bool,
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
    /// The launch options whose DaemonSet pods meet `same_node_as`.
    pub options_with_affine_daemons: OptionSet,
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
    /// For affinity and anti-affinity, where a DaemonSet pod that is still to come will be a member, if anywhere.
    with_daemon: Option<DestinationSet>,
}

/// A pod's profile, where its volumes are, and the pool that has its devices.
type PodKey<'a> = (ProfileKey, Vec<&'a NodeTerms>, Option<&'a str>);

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
        let device_pool = if pod.profile.has_resource_claims { Some(self.pool_of(pod)?) } else { None };
        if self.user_of_its_volume(pod).is_some() {
            return None;
        }
        let volumes = volume::of_pod(self.fleet.snapshot, pod).ok()?;
        let volume_terms: Vec<&NodeTerms> = volumes.iter().filter_map(|volume| volume.nodes.as_ref()).collect();
        let mut by_pod = self.pod_groups.by_pod.borrow_mut();
        let group = by_pod
            .entry((pod.profile_key(), volume_terms, device_pool))
            .or_insert_with_key(|key| self.pod_groups.with_constraints(self.constraints_of(pod, key)));
        let volumes = volume::attachable(pod, &volumes);
        let demand = workload::successor_requests(self.fleet.snapshot, pod).with(VOLUMES, volumes.len() as i64);
        Some(PodRequest { pod, demand, volumes, group: group.clone() })
    }

    /// Which devices a node will have through DRA cannot be seen. All that is known is that the pool on whose node the
    /// pod runs has had them.
    fn pool_of(&self, pod: &Pod) -> Option<&'a str> {
        let name = pod.node.as_ref()?;
        Some(self.fleet.state_nodes.iter().find(|it| it.node.is_some_and(|node| node.name == *name))?.pool?.name())
    }

    /// For a pending pod, a `ReadWriteOncePod` claim of its that another pod has or gets first, and that pod.
    pub(super) fn user_of_its_volume(&self, pod: &'a Pod) -> Option<(&'a str, &'a Pod)> {
        pod.volume_claims.iter().filter(|_| pod.node.is_none()).find_map(|claim| {
            let users = self.sole_users.get_or_init(|| volume::sole_users(self.fleet.snapshot));
            let user = *users.get(&(&*pod.profile.namespace, &**claim))?;
            (user.name != pod.name).then_some((&**claim, user))
        })
    }

    fn constraints_of(&self, pod: &'a Pod, (_, volume_terms, device_pool): &PodKey<'a>) -> GroupConstraints {
        let destinations = &self.destinations;
        let constraints = &pod.profile.constraints;
        let mut allowed = (*destinations.tolerated(&constraints.tolerations, TaintStrength::Hard)).clone();
        for terms in constraints.nodes.iter().chain(volume_terms.iter().copied()) {
            allowed.intersect_with(&destinations.matching(terms));
        }
        if let Some(pool) = *device_pool {
            let pool_of = |destination| destinations.labels(destination).get(label::POOL);
            allowed.intersect_with(&destinations.select(|it| pool_of(it).is_some_and(|own| own == pool)));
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
        GroupConstraints {
            allowed,
            required,
            preferences,
            member_of: membership.member_of.clone(),
            resources: self.topology.resources_of(pod).collect(),
            is_virtual: pod.is_virtual(),
        }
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
        let mut tally = Tally::default();
        let per_node = constraints.member_of.iter().filter(|group| self.topology.groups[**group].is_per_node());
        for (group, amount) in per_node.map(|group| (*group, 1)).chain(constraints.resources.iter().copied()) {
            tally.count_in(group, amount);
        }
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
                Rule::Spread { group, max_skew, .. } => tally.cap(group, max_skew.into()),
                Rule::AntiAffinity(group) => tally.cap(group, is_member.into()),
                Rule::Affinity(group) => same_node_as.push(group),
            }
        }
        let relevant = constraints.member_of.iter().copied().chain(domain_rules.iter().map(|it| it.rule.group()));
        let relevant: Vec<_> = relevant.filter_map(|group| self.topology.groups[group].domains.as_ref()).collect();
        let no_options = || OptionSet::with_capacity(self.containers.len());
        let mut by_domain: BTreeMap<(Vec<Option<DomainIndex>>, Vec<bool>), OptionSet> = BTreeMap::new();
        let mut options_with_affine_daemons = no_options();
        // There are many options and few domains, so one key is filled again and again.
        let mut key = (Vec::new(), Vec::new());
        for option in self.destinations.options_in_stock(&allowed) {
            let own = &self.containers[option].tally;
            if !own.is_empty() && !own.admits(&tally) {
                continue;
            }
            if !same_node_as.is_empty() && same_node_as.iter().all(|group| own.count(*group) > 0) {
                options_with_affine_daemons.insert(option);
            }
            key.0.clear();
            key.0.extend(relevant.iter().map(|domains| domains.of(option.into())));
            key.1.clear();
            key.1.extend(domain_rules.iter().filter_map(|it| Some(it.with_daemon.as_ref()?.contains(option.into()))));
            match by_domain.get_mut(&key) {
                Some(options) => options.insert(option),
                None => by_domain.entry(key.clone()).or_insert_with(no_options).insert(option),
            }
        }
        PodRequirements {
            id: self.pod_groups.next_id(),
            allowed,
            member_of: constraints.member_of.clone(),
            tally: Rc::new(tally),
            same_node_as,
            domain_rules,
            options_with_affine_daemons,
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
            domains.extend(options.filter_map(domain_of));
            domains.extend(self.topology.groups[rule.group()].domains.iter().flat_map(|it| &it.with_nodes));
            if constraints.required.contains(&rule) {
                of_any_option.extend(destinations.options.indexes().map(Destination::from).filter_map(domain_of));
            }
        }
        let is_member = |daemon: &'a Pod| self.topology.membership(daemon).member_of.contains(&rule.group());
        let sees_daemons = !matches!(rule, Rule::Spread { .. }) && self.fleet.daemons().iter().any(is_member);
        DomainRule {
            rule,
            is_member: constraints.member_of.contains(&rule.group()),
            domains_of_others: of_any_option.difference(&domains).copied().collect(),
            domains: Vec::from_iter(domains),
            with_daemon: sees_daemons
                .then(|| destinations.select(|it| destinations.daemons(it).iter().copied().any(is_member))),
        }
    }
}

/// A pod's domain rules, evaluated against the present counts.
pub struct DomainCheck<'c> {
    groups: &'c IndexVec<GroupIndex, TopologyGroup<'c>>,
    counts: &'c Counts,
    bounds: Vec<MemberBounds<'c>>,
}

/// How many members of the rule's group a domain may have for the pod to go there.
struct MemberBounds<'c> {
    of: &'c DomainRule,
    least: i32,
    most: i32,
}

impl DomainRule {
    fn bounds(&self, counts: &Counts) -> MemberBounds<'_> {
        match self.rule {
            Rule::Spread { max_skew, min_domains, .. } => {
                let added = self.domains_of_others.iter().filter(|domain| counts.added_domains.contains(**domain));
                let domains = self.domains.iter().chain(added);
                // With fewer domains than `minDomains`, kube-scheduler takes the emptiest to be empty.
                let has_enough = domains.clone().count() as i32 >= min_domains;
                let fewest = if has_enough { domains.map(|it| counts.by_domain[*it]).min().unwrap_or(0) } else { 0 };
                MemberBounds { of: self, least: 0, most: fewest.saturating_add(max_skew) - i32::from(self.is_member) }
            }
            Rule::Affinity(group) => {
                let is_first_member = self.is_member && counts.totals[group] <= 0;
                MemberBounds { of: self, least: i32::from(!is_first_member), most: i32::MAX }
            }
            Rule::AntiAffinity(_) => MemberBounds { of: self, least: 0, most: 0 },
        }
    }
}

impl PodRequirements {
    pub fn check<'c>(&'c self, scheduler: &'c Scheduler, counts: &'c Counts) -> DomainCheck<'c> {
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
    fn members(&self, rule: &DomainRule, destination: Destination) -> Option<i32> {
        let brings_one = rule.with_daemon.as_ref().is_some_and(|places| places.contains(destination));
        Some(self.counts.by_domain[self.groups[rule.rule.group()].domain_of(destination)?] + i32::from(brings_one))
    }

    /// The first rule that keeps the pod from the destination.
    pub fn broken_at(&self, destination: Destination) -> Option<Rule> {
        let holds = |bounds: &MemberBounds| match self.members(bounds.of, destination) {
            Some(members) => (bounds.least..=bounds.most).contains(&members),
            None => matches!(bounds.of.rule, Rule::AntiAffinity(_)),
        };
        self.bounds.iter().find(|bounds| !holds(bounds)).map(|bounds| bounds.of.rule)
    }

    /// Whether one rule is broken in every domain that has an existing node. That spares trying them one by one.
    pub fn rules_out_every_node(&self) -> bool {
        let mut with_domains =
            self.bounds.iter().filter(|it| !matches!(it.of.rule, Rule::AntiAffinity(_)) && it.of.with_daemon.is_none());
        with_domains.any(|MemberBounds { of, least, most }| {
            let mut domains = self.groups[of.rule.group()].domains.iter().flat_map(|it| &it.with_nodes);
            !domains.any(|domain| (*least..=*most).contains(&self.counts.by_domain[*domain]))
        })
    }

    /// How many of the pods that it spreads from are in the destination's domains.
    pub fn crowding(&self, destination: Destination) -> i32 {
        let spreads = self.bounds.iter().filter(|bounds| matches!(bounds.of.rule, Rule::Spread { .. }));
        spreads.filter_map(|bounds| self.members(bounds.of, destination)).sum()
    }
}
