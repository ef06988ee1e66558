//! Says, pool by pool, which constraint keeps a pod from getting a new node.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use super::{
    LaunchOption, Simulation, new_node::unmet_min_values, pack::Tally, requirements::HonoredPreferences, topology::Rule,
};
use crate::{
    api::{Meta, NodePool, Requirement, taint::Effect},
    model::{
        Amounts, Pod,
        amounts::{STORAGE, VOLUMES},
        pod::{NodeTerms, terms_match, tolerates},
        volume,
    },
    plan::capacity::{cap::Cap, extended, readiness},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UnschedulableReason {
    /// `None` where no pool could help.
    pub pool: Option<String>,
    pub reason: String,
}

impl fmt::Display for UnschedulableReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pool {
            Some(pool) => write!(formatter, "NodePool {pool}: {}", self.reason),
            None => formatter.write_str(&self.reason),
        }
    }
}

/// Keeps the launch options that pass. If none does, it fails with what `why` says of them.
fn narrow<'o, 'a>(
    options: &mut Vec<&'o LaunchOption<'a>>,
    passes: impl Fn(&LaunchOption) -> bool,
    why: impl FnOnce(&[&'o LaunchOption<'a>]) -> String,
) -> Result<(), String> {
    if !options.iter().any(|option| passes(option)) {
        return Err(why(options));
    }
    options.retain(|option| passes(option));
    Ok(())
}

impl<'a> Simulation<'a> {
    pub fn explain(&self, pod: &'a Pod) -> Vec<UnschedulableReason> {
        let snapshot = self.scheduler.fleet.snapshot;
        let for_all_pools = |reason| vec![UnschedulableReason { pool: None, reason }];
        if pod.profile.has_resource_claims && pod.node.is_none() {
            return for_all_pools(
                "it asks for dynamic resource allocation (DRA), which zimmerer does not support".to_owned(),
            );
        }
        if let Some((claim, user)) = self.scheduler.user_of_its_volume(pod) {
            return for_all_pools(format!(
                "its PersistentVolumeClaim {claim} is ReadWriteOncePod, and pod {} has it",
                user.name
            ));
        }
        if let Err(problem) = volume::of_pod(snapshot, pod) {
            return for_all_pools(problem);
        }
        let unreadable = snapshot.unreadable.iter().filter_map(|(object, problem)| {
            let pool = Some(object.strip_prefix("NodePool/")?.to_owned());
            Some(UnschedulableReason { pool, reason: format!("it cannot be read: {problem}") })
        });
        let unreadable: Vec<UnschedulableReason> = unreadable.collect();
        if snapshot.pools.is_empty() && unreadable.is_empty() {
            return for_all_pools("there is no NodePool; create one".to_owned());
        }
        let for_pool = |pool: &NodePool| {
            let otherwise = || match &pod.profile.gang {
                Some(gang) => {
                    format!("there is no room for all the pods of its scheduling group {gang}, which start together")
                }
                None => "the pods that it must be spread from or placed with have no room".to_owned(),
            };
            let reason = self.rule_out(pod, pool).err().unwrap_or_else(otherwise);
            UnschedulableReason { pool: Some(pool.name().to_owned()), reason }
        };
        snapshot.pools.values().map(|pool| for_pool(pool)).chain(unreadable).collect()
    }

    /// `None` if the pool could launch a node for the pod.
    pub fn explain_in_pool(&self, pod: &'a Pod, pool: &NodePool) -> Option<UnschedulableReason> {
        Some(UnschedulableReason { pool: Some(pool.name().to_owned()), reason: self.rule_out(pod, pool).err()? })
    }

    /// Why the pool cannot launch any node at all.
    pub fn explain_pool(&self, pool: &NodePool) -> String {
        let ruled_out = self.options_of(pool).and_then(|mut options| self.rule_out_unavailable(&mut options));
        ruled_out.err().unwrap_or_else(|| "its DaemonSets fill every server type that it can launch".to_owned())
    }

    fn options_of(&self, pool: &NodePool) -> Result<Vec<&'a LaunchOption<'a>>, String> {
        readiness::usable(self.scheduler.fleet.snapshot, pool).map_err(|cause| cause.message)?;
        let mut options = self.scheduler.destinations.options.iter().collect();
        let no_match = "its requirements match no server type that its class has a location and an image for";
        narrow(&mut options, |option| option.is_in(pool), |_| no_match.to_owned())?;
        let excluded =
            if pool.is_static() { "it is static and does not grow for pods" } else { "it is not considered here" };
        narrow(&mut options, |option| self.launchable.contains(option.index), |_| excluded.to_owned())?;
        Ok(options)
    }

