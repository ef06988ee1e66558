//! Turns cluster-autoscaler's node groups into classes, pools and Secrets that behave as the groups did.

mod flags;
pub mod source;

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use self::source::{CLOUD_INIT, CLUSTER_CONFIG, Fields, Group, Source, boolean};
use super::takeover::GROUP;
use crate::{
    api::{
        HCloudNodeClass, Labels, NodePool, Requirement, labels,
        names::{CLASS_GROUP, CLASS_KIND, label},
        validate,
    },
    model::cloud::Catalogue,
    plan::capacity::offering,
};

const SECRET_KEY: &str = "user-data";
const UNKNOWN_KEY: &str = "zimmerer does not know this key; check its spelling, or do without";
/// What cluster-autoscaler boots without `HCLOUD_IMAGE`.
const DEFAULT_IMAGE: &str = "ubuntu-20.04";
const MOST_FIREWALLS: usize = 5;
/// Of labels or taints in one list. Each is checked together with those before it.
const MOST_ENTRIES: usize = 100;
const MOST_NOTES: usize = 1000;

/// What was not carried over, each with what to do instead.
#[derive(Default)]
pub struct Notes(pub Vec<String>);

impl Notes {
    pub fn add(&mut self, subject: impl std::fmt::Display, advice: impl std::fmt::Display) {
        let note = format!("{subject}: {advice}");
        if self.0.len() <= MOST_NOTES && !self.0.contains(&note) {
            let is_full = self.0.len() == MOST_NOTES;
            self.0.push(if is_full { "and more: see to these, then import again".to_owned() } else { note });
        }
    }
}

/// A name that only Hetzner can turn into an ID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookup {
    Named { kind: &'static str, name: String },
    Image { text: String, architecture: String },
}

pub enum Halt {
    Invalid(String),
    /// Convert again once its ID is known.
    PodGroups(Lookup),
}

impl From<String> for Halt {
    fn from(problem: String) -> Self {
        Self::Invalid(problem)
    }
}

/// What is known of the Hetzner project. Without a token, nothing is.
#[derive(Default)]
pub struct Project {
    pub catalogue: Catalogue,
    pub ids: BTreeMap<Lookup, i64>,
}

/// Manifests without their defaults, as a person would write them. Not `Debug`, as it holds secrets.
#[derive(Default)]
pub struct Import {
    pub manifests: Vec<Value>,
    pub classes: Vec<HCloudNodeClass>,
    pub secrets: Vec<Value>,
    pub notes: Notes,
}

/// The name of a group's class and pool.
pub fn object_name(group: &str) -> String {
    group.to_lowercase().replace(['_', '.'], "-")
}

/// What a group's servers are built from.
#[derive(Default)]
struct Recipe {
    cloud_init: Option<String>,
    image: Option<String>,
    subnet: Option<String>,
    /// The group's entry in `nodeConfigs`, for the rest.
    config: Fields,
}

struct Converter<'a> {
    source: &'a Source,
    project: &'a Project,
    namespace: &'a str,
    patience: flags::Patience,
    import: Import,
}

/// By Hetzner's name for the architecture.
fn images(config: &mut Fields, notes: &mut Notes) -> Result<BTreeMap<&'static str, String>, String> {
    let mut fields = config.object("imagesForArch")?;
    let images = [("x86", fields.text("amd64")?), ("arm", fields.text("arm64")?)];
    fields.note_unread(notes, UNKNOWN_KEY);
    Ok(images.into_iter().filter_map(|(architecture, image)| Some((architecture, image?))).collect())
}

/// `namespace` is that of the Secrets.
pub fn convert(source: &Source, project: &Project, namespace: &str) -> Result<Import, Halt> {
    let groups = source.groups()?;
    let mut import = Import::default();
    if groups.is_empty() {
        return Err("there is no node group; pass --nodes, or a --deployment that has such flags".to_owned().into());
    }
    let mut names = BTreeMap::new();
    if let Some(twin) = groups.iter().find_map(|group| names.insert(object_name(&group.name), &group.name)) {
        return Err(format!("two groups would become pool {}; leave one out", object_name(twin)).into());
    }
    let patience = flags::carry_over(source, &mut import.notes)?;
    let mut converter = Converter { source, project, namespace, patience, import };
    if let Some(config) = source.cluster_config()? {
        converter.configured_groups(&groups, config)?;
    } else {
        let missing = || format!("set {CLUSTER_CONFIG} or {CLOUD_INIT}, or pass --cluster-config-file or --deployment");
        let cloud_init = Some(source.cloud_init()?.ok_or_else(missing)?);
        let image = Some(source.variable("HCLOUD_IMAGE").unwrap_or(DEFAULT_IMAGE).to_owned());
        for group in &groups {
            converter
                .group(group, Recipe { cloud_init: cloud_init.clone(), image: image.clone(), ..Recipe::default() })?;
        }
    }
    if converter.patience.unneeded != "Never" {
        converter.import.notes.add(
            "removing underused nodes",
            "only empty ones go; after adopting, set the pools' consolidationPolicy to WhenEmptyOrUnderutilized",
        );
    }
    Ok(converter.import)
}

