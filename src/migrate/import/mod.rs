//! Turns cluster-autoscaler's node groups into classes, pools and Secrets that behave as the groups did.

mod class;
mod cloud_init;
mod flags;
mod pool;
pub mod source;

use std::{collections::BTreeMap, fmt::Display};

use serde_json::{Value, json};

use self::{
    class::checked_class,
    cloud_init::JoinText,
    pool::check_pool,
    source::{CLOUD_INIT, CLUSTER_CONFIG, Fields, NodeGroup, Source},
};
use crate::{
    api::{HCloudNodeClass, selector::ResourceKind},
    model::cloud::Catalogue,
};

const UNKNOWN_KEY: &str = "zimmerer does not know this key; check its spelling, or do without";
/// What cluster-autoscaler boots without `HCLOUD_IMAGE`.
const DEFAULT_IMAGE: &str = "ubuntu-20.04";
/// Caps the labels or taints in one list, as each is checked together with those before it.
const MOST_ENTRIES: usize = 100;
const MOST_NOTES: usize = 1000;

/// What was not carried over, each with what to do instead.
#[derive(Default)]
pub struct Notes(pub Vec<String>);

impl Notes {
    pub fn add(&mut self, subject: impl Display, advice: impl Display) {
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
    Named { kind: ResourceKind, name: String },
    Image { text: String, architecture: String },
}

pub enum ImportError {
    Invalid(String),
    /// The caller should look this up, and convert again.
    NeedsLookup(Lookup),
}

impl From<String> for ImportError {
    fn from(problem: String) -> Self {
        Self::Invalid(problem)
    }
}

/// What is known of the Hetzner project. Without a token, nothing is.
#[derive(Default)]
pub struct ProjectFacts {
    pub catalogue: Catalogue,
    /// The ID, or else what the project has instead.
    pub ids: BTreeMap<Lookup, Result<i64, String>>,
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
struct ServerConfig {
    cloud_init: Option<String>,
    join: JoinText,
    image: Option<String>,
    subnet: Option<String>,
    /// What has not been read yet of the group's entry in `nodeConfigs`.
    config: Fields,
}

struct Converter<'a> {
    source: &'a Source,
    project: &'a ProjectFacts,
    namespace: &'a str,
    scale_down: flags::ScaleDownTimes,
    import: Import,
}

/// The images in `imagesForArch`, by Hetzner's name for the architecture.
fn images(config: &mut Fields, notes: &mut Notes) -> Result<BTreeMap<&'static str, String>, String> {
    let mut fields = config.object("imagesForArch")?;
    let images = [("x86", fields.text("amd64")?), ("arm", fields.text("arm64")?)];
    fields.note_unread(notes, UNKNOWN_KEY);
    Ok(images.into_iter().filter_map(|(architecture, image)| Some((architecture, image?))).collect())
}

/// The Secrets are put into `namespace`.
pub fn convert(source: &Source, project: &ProjectFacts, namespace: &str) -> Result<Import, ImportError> {
    let groups = source.groups()?;
    let mut import = Import::default();
    if groups.is_empty() {
        return Err("there is no node group; pass --nodes, or a --deployment that has such flags".to_owned().into());
    }
    let mut names = BTreeMap::new();
    if let Some(clashing) = groups.iter().find_map(|group| names.insert(object_name(&group.name), &group.name)) {
        return Err(format!("two groups would become pool {}; leave one out", object_name(clashing)).into());
    }
    let scale_down = flags::carry_over(source, &mut import.notes)?;
    let mut converter = Converter { source, project, namespace, scale_down, import };
    if let Some(config) = source.cluster_config()? {
        converter.configured_groups(&groups, config)?;
    } else {
        let missing = || format!("set {CLUSTER_CONFIG} or {CLOUD_INIT}, or pass --cluster-config-file or --deployment");
        let cloud_init = Some(source.cloud_init()?.ok_or_else(missing)?);
        let image = Some(source.variable("HCLOUD_IMAGE").unwrap_or(DEFAULT_IMAGE).to_owned());
        for group in &groups {
            converter.group(
                group,
                ServerConfig { cloud_init: cloud_init.clone(), image: image.clone(), ..ServerConfig::default() },
            )?;
        }
    }
    if converter.scale_down.unneeded != "Never" {
        converter.import.notes.add(
            "removing underused nodes",
            "only empty ones go; after adopting, set the pools' consolidationPolicy to WhenEmptyOrUnderutilized",
        );
    }
    Ok(converter.import)
}

impl Converter<'_> {
    fn note(&mut self, subject: impl Display, advice: impl Display) {
        self.import.notes.add(subject, advice);
    }

    fn configured_groups(&mut self, groups: &[NodeGroup], mut config: Fields) -> Result<(), ImportError> {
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
            self.group(
                group,
                ServerConfig {
                    cloud_init: own.text("cloudInit")?,
                    image,
                    subnet,
                    config: own,
                    ..ServerConfig::default()
                },
            )?;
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

    fn architecture(&self, group: &NodeGroup) -> String {
        let by_name = if group.server_type.starts_with("cax") { "arm" } else { "x86" };
        self.project.catalogue.server_type(&group.server_type).map_or(by_name, |it| &it.architecture).to_owned()
    }

    fn group(&mut self, group: &NodeGroup, mut server: ServerConfig) -> Result<(), ImportError> {
        let name = object_name(&group.name);
        let subject = format!("group {}", group.name);
        if name != group.name {
            self.note(&subject, format!("its class and pool are named {name}, as Kubernetes' names are stricter"));
        }
        server.join = JoinText::of(server.cloud_init.as_deref().unwrap_or_default());
        let class = self.class(group, &mut server)?;
        let pool = self.pool(group, &mut server)?;
        server.config.note_unread(&mut self.import.notes, UNKNOWN_KEY);
        self.import.classes.push(checked_class(&class).map_err(|problem| format!("{subject}: {problem}"))?);
        check_pool(&pool).map_err(|problem| format!("{subject}: {problem}"))?;
        self.import.manifests.extend([class, pool]);
        Ok(())
    }
}

fn check_count(subject: &str, count: usize, noun: &str) -> Result<(), String> {
    if count < MOST_ENTRIES {
        Ok(())
    } else {
        Err(format!("{subject} has {count} {noun}; give fewer than {MOST_ENTRIES}"))
    }
}

pub(super) fn manifest(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}
