//! The rules that relate pods to other pods, and the counting that they need.
//!
//! A topology group is a set of pods that some rule counts, either per node or per domain of a topology key. Every pod
//! is a member of some groups and brings some rules.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    slice,
};

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::{
    destinations::{Destination, DestinationSet, Destinations, TaintStrength},
    pack::{GroupIndex, Tally},
};
use crate::{
    api::{Operator, names::label},
    model::{
        Pod, Snapshot,
        amounts::NamedAmounts,
        fleet::Fleet,
        index::{IndexSet, IndexVec, TypedIndex, typed_index},
        pod::{HostPort, NodeTerms, Owner, PodSelector, PodTerm, Profile, ProfileKey, Spread, Toleration},
    },
};

typed_index! {
    /// One domain of one topology group. Two groups on the same key have different indexes for the same zone.
    pub struct DomainIndex;
}

/// The values of one topology key, numbered from zero.
struct KeyValues {
    /// `None` where the label is missing.
    of_destination: Rc<IndexVec<Destination, Option<u32>>>,
    count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Spread {
        group: GroupIndex,
        max_skew: i32,
        min_domains: i32,
    },
    /// The pod may run only where the group has a member, unless it is the group's first member.
    Affinity(GroupIndex),
    /// The pod may run only where the group has no other member.
    AntiAffinity(GroupIndex),
}

impl Rule {
    pub fn group(self) -> GroupIndex {
        let (Self::Spread { group, .. } | Self::Affinity(group) | Self::AntiAffinity(group)) = self;
        group
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum GroupMembers<'a> {
    /// The pods that all the selectors match.
    Selected(Vec<&'a PodSelector>, VirtualPods),
    /// Like `Selected`, but only running pods, and only on the nodes that the spreading pod considers.
    Spread {
        pods: &'a PodSelector,
        keys: Vec<&'a str>,
        nodes: Option<&'a NodeTerms>,
        taints: Option<&'a [Toleration]>,
        virtual_pods: VirtualPods,
    },
    /// The pods whose required anti-affinity repels what the selector matches.
    Repelling(&'a PodSelector),
    /// The pods that bind this host port with this protocol.
    Port(i32, &'a str, PortBinding<'a>),
    /// The units of an extended resource.
    Resource(&'a str),
}

/// A real pod keeps out of a virtual pod's way, but must not rely on one: kube-scheduler does not see it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum VirtualPods {
    Counted,
    Ignored,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PortBinding<'a> {
    /// On this address.
    One(&'a str),
    /// On all addresses.
    All,
    /// On one address or on all.
    Any,
}

pub struct TopologyGroup<'a> {
    key: &'a str,
    members: GroupMembers<'a>,
    /// `None` for a group that is counted per node.
    pub domains: Option<Domains>,
}

impl TopologyGroup<'_> {
    pub fn is_per_node(&self) -> bool {
        self.domains.is_none()
    }

    #[inline]
    pub fn domain_of(&self, destination: Destination) -> Option<DomainIndex> {
        self.domains.as_ref()?.of(destination)
    }
}

/// The domains of one topology group.
pub struct Domains {
    /// The number of each destination's value of the topology key.
    values: Rc<IndexVec<Destination, Option<u32>>>,
    /// `None` if members count wherever they run.
    counted_on: Option<DestinationSet>,
    /// The domain of the value with number zero. The others follow it.
    first: DomainIndex,
    /// Those that an existing node is in.
    pub with_nodes: Vec<DomainIndex>,
}

impl Domains {
    /// The domain in which a member at this destination counts, if it counts at all.
    #[inline]
    pub fn of(&self, destination: Destination) -> Option<DomainIndex> {
        if self.counted_on.as_ref().is_some_and(|counted| !counted.contains(destination)) {
            return None;
        }
        Some(DomainIndex::at(self.first.position() + self.values[destination]? as usize))
    }
}

/// The topology groups that concern a pod.
#[derive(Default)]
pub struct Membership {
    pub member_of: Vec<GroupIndex>,
    /// The groups that repel the pod.
    pub repelled_by: Vec<GroupIndex>,
}

/// A pod's own rules: the required ones, and the preferred ones with the highest weight first.
#[derive(Default)]
pub struct PodRules {
    pub required: Vec<Rule>,
    pub preferred_spread: Vec<Rule>,
    pub preferred_terms: Vec<Rule>,
}

pub struct Topology<'a> {
    snapshot: &'a Snapshot,
    /// The extended resources that the pods to place ask for.
    resources: BTreeMap<&'a str, GroupIndex>,
    pub groups: IndexVec<GroupIndex, TopologyGroup<'a>>,
    group_indexes: HashMap<(&'a str, GroupMembers<'a>), GroupIndex>,
    /// The groups that may select a pod with this label. This spares matching every selector against every pod.
    by_label: HashMap<(&'a str, &'a str), Vec<GroupIndex>>,
    /// The groups whose selectors name no label value, and which every pod is matched against.
    unindexed: Vec<GroupIndex>,
    values_by_key: HashMap<&'a str, KeyValues>,
    domain_count: usize,
    rules: HashMap<ProfileKey, PodRules>,
    memberships: RefCell<HashMap<ProfileKey, Rc<Membership>>>,
}

impl<'a> Topology<'a> {
    pub fn new(fleet: &'a Fleet<'a>, destinations: &Destinations<'a>, pods: &[&'a Pod]) -> Self {
        let mut topology = Self {
            snapshot: fleet.snapshot,
            resources: BTreeMap::new(),
            groups: IndexVec::default(),
            group_indexes: HashMap::new(),
            by_label: HashMap::new(),
            unindexed: Vec::new(),
            values_by_key: HashMap::new(),
            domain_count: 0,
            rules: HashMap::new(),
            memberships: RefCell::default(),
        };
        for pod in pods {
            if !topology.rules.contains_key(&pod.profile_key()) {
                let rules = topology.register(destinations, pod, fleet.spread_of(pod));
                topology.rules.insert(pod.profile_key(), rules);
            }
        }
        let all = fleet.state_nodes.iter().flat_map(|node| &node.pods).chain(pods).copied().chain(fleet.daemons());
        let mut seen = HashSet::new();
        for pod in all.filter(|pod| !pod.profile.constraints.anti_affinity.is_empty() && seen.insert(pod.profile_key()))
        {
            for term in required(&pod.profile.constraints.anti_affinity) {
                topology.group(destinations, &term.topology_key, GroupMembers::Repelling(&term.pods));
            }
        }
        topology
    }

