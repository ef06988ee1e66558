//! What a pod needs of a spot, worked out once for all the pods that are alike.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    slice,
    sync::Arc,
};

use fixedbitset::FixedBitSet;

use super::{
    Scheduler,
    pack::Tally,
    spots::Spot,
    topology::{Counts, Group, GroupId, Rule},
};
use crate::model::{
    Amounts, Pod,
    amounts::VOLUMES,
    pod::{NodeTerms, Profile},
    volume::{self, Attachable},
};

/// Preferences beyond this many are ignored, as the honoured ones are kept as bits.
const MOST_PREFERENCES: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Preference {
    Spots(Rc<FixedBitSet>),
    Rule(Rule),
}

#[derive(PartialEq, Eq, Hash)]
struct Wishes {
    allowed: FixedBitSet,
    required: Vec<Rule>,
    /// The most important first.
    preferences: Vec<Preference>,
    member_of: Vec<GroupId>,
}

/// Pods with equal wishes.
pub struct PodGroup {
    wishes: Rc<Wishes>,
    by_preferences: RefCell<HashMap<u64, Rc<PodRequirements>>>,
}

/// A pod to place.
#[derive(Clone)]
pub struct Request<'a> {
    pub pod: &'a Pod,
    pub demand: Amounts,
    pub volumes: BTreeSet<Attachable<'a>>,
    pub kind: Rc<PodGroup>,
}

impl<'a> Request<'a> {
    /// What it adds to a node that may have some of its volumes already.
    pub fn demand_beside(&self, is_attached: impl Fn(&Attachable<'a>) -> bool) -> Amounts {
        self.demand.with(VOLUMES, self.volumes.iter().filter(|volume| !is_attached(volume)).count() as i64)
    }
}

/// A kind's wishes, with some of its preferences taken as requirements.
pub struct PodRequirements {
    pub allowed: FixedBitSet,
    pub member_of: Vec<GroupId>,
    pub tally: Rc<Tally>,
    /// The groups that must have a member on the same node.
    pub beside: Vec<GroupId>,
    pub domain_rules: Vec<DomainRule>,
    /// The allowed candidates, split so that those of one site are alike to every rule and count.
    pub sites: Vec<Rc<FixedBitSet>>,
}

pub struct DomainRule {
    pub rule: Rule,
    is_member: bool,
    /// For spread, the domains that have a node or could get one for this pod.
    cells: Vec<usize>,
    /// For required spread, the domains that could get a node only for other pods.
    foreign_cells: Vec<usize>,
}

/// A pod's profile, and where its volumes are.
type PodKey<'a> = (*const Profile, Vec<&'a NodeTerms>);

#[derive(Default)]
pub struct PodGroups<'a> {
    by_pod: RefCell<HashMap<PodKey<'a>, Rc<PodGroup>>>,
    by_wishes: RefCell<HashMap<Rc<Wishes>, Rc<PodGroup>>>,
}

impl PodGroup {
    pub fn preferences(&self) -> usize {
        self.wishes.preferences.len()
    }

    /// Pods are placed after those that they may spread from or want to be near. kube-scheduler takes pods in any
    /// order, so a place is safe only if it still holds once those others run.
    pub fn turn(&self) -> u8 {
        let preferred = self.wishes.preferences.iter().any(|it| matches!(it, Preference::Rule(Rule::Near(_))));
        let turns = self.wishes.required.iter().map(|rule| match rule {
            Rule::Apart(_) => 0,
            Rule::Spread { .. } => 1,
            Rule::Near(_) => 2,
        });
        turns.chain(preferred.then_some(2)).max().unwrap_or_default()
    }
}

