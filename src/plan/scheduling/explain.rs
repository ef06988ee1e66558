//! Says, pool by pool, which constraint keeps a pod from getting a new node.

use std::fmt;

use serde::Serialize;

use super::{Simulation, new_node::unmet_min_values, pack::Tally, spots::Spot, topology::Rule};
use crate::{
    api::{Meta, NodePool, taint::Effect},
    model::{
        Amounts, Pod,
        amounts::VOLUMES,
        pod::{NodeTerms, terms_match, tolerates},
        volume,
    },
    plan::capacity::readiness,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Refusal {
    /// `None` where no pool could help.
    pub pool: Option<String>,
    pub reason: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pool {
            Some(pool) => write!(formatter, "NodePool {pool}: {}", self.reason),
            None => formatter.write_str(&self.reason),
        }
    }
}

/// Keeps the spots that pass, or fails with the reason if none does.
fn narrow(
    spots: &mut Vec<Spot>,
    passes: impl Fn(Spot) -> bool,
    why: impl FnOnce(&[Spot]) -> String,
) -> Result<(), String> {
    if !spots.iter().any(|spot| passes(*spot)) {
        return Err(why(spots));
    }
    spots.retain(|spot| passes(*spot));
    Ok(())
}

impl<'a> Simulation<'a> {
    pub fn explain(&self, pod: &'a Pod) -> Vec<Refusal> {
        let snapshot = self.scheduler.fleet.snapshot;
        let hopeless =
            (pod.profile.unsupported.map(|what| format!("it asks for {what}, which zimmerer does not support")))
                .or_else(|| volume::of_pod(snapshot, pod).err())
                .or_else(|| snapshot.pools.is_empty().then(|| "there is no NodePool; create one".to_owned()));
        if let Some(reason) = hopeless {
            return vec![Refusal { pool: None, reason }];
        }
        let refusal = |pool: &NodePool| {
            let relied_on = || "the pods that it must be spread from or placed with have no room".to_owned();
            self.refusal(pod, pool)
                .unwrap_or_else(|| Refusal { pool: Some(pool.name().to_owned()), reason: relied_on() })
        };
        snapshot.pools.values().map(|pool| refusal(pool)).collect()
    }

    /// `None` if the pool could order a node for the pod.
    pub fn refusal(&self, pod: &'a Pod, pool: &NodePool) -> Option<Refusal> {
        Some(Refusal { pool: Some(pool.name().to_owned()), reason: self.rule_out(pod, pool).err()? })
    }

    /// Why the pool cannot order any node at all.
    pub fn explain_bare(&self, pool: &NodePool) -> String {
        let ruled_out = self.spots_of(pool).and_then(|mut spots| self.rule_out_supply(&mut spots));
        ruled_out.err().unwrap_or_else(|| "its DaemonSets fill every server type that it can order".to_owned())
    }

    fn spots_of(&self, pool: &NodePool) -> Result<Vec<Spot>, String> {
        let candidates = &self.scheduler.spots.candidates;
        readiness::usable(self.scheduler.fleet.snapshot, pool).map_err(|cause| cause.message)?;
        let mut spots = (0..candidates.len()).collect();
        narrow(
            &mut spots,
            |spot| candidates[spot].is_in(pool),
            |_| "its requirements match no server type that its class has a location and an image for".to_owned(),
        )?;
        narrow(
            &mut spots,
            |spot| self.orderable.contains(spot),
            |_| {
                if pool.is_static() { "it is static and does not grow for pods" } else { "it is not considered here" }
                    .to_owned()
            },
        )?;
        Ok(spots)
    }