    pub fn rules(&self, pod: &Pod) -> Option<&PodRules> {
        self.rules.get(&pod.profile_key())
    }

    pub fn no_counts(&self) -> Counts {
        Counts {
            by_domain: vec![0; self.domain_count].into(),
            totals: vec![0; self.groups.len()].into(),
            added_domains: IndexSet::with_capacity(self.domain_count),
        }
    }

    fn register(&mut self, destinations: &Destinations<'a>, pod: &'a Pod, spreads: &'a [Spread]) -> PodRules {
        let constraints = &pod.profile.constraints;
        let virtual_pods = if pod.is_virtual() { VirtualPods::Counted } else { VirtualPods::Ignored };
        for name in pod.profile.extended.keys() {
            let group = self.group(destinations, label::HOSTNAME, GroupMembers::Resource(name));
            self.resources.insert(name, group);
        }
        let mut rules = PodRules::default();
        // kube-scheduler counts a pod for required affinity only if it matches every required term.
        let all_required: Vec<_> = required(&constraints.affinity).map(|term| &term.pods).collect();
        let mut preferred = Vec::new();
        let mut add = |term: &PodTerm, rule| match term.weight {
            Some(weight) => preferred.push((weight, rule)),
            None => rules.required.push(rule),
        };
        for term in &constraints.affinity {
            let selectors = if term.weight.is_none() { all_required.clone() } else { vec![&term.pods] };
            add(
                term,
                Rule::Affinity(self.group(
                    destinations,
                    &term.topology_key,
                    GroupMembers::Selected(selectors, virtual_pods),
                )),
            );
        }
        for term in &constraints.anti_affinity {
            let group = self.group(
                destinations,
                &term.topology_key,
                GroupMembers::Selected(vec![&term.pods], VirtualPods::Counted),
            );
            add(term, Rule::AntiAffinity(group));
        }
        preferred.sort_by_key(|(weight, _)| -weight);
        rules.preferred_terms = preferred.into_iter().map(|(_, rule)| rule).collect();
        for spread in spreads {
            let equally_strict = spreads.iter().filter(|other| other.required == spread.required);
            let members = GroupMembers::Spread {
                pods: &spread.pods,
                keys: equally_strict.map(|other| &*other.topology_key).collect(),
                nodes: constraints.nodes.as_ref().filter(|_| spread.honors_node_affinity),
                taints: spread.honors_taints.then_some(&constraints.tolerations),
                virtual_pods,
            };
            let Spread { max_skew, min_domains, .. } = *spread;
            let rule =
                Rule::Spread { group: self.group(destinations, &spread.topology_key, members), max_skew, min_domains };
            if spread.required {
                rules.required.push(rule);
            } else {
                rules.preferred_spread.push(rule);
            }
        }
        for HostPort { port, protocol, address } in &constraints.host_ports {
            let conflicting = match address {
                Some(address) => vec![PortBinding::One(address), PortBinding::All],
                None => vec![PortBinding::Any],
            };
            for binding in conflicting {
                let group = self.group(destinations, label::HOSTNAME, GroupMembers::Port(*port, protocol, binding));
                rules.required.push(Rule::AntiAffinity(group));
            }
        }
        rules
    }

