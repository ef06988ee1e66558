//! The checker passes a sound rollout, and names the rule that each spoiled copy of it breaks.

use super::{
    checker::{Rule, check},
    history::*,
};

fn edition(label: &str) -> Edition {
    Edition { label: label.into(), ..Edition::default() }
}

fn server(id: i64, claim: &str, label: &str, created: Seconds) -> Server {
    Server {
        id,
        claim: claim.into(),
        pool: "web".into(),
        cores: 2,
        hourly: 1.0,
        edition: edition(label),
        created,
        end: None,
    }
}

fn claim(name: &str, server: i64, is_drifted: bool, is_deleting: bool) -> Change {
    Change::Claim(name.into(), Some(Claim { pool: "web".into(), server: Some(server), is_drifted, is_deleting }))
}

fn node(name: &str, replacements: Option<&[&str]>) -> Change {
    let replacements = replacements.map(|names| names.iter().map(|name| name.to_string()).collect());
    let disruption = replacements.map(|replacements| Disruption { leaving: vec![name.into()], replacements });
    Change::Node(name.into(), Some(Node { is_ready: true, disruption }))
}

fn call(method: &str, path: &str) -> Call {
    Call { time: 1.0, method: method.into(), path: path.into() }
}

const EDIT: usize = 4;
const MARKED: usize = 6;
const JOINED: usize = 8;

/// `new` replaces `old` after an edit.
fn rollout() -> History {
    History {
        pools: vec![Pool { name: "web", class: "web", budget: 1, most_cores: 4, steady_nodes: Some(1) }],
        changes: vec![
            Change::Class("web".into(), edition("1")),
            claim("old", 1, false, false),
            node("old", None),
            Change::Pod("pod".into(), Some("old".into())),
            Change::Class("web".into(), edition("2")),
            claim("old", 1, true, false),
            node("old", Some(&["new"])),
            claim("new", 2, false, false),
            node("new", None),
            claim("old", 1, true, true),
        ],
        servers: vec![
            Server { end: Some((5.0, End::Deleted)), ..server(1, "old", "1", 1.0) },
            server(2, "new", "2", 2.0),
        ],
        calls: vec![call("GET", "/servers/9"), call("DELETE", "/servers/1")],
        writes: vec![
            (3.0, Write::DeleteClaim("old".into())),
            (4.0, Write::Evict("pod".into())),
            (6.0, Write::ReleaseClaim("old".into())),
        ],
        squeezes: vec![Squeeze { during: 0.0..2.0, spare: 0 }],
        untouchable_servers: vec![9],
        untouchable_nodes: vec!["foreign".into()],
        token: "abcdefghijklmnopqrstuvwxyz".into(),
        output: vec![("log", "limit reached for ********".into())],
    }
}

#[test]
fn the_checker_names_the_rule_that_a_history_breaks() {
    assert_eq!(check(&rollout()), []);
    type Spoil = fn(&mut History);
    let spoiled: [(Rule, Spoil); 19] = [
        (Rule::Duplicate, |it| it.servers.push(server(3, "new", "2", 7.0))),
        (Rule::Leak, |it| it.servers[0].end = None),
        (Rule::Leak, |it| it.servers.push(server(3, "orphan", "2", 7.0))),
        (Rule::Untouchable, |it| it.calls.push(call("POST", "/servers/9/actions/poweron"))),
        (Rule::Untouchable, |it| it.writes.push((7.0, Write::Node("foreign".into())))),
        (Rule::DisruptionBudget, |it| it.changes.push(node("new", Some(&[])))),
        (Rule::DisruptionBudget, |it| _ = it.changes.remove(MARKED)),
        (Rule::DisruptionBudget, |it| it.writes.push((7.0, Write::DeletePod("pod".into())))),
        (Rule::PoolLimit, |it| it.servers[1].cores = 4),
        (Rule::RequestBudget, |it| it.calls.extend(vec![call("GET", "/servers"); 20])),
        (Rule::Needless, |it| _ = it.changes.remove(EDIT)),
        (Rule::Needless, |it| it.changes.push(claim("new", 2, true, false))),
        (Rule::Needless, |it| it.changes.push(claim("new", 2, false, true))),
        (Rule::Needless, |it| it.servers[1].end = Some((7.0, End::Deleted))),
        (Rule::ReplacementFirst, |it| it.changes.swap(JOINED, JOINED + 1)),
        (Rule::ReplacementFirst, |it| _ = it.changes.splice(MARKED..=JOINED, [node("old", Some(&[]))]).count()),
        (Rule::ReplacementFirst, |it| it.writes[1].0 = 2.0),
        (Rule::LastReadyPod, |it| {
            it.changes.extend([Some("web".into()), None].map(|workload| Change::Readiness("pod".into(), workload)));
        }),
        (Rule::Token, |it| it.output.push(("events", "limit reached for klmnopqr".into()))),
    ];
    for (index, (rule, spoil)) in spoiled.into_iter().enumerate() {
        let mut history = rollout();
        spoil(&mut history);
        let found = check(&history);
        assert!(found.iter().any(|(broken, _)| *broken == rule), "history {index} breaks {rule:?}, not only {found:?}");
    }
}