impl Converter<'_> {
    fn note(&mut self, subject: impl std::fmt::Display, advice: impl std::fmt::Display) {
        self.import.notes.add(subject, advice);
    }

    fn configured_groups(&mut self, groups: &[Group], mut config: Fields) -> Result<(), Halt> {
        let shared_images = images(&mut config, &mut self.import.notes)?;
        let shared_subnet = config.text("defaultSubnetIPRange")?;
        let mut entries = config.object("nodeConfigs")?;
        for group in groups {
            let Some(mut own) = entries.entry(&group.name)? else {
                self.note(format!("group {}", group.name), "left out, as nodeConfigs has no entry for it; add one");
                continue;
            };
            let architecture = self.architecture(group);
            let image = images(&mut own, &mut self.import.notes)?.remove(&*architecture);
            let image = image.or_else(|| shared_images.get(&*architecture).cloned());
            let image = image.or_else(|| self.source.variable("HCLOUD_IMAGE").map(str::to_owned));
            let subnet = own.text("subnetIPRange")?.or_else(|| shared_subnet.clone());
            self.group(group, Recipe { cloud_init: own.text("cloudInit")?, image, subnet, config: own })?;
        }
        if self.import.classes.is_empty() {
            return Err("nodeConfigs has an entry for none of the groups; check their names".to_owned().into());
        }
        entries.note_unread(&mut self.import.notes, "left out, as no --nodes flag names this group");
        config.note_unread(&mut self.import.notes, UNKNOWN_KEY);
        if self.source.variable(CLOUD_INIT).is_some() {
            self.note(CLOUD_INIT, "ignored beside a cluster config, as cluster-autoscaler ignores it");
        }
        Ok(())
    }

    fn architecture(&self, group: &Group) -> String {
        let by_name = if group.server_type.starts_with("cax") { "arm" } else { "x86" };
        self.project.catalogue.server_type(&group.server_type).map_or(by_name, |it| &it.architecture).to_owned()
    }

    fn known(&self, lookup: Lookup) -> Result<i64, Halt> {
        self.project.ids.get(&lookup).copied().ok_or(Halt::PodGroups(lookup))
    }

    fn id(&self, kind: &'static str, name: &str) -> Result<i64, Halt> {
        let id = name.parse().ok().filter(|id| *id > 0);
        id.map_or_else(|| self.known(Lookup::Named { kind, name: name.to_owned() }), Ok)
    }

    fn group(&mut self, group: &Group, mut recipe: Recipe) -> Result<(), Halt> {
        let name = object_name(&group.name);
        let subject = format!("group {}", group.name);
        if name != group.name {
            self.note(&subject, format!("its class and pool are named {name}, as Kubernetes' names are stricter"));
        }
        let class = self.class(group, &mut recipe)?;
        let pool = self.pool(group, &mut recipe)?;
        recipe.config.note_unread(&mut self.import.notes, UNKNOWN_KEY);
        self.import.classes.push(checked_class(&class).map_err(|problem| format!("{subject}: {problem}"))?);
        check_pool(&pool).map_err(|problem| format!("{subject}: {problem}"))?;
        self.import.manifests.extend([class, pool]);
        Ok(())
    }

    fn image_selector(&mut self, group: &Group, text: &str) -> Result<Value, Halt> {
        let release = text.split_once('-').filter(|(family, version)| {
            ["ubuntu", "debian"].contains(family) && version.split('.').all(|part| part.parse::<u8>().is_ok())
        });
        let equality = |term: &str| {
            let (key, value) = term.split_once("==").or_else(|| term.split_once('='))?;
            (!key.ends_with('!')).then(|| (key.trim().to_owned(), value.trim().to_owned()))
        };
        Ok(if let Ok(id) = text.parse::<i64>() {
            json!({"family": "snapshot", "ids": [id]})
        } else if let Some((family, version)) = release {
            json!({"family": family, "version": version})
        } else if let Some(selector) = text.split(',').map(equality).collect::<Option<Labels>>() {
            json!({"family": "snapshot", "selector": selector})
        } else {
            let id = self.known(Lookup::Image { text: text.to_owned(), architecture: self.architecture(group) })?;
            let advice = format!("its image is pinned to today's match, {id}; edit imageSelector for a newer one");
            self.note(format!("group {}", group.name), advice);
            json!({"family": "snapshot", "ids": [id]})
        })
    }

    fn class(&mut self, group: &Group, recipe: &mut Recipe) -> Result<Value, Halt> {
        let source = self.source;
        let name = object_name(&group.name);
        let subject = format!("group {}", group.name);
        let image = recipe.image.as_deref().ok_or_else(|| format!("{subject} has no image; set imagesForArch"))?;
        let spec = json!({
            "locations": [group.location],
            "imageSelector": self.image_selector(group, image.trim())?,
            "placementGroupStrategy": "none",
            "repair": {"after": self.patience.unready},
            // With the group's label on new servers too, label selectors keep applying, and the way back stays open.
            "labels": {GROUP: group.name},
        });
        let mut class = manifest(&format!("{CLASS_GROUP}/v1"), CLASS_KIND, &name, spec);
        checked_class(&class).map_err(|problem| format!("{subject}: {problem}"))?;
        let server_labels: Labels = recipe.config.take("serverLabels", "an object of texts")?;
        check_count(&subject, server_labels.len(), "server labels")?;
        for (key, value) in server_labels {
            let mut with_it = class.clone();
            with_it["spec"]["labels"][&key] = value.into();
            match checked_class(&with_it) {
                Ok(_) if key != GROUP => class = with_it,
                _ => self.note(format!("{subject}, server label {key:?}"), "it is reserved or invalid; use another"),
            }
        }
        let spec = &mut class["spec"];
        if let Some(network) = source.variable("HCLOUD_NETWORK") {
            spec["networkID"] = self.id("network", network)?.into();
        }
        match recipe.subnet.as_deref().map(str::parse::<Ipv4Net>) {
            Some(Ok(_)) if spec.get("networkID").is_none() => self.note(&subject, "its subnet needs HCLOUD_NETWORK"),
            Some(Ok(subnet)) => spec["subnet"] = subnet.trunc().to_string().into(),
            Some(Err(_)) => return Err(format!("{subject}: write its subnet range like 10.0.1.0/24").into()),
            None => {}
        }
        let own: Vec<Value> = recipe.config.take("firewalls", "a list of names or IDs")?;
        check_count(&subject, own.len(), "firewalls")?;
        let own = own.iter().map(|firewall| firewall.as_str().map_or_else(|| firewall.to_string(), str::to_owned));
        let firewalls = source.variable("HCLOUD_FIREWALL").map(str::to_owned).into_iter().chain(own);
        let firewalls: std::collections::BTreeSet<i64> =
            firewalls.map(|firewall| self.id("firewall", &firewall)).collect::<Result<_, _>>()?;
        match firewalls.len() {
            0 => {}
            1..=MOST_FIREWALLS => spec["firewallIDs"] = json!(firewalls),
            _ => return Err(format!("{subject}: a server takes at most {MOST_FIREWALLS} firewalls").into()),
        }
        if let Some(key) = source.variable("HCLOUD_SSH_KEY") {
            spec["sshKeyIDs"] = json!([self.id("ssh_key", key)?]);
        }
        for (variable, field) in
            [("HCLOUD_PUBLIC_IPV4", "enablePublicIPv4"), ("HCLOUD_PUBLIC_IPV6", "enablePublicIPv6")]
        {
            if let Some(text) = source.variable(variable) {
                spec[field] = boolean(variable, text)?.into();
            }
        }
        if recipe.config.text("placementGroup")?.is_some() {
            spec["placementGroupStrategy"] = "spread".into();
            let advice = "new servers are spread in groups of zimmerer's own, and adopted ones stay in yours";
            self.note(recipe.config.path_to("placementGroup"), advice);
        }
        if let Some(cloud_init) = &recipe.cloud_init {
            let name = format!("{name}-user-data");
            spec["userDataSecretRef"] = json!({"namespace": self.namespace, "name": name, "key": SECRET_KEY});
            self.import.secrets.push(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"namespace": self.namespace, "name": name},
                "data": {SECRET_KEY: STANDARD.encode(cloud_init)},
            }));
        } else {
            self.note(&subject, "it has no cloudInit; give its class a join, unless the image joins by itself");
        }
        Ok(class)
    }

    fn pool(&mut self, group: &Group, recipe: &mut Recipe) -> Result<Value, Halt> {
        let name = object_name(&group.name);
        let subject = format!("group {}", group.name);
        // Not replicas: a static pool would order its nodes before the running ones are adopted.
        let consolidate_after = if group.min > 0 { "Never".to_owned() } else { self.patience.unneeded.clone() };
        if group.min > 0 {
            let advice = "pools have no minimum, so this one removes no node; set its consolidateAfter to let it \
                          shrink to zero, and keep a floor with a second pool that has replicas";
            self.note(format!("{subject}, min size {}", group.min), advice);
        }
        let spec = json!({
            "template": {
                "metadata": {"labels": labels([(GROUP, &group.name)])},
                "spec": {
                    "nodeClassRef": {"group": CLASS_GROUP, "kind": CLASS_KIND, "name": name},
                    "requirements": [Requirement::equals(label::INSTANCE_TYPE, &group.server_type)],
                    "expireAfter": "Never",
                },
            },
            "limits": {"nodes": group.max.to_string()},
            "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": consolidate_after},
        });
        let mut pool = manifest("karpenter.sh/v1", "NodePool", &name, spec);
        let node_labels: Labels = recipe.config.take("labels", "an object of texts")?;
        let taints: Vec<Value> = recipe.config.take("taints", "a list")?;
        check_count(&subject, node_labels.len(), "labels")?;
        check_count(&subject, taints.len(), "taints")?;
        let joins_with = |words: &[&str]| words.iter().any(|it| recipe.cloud_init.iter().any(|text| text.contains(it)));
        if node_labels.is_empty() && joins_with(&["node-label", "nodeLabels"]) {
            self.note(&subject, "its cloud-init sets node labels; list them in the pool too, before adopting");
        }
        if taints.is_empty() && joins_with(&["node-taint", "register-with-taints", "registerWithTaints", "taints:"]) {
            self.note(&subject, "its cloud-init sets taints; list them in the pool too, before adopting");
        }
        for (key, value) in node_labels.into_iter().filter(|(key, value)| key != GROUP || *value != group.name) {
            let mut with_it = pool.clone();
            let subject = format!("{subject}, label {key:?}");
            with_it["spec"]["template"]["metadata"]["labels"][&key] = value.into();
            match check_pool(&with_it) {
                _ if offering::is_offering_label(&key) => self.note(subject, "it is set from the server itself"),
                Ok(()) if key != GROUP => pool = with_it,
                _ => self.note(subject, "it is reserved or invalid; have pods select on another"),
            }
        }
        let mut carried = Vec::new();
        for (index, taint) in taints.into_iter().enumerate() {
            let path = format!("{}[{index}]", recipe.config.path_to("taints"));
            let mut fields = Fields::new(path.clone(), taint)?;
            let mut taint = json!({"key": fields.text("key")?, "effect": fields.text("effect")?});
            fields.text("value")?.into_iter().for_each(|value| taint["value"] = value.into());
            fields.text("timeAdded")?;
            fields.note_unread(&mut self.import.notes, UNKNOWN_KEY);
            let mut with_it = pool.clone();
            with_it["spec"]["template"]["spec"]["taints"] = carried.iter().chain([&taint]).cloned().collect();
            if check_pool(&with_it).is_ok() {
                pool = with_it;
                carried.push(taint);
            } else {
                self.note(path, "it is invalid or repeated; give the pool a taint with a key and a known effect");
            }
        }
        Ok(pool)
    }
}

fn check_count(subject: &str, count: usize, noun: &str) -> Result<(), String> {
    if count < MOST_ENTRIES {
        Ok(())
    } else {
        Err(format!("{subject} has {count} {noun}; give fewer than {MOST_ENTRIES}"))
    }
}

fn manifest(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn checked_class(manifest: &Value) -> Result<HCloudNodeClass, String> {
    let class: HCloudNodeClass = serde_json::from_value(manifest.clone()).map_err(|_| "its class is malformed")?;
    validate::class(&class.spec).map(|()| class)
}

fn check_pool(manifest: &Value) -> Result<(), String> {
    validate::pool(&serde_json::from_value::<NodePool>(manifest.clone()).map_err(|_| "its pool is malformed")?)
}