impl<'a> Scheduler<'a> {
    /// `None` for a pod that no node would help.
    pub(super) fn request(&self, pod: &'a Pod) -> Option<Request<'a>> {
        let volumes = volume::of_pod(self.fleet.snapshot, pod).ok().filter(|_| pod.profile.unsupported.is_none())?;
        let terms: Vec<&NodeTerms> = volumes.iter().filter_map(|volume| volume.nodes.as_ref()).collect();
        let mut by_pod = self.needs.by_pod.borrow_mut();
        let kind = by_pod.entry((Arc::as_ptr(&pod.profile), terms)).or_insert_with_key(|(_, terms)| {
            let wishes = Rc::new(self.wishes(pod, terms));
            let kind = || Rc::new(PodGroup { wishes: wishes.clone(), by_preferences: RefCell::default() });
            self.needs.by_wishes.borrow_mut().entry(wishes.clone()).or_insert_with(kind).clone()
        });
        let volumes = volume::attachable(pod, &volumes);
        Some(Request { pod, demand: pod.requests.with(VOLUMES, volumes.len() as i64), volumes, kind: kind.clone() })
    }

    fn wishes(&self, pod: &'a Pod, volumes: &[&'a NodeTerms]) -> Wishes {
        let spots = &self.spots;
        let constraints = &pod.profile.constraints;
        let mut allowed = (*spots.tolerated(&constraints.tolerations, true)).clone();
        for terms in constraints.nodes.iter().chain(volumes.iter().copied()) {
            allowed.intersect_with(&spots.matching(terms));
        }
        if !pod.profile.extended.is_empty() {
            allowed.remove_range(..spots.candidates.len());
        }
        let footprint = self.topology.footprint(&pod.profile);
        let rules = self.topology.rules(pod);
        let repelled = footprint.repelled_by.iter().map(|group| Rule::Apart(*group));
        let required = rules.iter().flat_map(|rules| rules.required.iter().copied()).chain(repelled).collect();

        let untainted = spots.tolerated(&constraints.tolerations, false);
        let mut preferences = Vec::from_iter((!untainted.is_full()).then_some(Preference::Spots(untainted)));
        if let Some(rules) = rules.filter(|_| !self.fleet.snapshot.policy.ignores_preferences) {
            let mut nodes: Vec<_> = constraints.preferred_nodes.iter().collect();
            nodes.sort_by_key(|(weight, _)| -weight);
            preferences.extend(rules.preferred_spread.iter().copied().map(Preference::Rule));
            preferences.extend(nodes.iter().map(|(_, term)| Preference::Spots(spots.matching(slice::from_ref(term)))));
            preferences.extend(rules.preferred_terms.iter().copied().map(Preference::Rule));
            preferences.truncate(MOST_PREFERENCES);
        }
        Wishes { allowed, required, preferences, member_of: footprint.member_of.clone() }
    }

    /// `honored` has a bit for each of the kind's preferences.
    pub(super) fn need(&self, kind: &PodGroup, honored: u64) -> Rc<PodRequirements> {
        let mut known = kind.by_preferences.borrow_mut();
        known.entry(honored).or_insert_with(|| Rc::new(self.work_out(&kind.wishes, honored))).clone()
    }

    fn work_out(&self, wishes: &Wishes, honored: u64) -> PodRequirements {
        let groups = &self.topology.groups;
        let mut allowed = wishes.allowed.clone();
        let mut rules = wishes.required.clone();
        for (_, preference) in wishes.preferences.iter().enumerate().filter(|(bit, _)| honored >> bit & 1 == 1) {
            match preference {
                Preference::Spots(spots) => allowed.intersect_with(spots),
                Preference::Rule(rule) => rules.push(*rule),
            }
        }
        let mut tally = Tally::default();
        wishes
            .member_of
            .iter()
            .filter(|group| groups[**group].domains.is_none())
            .for_each(|group| tally.count_in(*group));
        let mut beside = Vec::new();
        let mut domain_rules = Vec::new();
        for rule in rules {
            let is_member = wishes.member_of.contains(&rule.group());
            match (rule, &groups[rule.group()].domains) {
                // A new node is always possible, so the emptiest node counts as empty.
                (Rule::Spread { group, max_skew, .. }, None) => tally.cap(group, max_skew),
                (Rule::Apart(group), None) => tally.cap(group, i32::from(is_member)),
                (Rule::Near(group), None) => beside.push(group),
                (Rule::Spread { .. }, Some(domains)) => {
                    // A preference for some nodes takes no domain out of the spread.
                    let possible =
                        self.orderable(&wishes.allowed).chain(self.spots.of_existing_node(0)..self.spots.len());
                    let cells: BTreeSet<usize> = possible.filter_map(|spot| domains.cell(spot)).collect();
                    let any = (0..self.containers.len()).filter(|_| wishes.required.contains(&rule));
                    let any: BTreeSet<usize> = any.filter_map(|spot| domains.cell(spot)).collect();
                    let foreign_cells = any.difference(&cells).copied().collect();
                    domain_rules.push(DomainRule { rule, is_member, cells: Vec::from_iter(cells), foreign_cells });
                }
                (_, Some(_)) => {
                    domain_rules.push(DomainRule { rule, is_member, cells: Vec::new(), foreign_cells: Vec::new() })
                }
            }
        }
        let concerned = wishes.member_of.iter().copied().chain(domain_rules.iter().map(|it| it.rule.group()));
        let concerned: Vec<_> = concerned.filter_map(|group| groups[group].domains.as_ref()).collect();
        let mut sites: BTreeMap<Vec<Option<usize>>, FixedBitSet> = BTreeMap::new();
        for spot in self.orderable(&allowed).filter(|spot| self.daemon_tally(*spot).admits(&tally)) {
            let signature = concerned.iter().map(|domains| domains.cell(spot)).collect();
            sites.entry(signature).or_insert_with(|| FixedBitSet::with_capacity(self.containers.len())).insert(spot);
        }
        let sites = sites.into_values().map(Rc::new).collect();
        PodRequirements {
            allowed,
            member_of: wishes.member_of.clone(),
            tally: Rc::new(tally),
            beside,
            domain_rules,
            sites,
        }
    }

