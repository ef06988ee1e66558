//! Judges a history. It knows neither the scenario nor the product's code, and takes no reason from the product's word.

use std::collections::BTreeMap;

use super::history::*;

/// Shorter runs of the token turn up by chance.
const TELLING_RUN: usize = 8;
/// Requests that may be on their way before a reply tells of a squeeze.
const IN_FLIGHT: f64 = 10.0;
/// Hetzner's refill, and the trickle that goes on below the reserve.
const REQUESTS_A_SECOND: f64 = 1.3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Duplicate,
    Leak,
    Untouchable,
    DisruptionBudget,
    PoolLimit,
    RequestBudget,
    Needless,
    ReplacementFirst,
    LastReadyPod,
    Token,
    Convergence,
    /// A fault was dealt and never struck, so the run proves less than it claims.
    Coverage,
}

pub type Violation = (Rule, String);

pub fn check(history: &History) -> Vec<Violation> {
    let mut checker = Checker { history, found: Vec::new(), cluster: Cluster::default() };
    for change in &history.changes {
        checker.change(change);
    }
    for server in &history.servers {
        checker.server(server);
    }
    for (time, write) in &history.writes {
        checker.write(*time, write);
    }
    checker.calls();
    checker.output();
    checker.found
}

/// The cluster after the changes so far.
#[derive(Default)]
struct Cluster<'a> {
    classes: BTreeMap<&'a str, &'a Edition>,
    claims: BTreeMap<&'a str, &'a Claim>,
    nodes: BTreeMap<&'a str, &'a Node>,
    pods: BTreeMap<&'a str, &'a String>,
    /// The workload of each Ready pod.
    ready_pods: BTreeMap<&'a str, &'a String>,
}

struct Checker<'a> {
    history: &'a History,
    cluster: Cluster<'a>,
    found: Vec<Violation>,
}

/// Returns what was there before.
fn set<'a, T>(objects: &mut BTreeMap<&'a str, &'a T>, name: &'a str, new: &'a Option<T>) -> Option<&'a T> {
    match new {
        Some(new) => objects.insert(name, new),
        None => objects.remove(name),
    }
}

impl<'a> Checker<'a> {
    fn require(&mut self, holds: bool, rule: Rule, otherwise: String) {
        if !holds {
            self.found.push((rule, otherwise));
        }
    }

