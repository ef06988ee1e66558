//! The rules that relate pods to other pods, and the counting that they need.
//!
//! A *group* is a set of pods that some rule counts, either per node or per domain of a topology key. Every pod is a
//! member of some groups and brings some rules.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use fixedbitset::FixedBitSet;

use super::spots::{Spot, Spots};
use crate::{
    api::{Operator, names::label},
    model::{
        Pod, Snapshot,
        fleet::Fleet,
        pod::{HostPort, NodeTerms, PodSelector, PodTerm, Profile, Spread, Toleration},
    },
};

pub type GroupId = usize;
/// The domain of each spot under one topology key, and how many domains there are.
type Numbering = (Rc<Vec<Option<u32>>>, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Spread {
        group: GroupId,
        max_skew: i32,
        min_domains: i32,
    },
    /// Only where the group has a member, or anywhere for its first one.
    Near(GroupId),
    /// Only where the group has no other member.
    Apart(GroupId),
}

impl Rule {
    pub fn group(self) -> GroupId {
        let (Self::Spread { group, .. } | Self::Near(group) | Self::Apart(group)) = self;
        group
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Members<'a> {
    /// The pods that all the selectors match.
    Selected(Vec<&'a PodSelector>),
    /// Like `Selected`, but only running pods, and only on the nodes that the spreading pod considers.
    Spread { pods: &'a PodSelector, keys: Vec<&'a str>, nodes: Option<&'a NodeTerms>, taints: Option<&'a [Toleration]> },
    /// The pods whose required anti-affinity repels what the selector matches.
    Repelling(&'a PodSelector),
    /// The pods that bind a port on this address, on all addresses, or on any at all.
    Port(i32, &'a str, Binding<'a>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Binding<'a> {
    One(&'a str),
    All,
    Any,
}

pub struct Group<'a> {
    pub key: &'a str,
    members: Members<'a>,
    /// `None` for a group that is counted per node.
    pub domains: Option<Domains>,
}

pub struct Domains {
    /// By spot. `None` where the label is missing.
    of_spot: Rc<Vec<Option<u32>>>,
    counted_on: Option<FixedBitSet>,
    /// Where the group's counts start in `Counts`.
    offset: usize,
}

impl Domains {
    /// Where in `Counts` a member on this spot is counted.
    pub fn cell(&self, spot: Spot) -> Option<usize> {
        let counted = self.counted_on.as_ref().is_none_or(|counted| counted.contains(spot));
        self.of_spot[spot].filter(|_| counted).map(|domain| self.offset + domain as usize)
    }
}

/// A pod's part in the groups.
#[derive(Default)]
pub struct Footprint {
    pub member_of: Vec<GroupId>,
    /// The groups that repel the pod.
    pub repelled_by: Vec<GroupId>,
}

/// A pod's own rules: the required ones, and the preferred ones with the weightiest first.
#[derive(Default)]
pub struct Rules {
    pub required: Vec<Rule>,
    pub preferred_spread: Vec<Rule>,
    pub preferred_terms: Vec<Rule>,
}

pub struct Topology<'a> {
    snapshot: &'a Snapshot,
    pub groups: Vec<Group<'a>>,
    ids: HashMap<(&'a str, Members<'a>), GroupId>,
    /// The groups that a pod with this label may concern, which spares matching every selector with every pod.
    by_label: HashMap<(&'a str, &'a str), Vec<GroupId>>,
    unindexed: Vec<GroupId>,
    domains_of_key: HashMap<&'a str, Numbering>,
    cells: usize,
    rules: HashMap<*const Profile, Rules>,
    footprints: RefCell<HashMap<*const Profile, Rc<Footprint>>>,
}

impl<'a> Topology<'a> {
    pub fn new(fleet: &Fleet<'a>, spots: &Spots<'a>, pods: &[&'a Pod]) -> Self {
        let mut topology = Self {
            snapshot: fleet.snapshot,
            groups: Vec::new(),
            ids: HashMap::new(),
            by_label: HashMap::new(),
            unindexed: Vec::new(),
            domains_of_key: HashMap::new(),
            cells: 0,
            rules: HashMap::new(),
            footprints: RefCell::default(),
        };
        for pod in pods {
            if !topology.rules.contains_key(&Arc::as_ptr(&pod.profile)) {
                let rules = topology.register(spots, &pod.profile);
                topology.rules.insert(Arc::as_ptr(&pod.profile), rules);
            }
        }
        for pod in fleet.state_nodes.iter().flat_map(|state_node| &state_node.pods).chain(pods) {
            for term in required(&pod.profile.constraints.anti_affinity) {
                topology.group(spots, &term.topology_key, Members::Repelling(&term.pods));
            }
        }
        topology
    }

    pub fn rules(&self, pod: &Pod) -> Option<&Rules> {
        self.rules.get(&Arc::as_ptr(&pod.profile))
    }

    pub fn no_counts(&self) -> Counts {
        Counts {
            cells: vec![0; self.cells],
            totals: vec![0; self.groups.len()],
            opened: FixedBitSet::with_capacity(self.cells),
        }
    }

    fn register(&mut self, spots: &Spots<'a>, profile: &'a Profile) -> Rules {
        let constraints = &profile.constraints;
        let mut rules = Rules::default();
        // kube-scheduler counts a pod for required affinity only if it matches every required term.
        let all_required: Vec<_> = required(&constraints.affinity).map(|term| &term.pods).collect();
        let mut preferred = Vec::new();
        let near = constraints.affinity.iter().map(|term| (term, true));
        for (term, is_near) in near.chain(constraints.anti_affinity.iter().map(|term| (term, false))) {
            let selectors = if is_near && term.weight.is_none() { all_required.clone() } else { vec![&term.pods] };
            let group = self.group(spots, &term.topology_key, Members::Selected(selectors));
            let rule = if is_near { Rule::Near(group) } else { Rule::Apart(group) };
            match term.weight {
                Some(weight) => preferred.push((weight, rule)),
                None => rules.required.push(rule),
            }
        }
        preferred.sort_by_key(|(weight, _)| -weight);
        rules.preferred_terms = preferred.into_iter().map(|(_, rule)| rule).collect();
        for spread in &constraints.spread {
            let alike = constraints.spread.iter().filter(|other| other.required == spread.required);
            let members = Members::Spread {
                pods: &spread.pods,
                keys: alike.map(|other| &*other.topology_key).collect(),
                nodes: constraints.nodes.as_ref().filter(|_| spread.honors_node_affinity),
                taints: spread.honors_taints.then_some(&constraints.tolerations),
            };
            let Spread { max_skew, min_domains, .. } = *spread;
            let rule = Rule::Spread { group: self.group(spots, &spread.topology_key, members), max_skew, min_domains };
            if spread.required { &mut rules.required } else { &mut rules.preferred_spread }.push(rule);
        }
        for HostPort { port, protocol, address } in &constraints.host_ports {
            let rivals =
                address.as_ref().map_or(vec![Binding::Any], |address| vec![Binding::One(address), Binding::All]);
            for rival in rivals {
                rules.required.push(Rule::Apart(self.group(
                    spots,
                    label::HOSTNAME,
                    Members::Port(*port, protocol, rival),
                )));
            }
        }
        rules
    }

    fn group(&mut self, spots: &Spots<'a>, key: &'a str, members: Members<'a>) -> GroupId {
        let identity = (key, members);
        if let Some(id) = self.ids.get(&identity) {
            return *id;
        }
        let id = self.groups.len();
        let members = identity.1.clone();
        self.ids.insert(identity, id);
        let selector = match &members {
            Members::Selected(selectors) => selectors.first().copied(),
            Members::Spread { pods, .. } | Members::Repelling(pods) => Some(*pods),
            Members::Port(..) => None,
        };
        let mut requirements = selector.into_iter().flat_map(|selector| &selector.labels).flatten();
        // The last one tends to be the most specific: it is where matchLabelKeys end up.
        match requirements.rfind(|requirement| requirement.operator == Operator::In) {
            Some(indexed) => {
                indexed
                    .values
                    .iter()
                    .for_each(|value| self.by_label.entry((&indexed.key, value)).or_default().push(id));
            }
            None if selector.is_some() => self.unindexed.push(id),
            None => {}
        }
        let domains = (key != label::HOSTNAME).then(|| self.domains(spots, key, &members));
        self.groups.push(Group { key, members, domains });
        id
    }

    fn domains(&mut self, spots: &Spots<'a>, key: &'a str, members: &Members<'a>) -> Domains {
        let (of_spot, count) = Self::domains_of(&mut self.domains_of_key, spots, key);
        let mut counted_on = None;
        if let Members::Spread { keys, nodes, taints, .. } = members {
            let mut counted = spots.select(|_| true);
            for other in keys.iter().filter(|other| **other != key && **other != label::HOSTNAME) {
                let (labelled, _) = Self::domains_of(&mut self.domains_of_key, spots, other);
                counted.intersect_with(&spots.select(|spot| labelled[spot].is_some()));
            }
            let filters = nodes.map(|terms| spots.matching(terms)).into_iter();
            filters
                .chain(taints.map(|taints| spots.tolerated(taints, true)))
                .for_each(|it| counted.intersect_with(&it));
            counted_on = Some(counted);
        }
        self.cells += count;
        Domains { of_spot, counted_on, offset: self.cells - count }
    }

    fn domains_of(known: &mut HashMap<&'a str, Numbering>, spots: &Spots, key: &'a str) -> Numbering {
        let number = || {
            let mut numbers = HashMap::new();
            let mut number_of = |spot| {
                let next = numbers.len() as u32;
                Some(*numbers.entry(spots.labels(spot).get(key)?).or_insert(next))
            };
            let of_spot = (0..spots.len()).map(&mut number_of).collect();
            (Rc::new(of_spot), numbers.len())
        };
        known.entry(key).or_insert_with(number).clone()
    }

    pub fn footprint(&self, profile: &'a Arc<Profile>) -> Rc<Footprint> {
        let mut footprints = self.footprints.borrow_mut();
        footprints.entry(Arc::as_ptr(profile)).or_insert_with(|| Rc::new(self.trace(profile))).clone()
    }

    fn trace(&self, profile: &'a Profile) -> Footprint {
        let namespace = self.snapshot.namespaces.get(&profile.namespace).map(|labels| &**labels);
        let selects = |selector: &PodSelector| selector.selects(profile, namespace);
        let indexed = profile.labels.iter().filter_map(|(key, value)| self.by_label.get(&(&**key, &**value))).flatten();
        let mut member_of = BTreeSet::new();
        let mut repelled_by = BTreeSet::new();
        for &id in indexed.chain(&self.unindexed) {
            match &self.groups[id].members {
                Members::Selected(selectors) if selectors.iter().all(|it| selects(it)) => member_of.insert(id),
                Members::Spread { pods, .. } if selects(pods) => member_of.insert(id),
                Members::Repelling(pods) if selects(pods) => repelled_by.insert(id),
                _ => false,
            };
        }
        let constraints = &profile.constraints;
        let repelling =
            required(&constraints.anti_affinity).map(|term| (&*term.topology_key, Members::Repelling(&term.pods)));
        let ports = constraints.host_ports.iter().flat_map(|HostPort { port, protocol, address }| {
            let bindings = [Binding::Any, address.as_deref().map_or(Binding::All, Binding::One)];
            bindings.map(|binding| (label::HOSTNAME, Members::Port(*port, protocol, binding)))
        });
        member_of.extend(repelling.chain(ports).filter_map(|identity| self.ids.get(&identity)));
        Footprint { member_of: member_of.into_iter().collect(), repelled_by: repelled_by.into_iter().collect() }
    }

    /// The groups that count a pod which already has a node.
    pub fn groups_counting(&self, pod: &'a Pod) -> Vec<GroupId> {
        let counts =
            |id: &GroupId| pod.deleted.is_none() || !matches!(self.groups[*id].members, Members::Spread { .. });
        self.footprint(&pod.profile).member_of.iter().copied().filter(counts).collect()
    }

    pub fn describe(&self, rule: Rule) -> String {
        let group = &self.groups[rule.group()];
        match (rule, &group.members) {
            (_, Members::Port(port, ..)) => format!("host port {port}"),
            (_, Members::Repelling(_)) => format!("another pod's anti-affinity on {}", group.key),
            (Rule::Spread { .. }, _) => format!("its topology spread over {}", group.key),
            (Rule::Near(_), _) => format!("its pod affinity on {}", group.key),
            (Rule::Apart(_), _) => format!("its pod anti-affinity on {}", group.key),
        }
    }
}

fn required(terms: &[PodTerm]) -> impl Iterator<Item = &PodTerm> {
    terms.iter().filter(|term| term.weight.is_none())
}

/// How many members each group has, in each domain and in all.
#[derive(Clone)]
pub struct Counts {
    pub cells: Vec<i32>,
    pub totals: Vec<i32>,
    /// The cells whose domain gets its first node in this plan, for other pods than those that spread over it.
    pub opened: FixedBitSet,
}

impl Counts {
    pub fn add(&mut self, topology: &Topology, groups: &[GroupId], spot: Spot, change: i32) {
        for &group in groups {
            self.totals[group] += change;
            if let Some(cell) = topology.groups[group].domains.as_ref().and_then(|domains| domains.cell(spot)) {
                self.cells[cell] += change;
            }
        }
    }
}