    /// Finds the group, or adds it.
    fn group(&mut self, destinations: &Destinations<'a>, key: &'a str, members: GroupMembers<'a>) -> GroupIndex {
        let identity = (key, members);
        if let Some(group) = self.group_indexes.get(&identity) {
            return *group;
        }
        let group = GroupIndex::at(self.groups.len());
        let members = identity.1.clone();
        self.group_indexes.insert(identity, group);
        let selector = match &members {
            GroupMembers::Selected(selectors, _) => selectors.first().copied(),
            GroupMembers::Spread { pods, .. } | GroupMembers::Repelling(pods) => Some(*pods),
            GroupMembers::Port(..) | GroupMembers::Resource(_) => None,
        };
        if let Some(selector) = selector {
            self.index_by_label(group, selector);
        }
        let domains = if key == label::HOSTNAME { None } else { Some(self.domains(destinations, key, &members)) };
        self.groups.push(TopologyGroup { key, members, domains })
    }

    fn index_by_label(&mut self, group: GroupIndex, selector: &'a PodSelector) {
        // The last requirement tends to be the most specific, as that is where matchLabelKeys end up.
        match selector.labels.iter().flatten().rfind(|requirement| requirement.operator == Operator::In) {
            Some(requirement) => {
                for value in &requirement.values {
                    self.by_label.entry((&requirement.key, value)).or_default().push(group);
                }
            }
            None => self.unindexed.push(group),
        }
    }

    fn domains(&mut self, destinations: &Destinations<'a>, key: &'a str, members: &GroupMembers<'a>) -> Domains {
        let mut counted_on = None;
        if let GroupMembers::Spread { keys, nodes, taints, .. } = members {
            let mut counted = destinations.select(|_| true);
            // kube-scheduler counts only the nodes that have the keys of all the pod's constraints.
            for other in keys.iter().filter(|other| **other != key && **other != label::HOSTNAME) {
                let values = &self.values_of(destinations, other).of_destination;
                counted.intersect_with(&destinations.select(|destination| values[destination].is_some()));
            }
            if let Some(terms) = nodes {
                counted.intersect_with(&destinations.matching(terms));
            }
            if let Some(tolerations) = taints {
                counted.intersect_with(&destinations.tolerated(tolerations, TaintStrength::Hard));
            }
            counted_on = Some(counted);
        }
        let first = DomainIndex::at(self.domain_count);
        self.domain_count += self.values_of(destinations, key).count;
        let values = self.values_of(destinations, key).of_destination.clone();
        let mut domains = Domains { values, counted_on, first, with_nodes: Vec::new() };
        let mut with_nodes = IndexSet::with_capacity(self.domain_count);
        with_nodes.extend(destinations.of_all_nodes().filter_map(|node| domains.of(node)));
        domains.with_nodes = with_nodes.iter().collect();
        domains
    }

    fn values_of(&mut self, destinations: &Destinations, key: &'a str) -> &KeyValues {
        self.values_by_key.entry(key).or_insert_with(|| {
            let mut numbers = HashMap::new();
            let number_of = |destination| {
                let next = numbers.len() as u32;
                Some(*numbers.entry(destinations.labels(destination).get(key)?).or_insert(next))
            };
            let of_destination = Rc::new(destinations.all().map(number_of).collect());
            KeyValues { of_destination, count: numbers.len() }
        })
    }

    pub fn membership(&self, pod: &'a Pod) -> Rc<Membership> {
        let mut known = self.memberships.borrow_mut();
        known.entry(pod.profile_key()).or_insert_with(|| Rc::new(self.find_membership(&pod.profile))).clone()
    }