    fn pool(&self, name: &str) -> &'a Pool {
        self.history.pools.iter().find(|pool| pool.name == name).expect("the history lists every pool")
    }

    fn server_of(&self, claim: &str) -> Option<&'a Server> {
        self.history.servers.iter().rfind(|server| server.claim == claim)
    }

    fn is_outdated(&self, server: &Server) -> bool {
        self.cluster.classes.get(self.pool(&server.pool).class).is_some_and(|class| **class != server.edition)
    }

    fn is_serving(&self, name: &str) -> bool {
        self.cluster.nodes.get(name).is_some_and(|node| node.is_ready)
            && self.cluster.claims.get(name).is_some_and(|claim| !claim.is_deleting)
    }

    fn nodes_of(&self, pool: &str) -> impl Iterator<Item = (&'a str, &'a Node)> {
        let is_member = move |name: &str| self.server_of(name).is_some_and(|server| server.pool == pool);
        self.cluster.nodes.iter().map(|(name, node)| (*name, *node)).filter(move |(name, _)| is_member(name))
    }

    fn first_time(&self, wanted: Write) -> Option<Seconds> {
        self.history.writes.iter().find(|(_, write)| *write == wanted).map(|(time, _)| *time)
    }

    fn change(&mut self, change: &'a Change) {
        match change {
            Change::Class(name, edition) => {
                self.cluster.classes.insert(name, edition);
            }
            Change::Pod(name, node) => {
                set(&mut self.cluster.pods, name, node);
            }
            Change::Readiness(name, workload) => {
                if let Some(workload) = set(&mut self.cluster.ready_pods, name, workload) {
                    let is_served = self.cluster.ready_pods.values().any(|other| *other == workload);
                    let is_our_doing = self.first_time(Write::Evict(name.clone())).is_some();
                    let problem = format!("{workload} lost its last Ready pod, {name}");
                    self.require(is_served || !is_our_doing, Rule::LastReadyPod, problem);
                }
            }
            Change::Node(name, node) => {
                let was_free = set(&mut self.cluster.nodes, name, node).is_none_or(|old| old.disruption.is_none());
                if was_free && node.as_ref().is_some_and(|node| node.disruption.is_some()) {
                    self.disruption_began(name);
                }
            }
            Change::Claim(name, claim) => {
                let old = set(&mut self.cluster.claims, name, claim).cloned().unwrap_or_default();
                let Some(claim) = claim else { return };
                // A claim without a server costs nothing and serves nobody.
                let Some(server) = self.history.servers.iter().find(|it| Some(it.id) == claim.server) else { return };
                self.require(server.claim == *name, Rule::Duplicate, format!("{name} has {}'s server", server.claim));
                if claim.is_drifted && !old.is_drifted {
                    self.require(self.is_outdated(server), Rule::Needless, format!("{name} is Drifted but up to date"));
                }
                if claim.is_deleting && !old.is_deleting {
                    self.deletion_began(name, server);
                }
            }
        }
    }

    fn disruption_began(&mut self, name: &str) {
        let Some(pool) = self.server_of(name).map(|server| self.pool(&server.pool)) else { return };
        let disrupted = self.nodes_of(pool.name).filter(|(_, node)| node.is_ready && node.disruption.is_some());
        let disrupted: Vec<_> = disrupted.map(|(name, _)| name).collect();
        self.require(disrupted.len() <= pool.budget, Rule::DisruptionBudget, format!("{disrupted:?} leave at once"));
    }

    fn deletion_began(&mut self, name: &str, server: &Server) {
        if server.ended(End::ByHand) || server.ended(End::Stillborn) {
            return;
        }
        let pool = self.pool(&server.pool);
        let disruption = self.cluster.nodes.get(name).and_then(|node| node.disruption.as_ref());
        let is_empty = !self.cluster.pods.values().any(|node| *node == name);
        let cost = |names: &[String]| names.iter().filter_map(|it| self.server_of(it)).map(|it| it.hourly).sum::<f64>();
        let saves = is_empty || disruption.is_some_and(|it| cost(&it.replacements) < cost(&it.leaving));
        let has_cause = self.is_outdated(server) || (pool.steady_nodes.is_none() && saves);
        self.require(has_cause, Rule::Needless, format!("{name} was deleted, though up to date and needed"));
        if is_empty {
            return;
        }
        self.require(disruption.is_some(), Rule::DisruptionBudget, format!("{name} was drained outside the budget"));
        for replacement in disruption.iter().flat_map(|it| &it.replacements) {
            // Nobody can know at once that a server was deleted by hand.
            let is_lost = self.server_of(replacement).is_some_and(|server| server.ended(End::ByHand));
            let problem = format!("{name} was drained before {replacement} was Ready");
            self.require(is_lost || self.is_serving(replacement), Rule::ReplacementFirst, problem);
        }
        let left = self.nodes_of(pool.name).filter(|(other, _)| self.is_serving(other)).count();
        let problem = format!("{name} was drained with only {left} other nodes of its pool Ready");
        self.require(left >= pool.steady_nodes.unwrap_or(0), Rule::ReplacementFirst, problem);
    }

    fn server(&mut self, server: &Server) {
        let Server { id, claim, created, .. } = server;
        let all = &self.history.servers;
        let is_rival = |other: &Server| other.exists_at(*created) || !other.ended(End::Stillborn);
        let has_twin = all.iter().any(|other| other.claim == *claim && other.id < *id && is_rival(other));
        self.require(!has_twin, Rule::Duplicate, format!("{claim} got a second server, {id}"));

        // As in Karpenter, a claim stops counting once it is deleted, so that its pods can get their room.
        let is_leaving =
            |it: &Server| self.first_time(Write::DeleteClaim(it.claim.clone())).is_some_and(|time| time < *created);
        let counted = all.iter().filter(|it| it.pool == server.pool && it.exists_at(*created) && !is_leaving(it));
        let cores: u32 = counted.map(|it| it.cores).sum();
        let problem = format!("{claim} brought its pool to {cores} cores");
        self.require(cores <= self.pool(&server.pool).most_cores, Rule::PoolLimit, problem);

        let had_claim = self.history.changes.iter().any(|it| matches!(it, Change::Claim(name, _) if name == claim));
        let released = self.first_time(Write::ReleaseClaim(claim.clone()));
        let is_leaked = !had_claim || released.is_some_and(|time| server.exists_at(time));
        self.require(!is_leaked, Rule::Leak, format!("server {id} was left without its claim {claim}"));

        if let Some((deleted, End::Deleted)) = server.end {
            let was_given_up = self.first_time(Write::DeleteClaim(claim.clone())).is_some_and(|time| time < deleted);
            self.require(was_given_up, Rule::Needless, format!("server {id} was deleted from under {claim}"));
        }
    }

    fn write(&mut self, time: Seconds, write: &Write) {
        match write {
            Write::Node(name) | Write::DeleteClaim(name) | Write::ReleaseClaim(name) => {
                let is_ours = !self.history.untouchable_nodes.contains(name);
                self.require(is_ours, Rule::Untouchable, format!("{write:?} at {time:.1}s"));
            }
            Write::DeletePod(pod) => {
                self.found.push((Rule::DisruptionBudget, format!("{pod} was deleted, and not evicted")));
            }
            Write::Evict(pod) => {
                let node = self.history.changes.iter().find_map(|change| match change {
                    Change::Pod(name, node) if name == pod => node.clone(),
                    _ => None,
                });
                let is_due = |node| self.first_time(Write::DeleteClaim(node)).is_some_and(|deleted| deleted < time);
                let problem = format!("{pod} was evicted from {node:?}, whose claim still stood");
                self.require(node.is_none_or(is_due), Rule::ReplacementFirst, problem);
            }
        }
    }

    fn calls(&mut self) {
        let History { calls, squeezes, untouchable_servers, .. } = self.history;
        for Call { method, path, .. } in calls.iter().filter(|call| call.method != "GET") {
            let touches = path.split('/').any(|part| part.parse().is_ok_and(|id| untouchable_servers.contains(&id)));
            self.require(!touches, Rule::Untouchable, format!("{method} {path}"));
        }
        for Squeeze { during, spare } in squeezes {
            let sent = calls.iter().filter(|call| during.contains(&call.time)).count();
            let allowed = f64::from(*spare) + IN_FLIGHT + (during.end - during.start) * REQUESTS_A_SECOND;
            let problem = format!("{sent} requests during {during:.1?}, with {spare} to spare");
            self.require(sent as f64 <= allowed, Rule::RequestBudget, problem);
        }
    }

    fn output(&mut self) {
        let History { token, output, .. } = self.history;
        for (place, text) in output {
            let leaks = (TELLING_RUN..=token.len()).any(|end| text.contains(&token[end - TELLING_RUN..end]));
            self.require(!leaks, Rule::Token, format!("a part of the token is in the {place}"));
        }
    }
}
