//! `SCHEDULER_CONFIG`, in Karpenter's format: the part of kube-scheduler's configuration that planning has to know.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SchedulerConfig {
    pod_topology_spread: Option<SpreadDefaults>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SpreadDefaults {
    #[serde(default)]
    default_constraints: Vec<DefaultConstraint>,
}

/// A topology spread constraint, but for its `labelSelector`, which follows from each pod.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DefaultConstraint {
    pub max_skew: i32,
    pub topology_key: String,
    pub when_unsatisfiable: WhenUnsatisfiable,
    pub min_domains: Option<i32>,
    pub node_affinity_policy: Option<NodeInclusion>,
    pub node_taints_policy: Option<NodeInclusion>,
    /// kube-scheduler takes it, and then overwrites the selector that it would add to.
    #[serde(default, rename = "matchLabelKeys")]
    _match_label_keys: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum NodeInclusion {
    Honor,
    Ignore,
}

impl SchedulerConfig {
    /// Takes YAML or JSON. Empty stands for unset.
    pub fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str = "write it like {podTopologySpread: {defaultConstraints: [{maxSkew: 1, topologyKey: \
            topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]}}";
        let malformed = |problem: String| format!("{}; {FORM}", problem.lines().next().unwrap_or_default());
        let value: serde_json::Value = serde_saphyr::from_str(text).map_err(|error| malformed(error.to_string()))?;
        let config: Option<Self> = serde_path_to_error::deserialize(value).map_err(|error| {
            let problem = error.inner().to_string();
            // The decoder's other messages name Rust types.
            let is_plain = problem.starts_with("unknown") || problem.starts_with("missing");
            malformed(format!("{}: {}", error.path(), if is_plain { &problem } else { "it has the wrong type" }))
        })?;
        let config = config.unwrap_or_default();
        let all = config.default_constraints();
        for (position, constraint) in all.iter().enumerate() {
            let is_alike = |other: &DefaultConstraint| {
                other.topology_key == constraint.topology_key
                    && other.when_unsatisfiable == constraint.when_unsatisfiable
            };
            let problem = if constraint.max_skew < 1 || constraint.min_domains.is_some_and(|least| least < 1) {
                "maxSkew and minDomains must be at least 1"
            } else if constraint.topology_key.is_empty() {
                "topologyKey must name a label"
            } else if all[..position].iter().any(is_alike) {
                "an earlier constraint has the same topologyKey and whenUnsatisfiable; keep one"
            } else {
                continue;
            };
            return Err(format!("podTopologySpread.defaultConstraints[{position}]: {problem}"));
        }
        Ok(config)
    }

    pub fn default_constraints(&self) -> &[DefaultConstraint] {
        self.pod_topology_spread.as_ref().map_or(&[], |spread| &spread.default_constraints)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONES: &str = "{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}";

    fn parse(constraints: &str) -> Result<SchedulerConfig, String> {
        SchedulerConfig::parse(&format!("podTopologySpread:\r\n  defaultConstraints: [{constraints}]\r\n"))
    }

    #[test]
    fn yaml_json_and_nothing_are_read() {
        assert_eq!(parse(ZONES).unwrap().default_constraints().len(), 1);
        for empty in ["", " \n", "{}", "# none", r#"{"podTopologySpread": {"defaultConstraints": []}}"#] {
            assert!(SchedulerConfig::parse(empty).unwrap().default_constraints().is_empty(), "{empty:?}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (constraints, expected) in [
            (ZONES.replace("maxSkew", "labelSelector: {}, maxSkew"), "unknown field `labelSelector`"),
            (ZONES.replace("DoNotSchedule", "Never"), "[0].whenUnsatisfiable: unknown variant"),
            (ZONES.replace('1', "0"), "at least 1"),
            (ZONES.replace('1', "one"), "[0].maxSkew: it has the wrong type"),
            (format!("{ZONES}, {ZONES}"), "[1]: an earlier constraint"),
            ("{".to_owned(), "write it like"),
        ] {
            let problem = parse(&constraints).unwrap_err();
            assert!(problem.contains(expected), "{problem}");
        }
    }
}