    fn find_membership(&self, profile: &'a Profile) -> Membership {
        let namespace = self.snapshot.namespaces.get(&profile.namespace).map(|namespace| &namespace.labels);
        let selects = |selector: &PodSelector| selector.selects(profile, namespace);
        let indexed = profile.labels.iter().filter_map(|(key, value)| self.by_label.get(&(&**key, &**value))).flatten();
        let mut member_of = BTreeSet::new();
        let mut repelled_by = BTreeSet::new();
        for &group in indexed.chain(&self.unindexed) {
            match &self.groups[group].members {
                GroupMembers::Selected(_, VirtualPods::Ignored)
                | GroupMembers::Spread { virtual_pods: VirtualPods::Ignored, .. }
                    if profile.owner == Owner::CapacityBuffer =>
                {
                    false
                }
                GroupMembers::Selected(selectors, _) if selectors.iter().all(|it| selects(it)) => {
                    member_of.insert(group)
                }
                GroupMembers::Spread { pods, .. } if selects(pods) => member_of.insert(group),
                GroupMembers::Repelling(pods) if selects(pods) => repelled_by.insert(group),
                _ => false,
            };
        }
        let constraints = &profile.constraints;
        let repelling =
            required(&constraints.anti_affinity).map(|term| (&*term.topology_key, GroupMembers::Repelling(&term.pods)));
        let ports = constraints.host_ports.iter().flat_map(|HostPort { port, protocol, address }| {
            let bindings = [PortBinding::Any, address.as_deref().map_or(PortBinding::All, PortBinding::One)];
            bindings.map(|binding| (label::HOSTNAME, GroupMembers::Port(*port, protocol, binding)))
        });
        member_of.extend(repelling.chain(ports).filter_map(|identity| self.group_indexes.get(&identity)));
        Membership { member_of: member_of.into_iter().collect(), repelled_by: repelled_by.into_iter().collect() }
    }

    /// Topology spread leaves out a member that is terminating.
    fn counts(&self, group: GroupIndex, member: &Pod) -> bool {
        member.deleted.is_none() || !matches!(self.groups[group].members, GroupMembers::Spread { .. })
    }

    /// Adds the pod to the tally of its node.
    fn count_on_node(&self, tally: &mut Tally, pod: &'a Pod) {
        for &group in &self.membership(pod).member_of {
            if self.groups[group].is_per_node() && self.counts(group, pod) {
                tally.count_in(group, 1);
            }
        }
        for (group, amount) in self.resources_of(pod) {
            tally.count_in(group, amount);
        }
    }

    pub fn resources_of(&self, pod: &Pod) -> impl Iterator<Item = (GroupIndex, i64)> {
        pod.profile.extended.iter().filter_map(|(name, amount)| Some((*self.resources.get(&**name)?, *amount)))
    }

    /// The tally of a node that has these extended resources, and runs these pods.
    pub fn tally_of(&self, capacity: &NamedAmounts, pods: impl Iterator<Item = &'a Pod>) -> Tally {
        let mut tally = Tally::default();
        if !self.groups.is_empty() {
            for (name, group) in &self.resources {
                tally.cap(*group, capacity.get(*name).copied().unwrap_or_default());
            }
            pods.for_each(|pod| self.count_on_node(&mut tally, pod));
        }
        tally
    }

    pub fn describe(&self, rule: Rule) -> String {
        let group = &self.groups[rule.group()];
        match (rule, &group.members) {
            (_, GroupMembers::Port(port, ..)) => format!("host port {port}"),
            (_, GroupMembers::Repelling(_)) => format!("another pod's anti-affinity on {}", group.key),
            (Rule::Spread { .. }, _) => format!("its topology spread over {}", group.key),
            (Rule::Affinity(_), _) => format!("its pod affinity on {}", group.key),
            (Rule::AntiAffinity(_), _) => format!("its pod anti-affinity on {}", group.key),
        }
    }
}

fn required(terms: &[PodTerm]) -> impl Iterator<Item = &PodTerm> {
    terms.iter().filter(|term| term.weight.is_none())
}

/// How many members each group has, in each domain and in all.
#[derive(Clone)]
pub struct Counts {
    pub by_domain: IndexVec<DomainIndex, i32>,
    pub totals: IndexVec<GroupIndex, i32>,
    /// The domains that get their first node in this plan, for other pods than those that spread over them.
    pub added_domains: IndexSet<DomainIndex>,
}

impl Counts {
    /// For a pod that has its node already.
    pub fn add_pod<'a>(&mut self, topology: &Topology<'a>, pod: &'a Pod, destination: Destination, change: i32) {
        for group in topology.membership(pod).member_of.iter().filter(|group| topology.counts(**group, pod)) {
            self.add(topology, slice::from_ref(group), destination, change);
        }
    }

    pub fn add(&mut self, topology: &Topology, groups: &[GroupIndex], destination: Destination, change: i32) {
        for &group in groups {
            self.totals[group] += change;
            if let Some(domain) = topology.groups[group].domain_of(destination) {
                self.by_domain[domain] += change;
            }
        }
    }
}