    /// Applies the pod's constraints one by one, and fails with the first that leaves the pool no launch option.
    fn rule_out(&self, pod: &'a Pod, pool: &NodePool) -> Result<(), String> {
        let scheduler = self.scheduler;
        let constraints = &pod.profile.constraints;
        let mut options = self.options_of(pool)?;
        let mut backoffs = scheduler.pod_backoffs.iter().filter(|it| it.digest == pod.profile.digest);
        if let Some(backoff) = backoffs.find(|it| it.pool.name() == pool.name()) {
            return Err(backoff.message.clone());
        }
        let mut taints = pool.spec.template.spec.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
        if let Some(taint) = taints.find(|taint| !tolerates(&constraints.tolerations, taint)) {
            return Err(format!("the pod does not tolerate the taint {taint}"));
        }
        for (name, amount) in &pod.profile.extended {
            let provided = |option: &LaunchOption| option.offering.extended.get(name).copied().unwrap_or_default();
            narrow(
                &mut options,
                |option| provided(option) >= *amount,
                |options| match options.iter().map(|option| provided(option)).max().unwrap_or_default() {
                    0 => format!(
                        "no server type provides {name}; none of the pool's Nodes has reported it, and no NodeOverlay adds it"
                    ),
                    most => format!(
                        "no server type provides {} of {name} (the most is {})",
                        extended::quantity(name, *amount),
                        extended::quantity(name, most)
                    ),
                },
            )?;
        }
        let volumes = volume::of_pod(scheduler.fleet.snapshot, pod)?;
        let of_volumes = volumes.iter().filter_map(|volume| Some(("its volume", volume.nodes.as_ref()?)));
        for (who, terms) in constraints.nodes.iter().map(|terms| ("the pod", terms)).chain(of_volumes) {
            narrow(
                &mut options,
                |option| terms_match(terms, &option.labels),
                |options| format!("{who} needs {}", unmet_terms(terms, options)),
            )?;
        }
        let request = scheduler.request(pod).ok_or("the pod cannot be planned for")?;
        narrow(&mut options, |it| request.demand.fits_in(&it.room), |options| too_small(request.demand, options))?;
        let requirements = scheduler.requirements(&request.group, HonoredPreferences::NONE);
        narrow(
            &mut options,
            |option| requirements.allowed.contains(option.index.into()),
            |_| "the pod's DRA devices are only known to be on the nodes of its own pool".to_owned(),
        )?;
        narrow(
            &mut options,
            |option| scheduler.containers[option.index].tally.admits(&requirements.tally),
            |_| "a DaemonSet on its nodes takes the pod's host port or extended resource, or repels it".to_owned(),
        )?;
        if let Some(&group) = requirements.same_node_as.first()
            && !requirements.has_affine_pods(&Tally::default(), &self.counts)
        {
            let rule = scheduler.topology.describe(Rule::Affinity(group));
            narrow(
                &mut options,
                |option| requirements.options_with_affine_daemons.contains(option.index),
                |_| format!("{rule} needs a node that has a matching pod and room beside it"),
            )?;
        }
        let check = requirements.check(scheduler, &self.counts);
        narrow(
            &mut options,
            |option| check.broken_at(option.index.into()).is_none(),
            |options| {
                let broken = options.iter().find_map(|option| check.broken_at(option.index.into()));
                let rule = broken.map(|rule| scheduler.topology.describe(rule)).unwrap_or_default();
                format!("{rule} rules out every new node")
            },
        )?;
        self.rule_out_unavailable(&mut options)?;
        if scheduler.has_min_values
            && let Some(first) = options.first()
            && let Some(requirement) = unmet_min_values(first, &options)
        {
            return Err(format!("too few choices suit the pod to meet minValues on {}", requirement.key));
        }
        Ok(())
    }

    fn rule_out_unavailable(&self, options: &mut Vec<&LaunchOption>) -> Result<(), String> {
        narrow(
            options,
            |option| !option.offering.sold_out,
            |options| {
                let offerings = options.iter().take(3).map(|option| &option.offering);
                let named: Vec<_> = offerings.map(|it| format!("{} in {}", it.server_type.name, it.location)).collect();
                format!("every server type that would do is sold out ({})", named.join(", "))
            },
        )?;
        narrow(
            options,
            |option| self.exceeded_cap(option.index).is_none(),
            |options| options.iter().find_map(|it| self.exceeded_cap(it.index)).map(Cap::message).unwrap_or_default(),
        )
    }
}

fn too_small(demand: Amounts, options: &[&LaunchOption]) -> String {
    let most = options.iter().fold(Amounts::default(), |most, option| most.zip(option.room, i64::max));
    let shown = most.with(STORAGE, if demand[STORAGE] > 0 { most[STORAGE] } else { 0 }).with(VOLUMES, 0);
    format!("no server type has room for {demand} (the most, after DaemonSets, is {shown})")
}

/// Names the requirement of each term that the launch options fail.
fn unmet_terms(terms: &NodeTerms, options: &[&LaunchOption]) -> String {
    let unmet: Vec<String> = terms.iter().filter_map(|term| check_term(term, options.to_vec()).err()).collect();
    if unmet.is_empty() { "a node that its empty node affinity cannot match".to_owned() } else { unmet.join("; or ") }
}

/// Fails with the first requirement that no option meets, and the values that the options have instead.
fn check_term(term: &[Requirement], mut options: Vec<&LaunchOption>) -> Result<(), String> {
    for requirement in term {
        narrow(
            &mut options,
            |option| requirement.matches(&option.labels),
            |options| {
                let values = options.iter().filter_map(|option| option.labels.get(&requirement.key));
                let values: BTreeSet<&str> = values.map(String::as_str).collect();
                let offered = values.into_iter().take(6).collect::<Vec<_>>().join(", ");
                let offered = if offered.is_empty() { "no such label" } else { &offered };
                format!("{requirement}, and the pool's nodes would have {offered}")
            },
        )?;
    }
    Ok(())
}
