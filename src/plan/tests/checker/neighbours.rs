//! The filters that depend on other pods: affinity, anti-affinity and topology spread.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Layout, PodOnNode, rules::*};

impl Layout<'_> {
    /// The filter that keeps the pod from its node while `running` are the pods that run.
    pub(super) fn objection(&self, placed: PodOnNode, running: &[PodOnNode]) -> Option<&'static str> {
        if !self.meets_affinity(placed, running) {
            Some("pod affinity")
        } else if running.iter().any(|other| self.repels(placed, *other) || self.repels(*other, placed)) {
            Some("pod anti-affinity")
        } else if !self.hard_spreads(placed.0).iter().all(|spread| self.keeps_skew(spread, placed, running)) {
            Some("topology spread")
        } else {
            None
        }
    }

    fn domain(&self, node: usize, term: &Value) -> Option<&str> {
        labels(&self.nodes[node])[text(&term["topologyKey"])].as_str()
    }

    fn share_domain(&self, one: usize, other: usize, term: &Value) -> bool {
        self.domain(one, term).is_some_and(|domain| self.domain(other, term) == Some(domain))
    }

    fn term_selects(&self, term: &Value, owner: &Value, pod: &Value) -> bool {
        let listed = items(&term["namespaces"]);
        let by_label = &term["namespaceSelector"];
        let is_in_scope = || {
            if listed.is_empty() && by_label.is_null() {
                return namespace(owner) == namespace(pod);
            }
            let home = Value::from(namespace(pod));
            listed.contains(&home) || selects(by_label, self.named("Namespace", &home).map_or(&Value::Null, labels))
        };
        selects(&term["labelSelector"], labels(pod)) && is_in_scope()
    }

    fn repels(&self, (owner, here): PodOnNode, (pod, there): PodOnNode) -> bool {
        let terms = items(required(&owner["spec"], "podAntiAffinity"));
        terms.iter().any(|term| self.share_domain(here, there, term) && self.term_selects(term, owner, pod))
    }

    /// Only a pod that matches every term counts. While there is none, a pod that matches its own terms may start.
    fn meets_affinity(&self, (pod, node): PodOnNode, running: &[PodOnNode]) -> bool {
        let terms = items(required(&pod["spec"], "podAffinity"));
        if terms.is_empty() {
            return true;
        }
        let matches = |other: &Value| terms.iter().all(|term| self.term_selects(term, pod, other));
        let partners: Vec<usize> = running.iter().filter(|other| matches(other.0)).map(|other| other.1).collect();
        let is_first = !partners.iter().any(|there| terms.iter().any(|term| self.domain(*there, term).is_some()));
        let is_near = |term: &Value| partners.iter().any(|there| self.share_domain(node, *there, term));
        terms.iter().all(|term| self.domain(node, term).is_some())
            && (terms.iter().all(is_near) || is_first && matches(pod))
    }

    fn keeps_skew(&self, spread: &Value, (pod, node): PodOnNode, running: &[PodOnNode]) -> bool {
        let spec = &pod["spec"];
        let spreads = self.hard_spreads(pod);
        let is_eligible = |index: usize| {
            spreads.iter().all(|spread| self.domain(index, spread).is_some())
                && (spread["nodeAffinityPolicy"] == "Ignore" || wants_node(spec, &self.nodes[index]))
                && (spread["nodeTaintsPolicy"] != "Honor" || tolerates_node(spec, &self.nodes[index]))
        };
        let is_counted = |other: &Value| {
            let agrees = |key: &str| labels(pod)[key].is_null() || labels(pod)[key] == labels(other)[key];
            selects(&spread["labelSelector"], labels(other))
                && namespace(other) == namespace(pod)
                && items(&spread["matchLabelKeys"]).iter().map(text).all(agrees)
        };
        let mut on_node = vec![0; self.nodes.len()];
        for &(other, there) in running {
            if is_counted(other) {
                on_node[there] += 1;
            }
        }
        let mut counts: BTreeMap<Option<&str>, u64> = BTreeMap::new();
        for index in (0..self.nodes.len()).filter(|index| is_eligible(*index)) {
            *counts.entry(self.domain(index, spread)).or_default() += on_node[index];
        }
        let Some(here) = counts.get(&self.domain(node, spread)) else { return false };
        let has_enough_domains = counts.len() as u64 >= spread["minDomains"].as_u64().unwrap_or(1);
        let least = counts.values().min().filter(|_| has_enough_domains).unwrap_or(&0);
        here + u64::from(is_counted(pod)) - least <= spread["maxSkew"].as_u64().unwrap()
    }

    /// A pod that declares none gets the default ones, if a Service selects it.
    fn hard_spreads(&self, pod: &Value) -> Vec<Value> {
        let mut spreads = items(&pod["spec"]["topologySpreadConstraints"]).to_vec();
        let services = self.all("Service").filter(|service| namespace(service) == namespace(pod));
        let selectors = services.map(|service| &service["spec"]["selector"]).filter(|it| has_all(labels(pod), it));
        let selector: Map<String, Value> = selectors.flat_map(|it| it.as_object().unwrap().clone()).collect();
        if spreads.is_empty() && !selector.is_empty() {
            spreads = items(&self.default_spread).to_vec();
            spreads.iter_mut().for_each(|spread| spread["labelSelector"] = json!({"matchLabels": selector}));
        }
        spreads.retain(|spread| spread["whenUnsatisfiable"] == "DoNotSchedule");
        spreads
    }
}