    fn rule_out(&self, pod: &'a Pod, pool: &NodePool) -> Result<(), String> {
        let scheduler = self.scheduler;
        let candidates = &scheduler.spots.candidates;
        let constraints = &pod.profile.constraints;
        let mut spots = self.spots_of(pool)?;
        let mut taints = pool.spec.template.spec.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
        if let Some(taint) = taints.find(|taint| !tolerates(&constraints.tolerations, taint)) {
            return Err(format!("the pod does not tolerate the taint {taint}"));
        }
        if let Some(name) = pod.profile.extended.keys().next() {
            return Err(format!("no server type provides {name}"));
        }
        let volumes = volume::of_pod(scheduler.fleet.snapshot, pod)?;
        let of_volumes = volumes.iter().filter_map(|volume| Some(("its volume", volume.nodes.as_ref()?)));
        for (who, terms) in constraints.nodes.iter().map(|terms| ("the pod", terms)).chain(of_volumes) {
            let matches = |spot: Spot| terms_match(terms, &candidates[spot].labels);
            narrow(&mut spots, matches, |spots| format!("{who} needs {}", self.unmet(terms, spots)))?;
        }
        let request = scheduler.request(pod).ok_or("the pod cannot be planned for")?;
        narrow(
            &mut spots,
            |spot| request.demand.fits_in(&candidates[spot].room),
            |spots| {
                let most =
                    spots.iter().fold(Amounts::default(), |most, spot| most.zip(candidates[*spot].room, i64::max));
                let shown = most.zip(request.demand, |most, need| if need > 0 { most } else { 0 }).with(VOLUMES, 0);
                format!("no server type has room for {} (the most, after DaemonSets, is {shown})", request.demand)
            },
        )?;
        let need = scheduler.need(&request.kind, 0);
        narrow(
            &mut spots,
            |spot| scheduler.daemon_tally(spot).admits(&need.tally),
            |_| "a DaemonSet on its nodes takes the pod's host port, or repels it".to_owned(),
        )?;
        if let Some(group) = need.beside.first().filter(|_| !need.has_company(&Tally::default(), &self.counts)) {
            let rule = scheduler.topology.describe(Rule::Near(*group));
            return Err(format!("{rule} needs a node that has a matching pod and room beside it"));
        }
        let check = need.check(scheduler, &self.counts);
        narrow(
            &mut spots,
            |spot| check.broken_at(spot).is_none(),
            |spots| {
                let rule = spots.iter().find_map(|spot| check.broken_at(*spot));
                format!(
                    "{} rules out every new node",
                    rule.map(|rule| scheduler.topology.describe(rule)).unwrap_or_default()
                )
            },
        )?;
        self.rule_out_supply(&mut spots)?;
        let remaining: Vec<_> = spots.iter().map(|spot| &candidates[*spot]).collect();
        match remaining
            .first()
            .and_then(|first| unmet_min_values(first, &remaining))
            .filter(|_| scheduler.has_min_values)
        {
            Some(requirement) => Err(format!("too few choices suit the pod to meet minValues on {}", requirement.key)),
            None => Ok(()),
        }
    }

    fn rule_out_supply(&self, spots: &mut Vec<Spot>) -> Result<(), String> {
        let scheduler = self.scheduler;
        narrow(
            spots,
            |spot| !scheduler.spots.candidates[spot].offering.sold_out,
            |spots| {
                let offerings = spots.iter().take(3).map(|spot| &scheduler.spots.candidates[*spot].offering);
                let named: Vec<_> = offerings.map(|it| format!("{} in {}", it.server_type.name, it.location)).collect();
                format!("every server type that would do is sold out ({})", named.join(", "))
            },
        )?;
        narrow(
            spots,
            |spot| self.ceiling_against(spot).is_none(),
            |spots| {
                let ceiling = spots.iter().find_map(|spot| self.ceiling_against(*spot));
                ceiling.map(|ceiling| scheduler.ceilings[ceiling].0.message()).unwrap_or_default()
            },
        )
    }

    /// The requirement of each term that the spots fail, with what they have instead.
    fn unmet(&self, terms: &NodeTerms, spots: &[Spot]) -> String {
        let labels = |spot: &Spot| self.scheduler.spots.labels(*spot);
        let of_term = |term: &Vec<crate::api::Requirement>| {
            let mut spots = spots.to_vec();
            term.iter().find_map(|requirement| {
                let failed = narrow(
                    &mut spots,
                    |spot| requirement.matches(labels(&spot)),
                    |spots| {
                        let values = spots.iter().filter_map(|spot| labels(spot).get(&requirement.key));
                        let values: std::collections::BTreeSet<&str> = values.map(String::as_str).collect();
                        let offered = values.into_iter().take(6).collect::<Vec<_>>().join(", ");
                        let offered = if offered.is_empty() { "no such label" } else { &offered };
                        format!("{requirement}, and the pool's nodes would have {offered}")
                    },
                );
                failed.err()
            })
        };
        let unmet: Vec<String> = terms.iter().filter_map(of_term).collect();
        if unmet.is_empty() {
            "a node that its empty node affinity cannot match".to_owned()
        } else {
            unmet.join("; or ")
        }
    }
}
