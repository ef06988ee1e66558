//! What a manifest means to kube-scheduler: quantities, requests, selectors, taints and ports.

use std::collections::BTreeMap;

use serde_json::Value;

/// In thousandths, by resource name.
pub type Resources = BTreeMap<String, i128>;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap_or("default")
}

pub fn labels(object: &Value) -> &Value {
    &object["metadata"]["labels"]
}

pub fn resources(list: &Value) -> Resources {
    let thousandths = |quantity: &str| {
        let (digits, unit) = quantity.split_at(quantity.find(char::is_alphabetic).unwrap_or(quantity.len()));
        let scale: i128 = match unit {
            "m" => 1,
            "" => 1000,
            "Ki" => 1000 << 10,
            "Mi" => 1000 << 20,
            "Gi" => 1000 << 30,
            _ => panic!("unknown unit in {quantity}"),
        };
        digits.parse::<i128>().unwrap() * scale
    };
    list.as_object().into_iter().flatten().map(|(name, amount)| (name.clone(), thousandths(text(amount)))).collect()
}

pub fn add(total: &mut Resources, more: &Resources) {
    for (name, amount) in more {
        *total.entry(name.clone()).or_default() += amount;
    }
}

fn raise(peak: &mut Resources, other: &Resources) {
    for (name, amount) in other {
        let entry = peak.entry(name.clone()).or_default();
        *entry = (*entry).max(*amount);
    }
}

fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

/// The most that the pod uses at any stage of its life. The API server makes a limit the default request.
pub fn requests(spec: &Value) -> Resources {
    let of = |container: &Value| {
        let mut wanted = resources(&container["resources"]["limits"]);
        wanted.extend(resources(&container["resources"]["requests"]));
        wanted
    };
    let mut running = Resources::new();
    let mut peak = Resources::new();
    for container in items(&spec["initContainers"]) {
        let mut stage = running.clone();
        add(&mut stage, &of(container));
        raise(&mut peak, &stage);
        if is_sidecar(container) {
            running = stage;
        }
    }
    for container in items(&spec["containers"]) {
        add(&mut running, &of(container));
    }
    raise(&mut peak, &running);
    peak.extend(resources(&spec["resources"]["requests"]));
    add(&mut peak, &resources(&spec["overhead"]));
    peak.insert("pods".to_owned(), 1000);
    peak
}

pub fn meets(labels: &Value, expression: &Value) -> bool {
    let actual = &labels[text(&expression["key"])];
    let values = items(&expression["values"]);
    let numbers = || text(actual).parse::<i64>().ok().zip(text(&values[0]).parse::<i64>().ok());
    match text(&expression["operator"]) {
        // A StorageClass's topology has no operator.
        "In" | "" => values.contains(actual),
        "NotIn" => !values.contains(actual),
        "Exists" => !actual.is_null(),
        "DoesNotExist" => actual.is_null(),
        "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers().is_some_and(|(actual, bound)| actual < bound),
        other => panic!("unknown operator {other}"),
    }
}

pub fn meets_all(labels: &Value, expressions: &Value) -> bool {
    items(expressions).iter().all(|expression| meets(labels, expression))
}

pub fn has_all(labels: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

/// A missing selector selects nothing, and an empty one everything.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    !selector.is_null() && has_all(labels, &selector["matchLabels"]) && meets_all(labels, &selector["matchExpressions"])
}

pub fn node_selector_allows(selector: &Value, node: &Value) -> bool {
    let allows = |term: &Value| {
        !items(&term["matchExpressions"]).is_empty() && meets_all(labels(node), &term["matchExpressions"])
    };
    selector.is_null() || items(&selector["nodeSelectorTerms"]).iter().any(allows)
}

pub fn required<'a>(spec: &'a Value, affinity: &str) -> &'a Value {
    &spec["affinity"][affinity]["requiredDuringSchedulingIgnoredDuringExecution"]
}

pub fn wants_node(spec: &Value, node: &Value) -> bool {
    has_all(labels(node), &spec["nodeSelector"]) && node_selector_allows(required(spec, "nodeAffinity"), node)
}

pub fn tolerates_node(spec: &Value, node: &Value) -> bool {
    let is_tolerated = |taint: &Value| {
        items(&spec["tolerations"]).iter().any(|toleration| {
            let agrees = |field: &str| text(&toleration[field]).is_empty() || toleration[field] == taint[field];
            let [own, its] = [toleration, taint].map(|it| text(&it["value"]));
            let order = its.parse::<i64>().ok().zip(own.parse::<i64>().ok()).map(|(its, own)| its.cmp(&own));
            let value_agrees = match text(&toleration["operator"]) {
                "Exists" => true,
                "Gt" => order.is_some_and(|order| order.is_gt()),
                "Lt" => order.is_some_and(|order| order.is_lt()),
                _ => own == its,
            };
            agrees("key") && agrees("effect") && value_agrees
        })
    };
    items(&node["spec"]["taints"]).iter().all(|taint| taint["effect"] == "PreferNoSchedule" || is_tolerated(taint))
}

fn host_ports(spec: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = items(&spec["initContainers"]).iter().filter(|container| is_sidecar(container));
    let ports = sidecars.chain(items(&spec["containers"])).flat_map(|container| items(&container["ports"]));
    ports.filter(|port| port["hostPort"].is_number())
}

pub fn ports_collide(one: &Value, other: &Value) -> bool {
    let protocol = |port: &Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
    let is_wildcard = |port: &Value| matches!(text(&port["hostIP"]), "" | "0.0.0.0");
    host_ports(one).any(|a| {
        host_ports(other).any(|b| {
            a["hostPort"] == b["hostPort"]
                && protocol(a) == protocol(b)
                && (is_wildcard(a) || is_wildcard(b) || a["hostIP"] == b["hostIP"])
        })
    })
}