    fn orderable(&self, allowed: &FixedBitSet) -> impl Iterator<Item = Spot> {
        let candidates = &self.spots.candidates;
        allowed.ones().take_while(|spot| *spot < candidates.len()).filter(|spot| !candidates[*spot].offering.sold_out)
    }

    pub(super) fn daemon_tally(&self, candidate: Spot) -> Tally {
        self.tally_of(self.spots.candidates[candidate].daemons.iter().copied())
    }

    pub(super) fn tally_of(&self, pods: impl Iterator<Item = &'a Pod>) -> Tally {
        let mut tally = Tally::default();
        let groups = pods.flat_map(|pod| self.topology.groups_counting(pod));
        groups.filter(|group| self.topology.groups[*group].domains.is_none()).for_each(|group| tally.count_in(group));
        tally
    }
}

/// A need's domain rules against the present counts.
pub struct DomainCheck<'c> {
    groups: &'c [Group<'c>],
    counts: &'c Counts,
    /// Each rule, with the range of members that the pod's domain may have.
    bounds: Vec<(Rule, i32, i32)>,
}

impl PodRequirements {
    pub fn check<'c>(&self, scheduler: &'c Scheduler, counts: &'c Counts) -> DomainCheck<'c> {
        let bounds = self.domain_rules.iter().map(|DomainRule { rule, is_member, cells, foreign_cells }| match *rule {
            Rule::Spread { max_skew, min_domains, .. } => {
                let cells = cells.iter().chain(foreign_cells.iter().filter(|cell| counts.opened.contains(**cell)));
                let has_enough = cells.clone().count() as i32 >= min_domains;
                let fewest = cells.map(|cell| counts.cells[*cell]).min().filter(|_| has_enough);
                (*rule, 0, fewest.unwrap_or(0).saturating_add(max_skew) - i32::from(*is_member))
            }
            Rule::Near(group) => (*rule, i32::from(!*is_member || counts.totals[group] > 0), i32::MAX),
            Rule::Apart(_) => (*rule, 0, 0),
        });
        DomainCheck { groups: &scheduler.topology.groups, counts, bounds: bounds.collect() }
    }

    /// The domains that its spread leaves out, and that kube-scheduler would count if they had a node.
    pub fn absent_domains(&self, counts: &Counts) -> impl Iterator<Item = (GroupId, usize)> {
        let foreign =
            self.domain_rules.iter().flat_map(|it| it.foreign_cells.iter().map(|cell| (it.rule.group(), *cell)));
        foreign.filter(|(_, cell)| !counts.opened.contains(*cell))
    }

    /// Whether a node with this tally has the company that the pod asks for.
    pub fn has_company(&self, tally: &Tally, counts: &Counts) -> bool {
        let is_first = |group: &GroupId| counts.totals[*group] == 0 && self.member_of.contains(group);
        self.beside.iter().all(|group| tally.count(*group) > 0 || is_first(group))
    }
}

impl DomainCheck<'_> {
    fn members(&self, rule: Rule, spot: Spot) -> Option<i32> {
        Some(self.counts.cells[self.groups[rule.group()].domains.as_ref()?.cell(spot)?])
    }

    pub fn broken_at(&self, spot: Spot) -> Option<Rule> {
        let holds = |&(rule, least, most): &(Rule, i32, i32)| match self.members(rule, spot) {
            Some(members) => (least..=most).contains(&members),
            None => matches!(rule, Rule::Apart(_)),
        };
        self.bounds.iter().find(|bound| !holds(bound)).map(|(rule, ..)| *rule)
    }

    /// How many of the pods that it spreads from are in the spot's domains.
    pub fn crowding(&self, spot: Spot) -> i32 {
        let spreads = self.bounds.iter().filter(|(rule, ..)| matches!(rule, Rule::Spread { .. }));
        spreads.filter_map(|(rule, ..)| self.members(*rule, spot)).sum()
    }
}
