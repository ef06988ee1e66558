//! `zimmerer import`

use std::{
    env::{self, VarError},
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail};
use clap::{Args, Subcommand};
use jiff::Timestamp;

use super::{
    deployment::{DeployedPod, words},
    manifest,
    output::{count, documents, say},
};
use crate::{
    api::{Meta, selector::SelectorTerm, validate},
    cluster::Cluster,
    hetzner::{Hetzner, HetznerError},
    migrate::import::{
        self, Import, ImportError, Lookup, ProjectFacts,
        source::{CLUSTER_CONFIG, CLUSTER_CONFIG_FILE, NodeGroup, Source, VARIABLES},
    },
    model::cloud::Catalogue,
    operator,
    plan::capacity::{class_check, selection},
    runtime::{Access, LeaderFence},
};

const VARIABLES_HELP: &str = "Without --deployment, cluster-autoscaler's variables are read from the environment:
HCLOUD_CLUSTER_CONFIG (JSON, plain or base64), HCLOUD_CLUSTER_CONFIG_FILE, HCLOUD_CLOUD_INIT, HCLOUD_IMAGE,
HCLOUD_NETWORK, HCLOUD_FIREWALL, HCLOUD_SSH_KEY, HCLOUD_PUBLIC_IPV4 and HCLOUD_PUBLIC_IPV6.
A token, which may be read-only, turns names into IDs and has the classes checked.";

const LARGEST_FILE_MIB: usize = 16;

#[derive(Args)]
pub struct ImportArguments {
    #[command(subcommand)]
    from: Origin,
}

#[derive(Subcommand)]
enum Origin {
    /// Print a class and a pool per node group, and write their cloud-init to a file of Secrets
    #[command(after_help = VARIABLES_HELP)]
    ClusterAutoscaler(Autoscaler),
}

#[derive(Args)]
struct Autoscaler {
    /// Read the flags and variables from cluster-autoscaler's Deployment, which may be scaled to zero
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespaced)]
    deployment: Option<(String, String)>,
    /// A node group, as cluster-autoscaler takes it; repeat it for each
    #[arg(long, value_name = "MIN:MAX:TYPE:LOCATION:NAME", conflicts_with = "deployment")]
    #[arg(required_unless_present_any = ["deployment", "flags"])]
    nodes: Vec<String>,
    /// The cluster config as JSON, plain or base64; - is standard input
    #[arg(long, value_name = "FILE")]
    cluster_config_file: Option<PathBuf>,
    /// Where to write the Secrets, readable only by you; a file with other content is never overwritten
    #[arg(long, value_name = "FILE", default_value = "zimmerer-secrets.yaml")]
    secrets_file: PathBuf,
    /// The namespace of the Secrets, which the controller must be allowed to read
    #[arg(long, value_name = "NAMESPACE", default_value = "kube-system", value_parser = dns_name)]
    secrets_namespace: String,
    /// cluster-autoscaler's other flags
    #[arg(last = true, value_name = "FLAG", conflicts_with = "deployment")]
    flags: Vec<String>,
    #[command(flatten)]
    access: Access,
}

pub fn dns_name(text: &str) -> Result<String, String> {
    let is_valid = !text.is_empty() && validate::is_label_value(text) && import::object_name(text) == text;
    if is_valid { Ok(text.to_owned()) } else { Err("use at most 63 lower-case letters, digits and dashes".to_owned()) }
}

fn namespaced(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('/').filter(|(_, name)| name.split('.').all(|part| dns_name(part).is_ok()));
    let (namespace, name) = parts.ok_or("write it like kube-system/cluster-autoscaler")?;
    Ok((dns_name(namespace)?, name.to_owned()))
}

/// The file that holds the cluster config, unless a variable holds the config itself.
fn config_file_of(source: &Source) -> Option<&str> {
    if source.variable(CLUSTER_CONFIG).is_some() { None } else { source.variable(CLUSTER_CONFIG_FILE) }
}

/// With `wants_file`, a configuration file that the container mounts is read too.
async fn read_deployment(cluster: &Cluster, namespace: &str, name: &str, wants_file: bool) -> anyhow::Result<Source> {
    let template = DeployedPod::read(cluster, namespace, name).await?;
    let template = template.context("it does not exist; `kubectl get deployments -A` lists them")?;
    let container = template.pod.containers.iter().find(|it| words(it).any(|word| word.contains("--nodes")));
    let container = container.context("none of its containers has a --nodes flag; name cluster-autoscaler's")?;
    let mut source = template.source(container, &VARIABLES).await?;
    if wants_file && let Some(path) = config_file_of(&source) {
        let missing = || format!("no Secret or ConfigMap is mounted at {path}; pass a copy as --cluster-config-file");
        let config = template.mounted(container, Path::new(path)).await?.with_context(missing)?;
        source.variables.insert(CLUSTER_CONFIG.to_owned(), config);
    }
    Ok(source)
}

impl Autoscaler {
    async fn source(&self) -> anyhow::Result<Source> {
        let mut file = self.cluster_config_file.clone();
        let mut source = Source::default();
        if let Some((namespace, name)) = &self.deployment {
            let (cluster, _) = operator::kubernetes_unchecked(&self.access, LeaderFence::closed()).await?;
            let read = read_deployment(&cluster, namespace, name, file.is_none()).await;
            source = read.with_context(|| format!("cannot read Deployment {namespace}/{name}"))?;
        } else {
            let nodes = self.nodes.iter().map(|group| format!("--nodes={}", group.trim()));
            for group in &self.nodes {
                NodeGroup::parse(group).map_err(anyhow::Error::msg)?;
            }
            source.arguments = nodes.chain(self.flags.clone()).collect();
            for name in VARIABLES.into_iter().chain(["HCLOUD_SERVER_CREATION_TIMEOUT", "HCLOUD_PLACEMENT_GROUP"]) {
                match env::var(name) {
                    Ok(value) => drop(source.variables.insert(name.to_owned(), value)),
                    Err(VarError::NotPresent) => {}
                    Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8 text; base64-encode it"),
                }
            }
            file = file.or(config_file_of(&source).map(PathBuf::from));
        }
        if let Some(file) = file {
            let text = manifest::read_text(&file, LARGEST_FILE_MIB)
                .with_context(|| format!("cannot read {}", file.display()))?;
            anyhow::ensure!(!text.trim().is_empty(), "{} is empty; pass the cluster config", file.display());
            source.variables.insert(CLUSTER_CONFIG.to_owned(), text);
        }
        Ok(source)
    }

    fn hetzner(&self) -> anyhow::Result<Option<Hetzner>> {
        if !self.access.has_token() {
            return Ok(None);
        }
        operator::hetzner(&self.access, LeaderFence::closed()).map(Some)
    }
}

pub async fn run(arguments: ImportArguments) -> anyhow::Result<()> {
    let Origin::ClusterAutoscaler(arguments) = arguments.from;
    if arguments.access.namespace.is_some() {
        bail!("--namespace is ambiguous here; use --deployment NAMESPACE/NAME or --secrets-namespace");
    }
    let source = arguments.source().await?;
    let hetzner = arguments.hetzner()?;
    let mut project = ProjectFacts::default();
    if let Some(hetzner) = &hetzner {
        project.catalogue = hetzner.catalogue().await.context("cannot read from Hetzner; check the token")?;
    }
    let mut import = loop {
        match import::convert(&source, &project, &arguments.secrets_namespace) {
            Ok(import) => break import,
            Err(ImportError::Invalid(problem)) => bail!(problem),
            Err(ImportError::NeedsLookup(lookup)) => {
                let id = arguments.look_up(hetzner.as_ref(), &lookup).await?;
                project.ids.insert(lookup, id);
            }
        }
    };
    if let Some(hetzner) = &hetzner {
        check(hetzner, &project.catalogue, &source, &mut import).await.context("cannot check the classes")?;
    }
    if !import.secrets.is_empty() {
        let file = arguments.secrets_file.display();
        write_private(&arguments.secrets_file, &documents(&import.secrets)?)
            .with_context(|| format!("cannot write the Secrets to {file}"))?;
        eprintln!("Wrote {} to {file}. Apply that file, then delete it.", count(import.secrets.len(), "Secret"));
    }
    say(documents(&import.manifests)?.trim_end())?;
    if !import.secrets.is_empty() {
        eprintln!("The cloud-init and the image are today's. Import again after each upgrade of the cluster.");
    }
    if !import.notes.0.is_empty() {
        eprintln!("Not carried over:\n- {}", import.notes.0.join("\n- "));
    }
    Ok(())
}

impl Autoscaler {
    /// The inner error is for a name that the right project lacks.
    async fn look_up(&self, hetzner: Option<&Hetzner>, lookup: &Lookup) -> anyhow::Result<Result<i64, String>> {
        let wanted = match lookup {
            Lookup::Named { kind, name } => format!("{} {name:?}", kind.noun()),
            Lookup::Image { text, architecture } => format!("{architecture} image {text:?}"),
        };
        let hetzner =
            hetzner.with_context(|| format!("the {wanted} needs looking up; set HCLOUD_TOKEN, or give its ID"))?;
        let failed = || format!("cannot look up the {wanted}");
        let (kind, name) = match lookup {
            Lookup::Named { kind, name } => (*kind, name),
            Lookup::Image { text, architecture } => {
                let found = hetzner.image_called(text, architecture).await.with_context(failed)?;
                let missing = || format!("the token's project has no {wanted}; check the name and the token");
                return found.map(Ok).with_context(missing);
            }
        };
        let all = hetzner.resources(kind).await.with_context(failed)?;
        if let Some(found) = all.iter().find(|resource| resource.name == *name) {
            return Ok(Ok(found.id));
        }
        let choices = selection::choices(&SelectorTerm { name: Some(name.clone()), ..SelectorTerm::default() }, &all);
        anyhow::ensure!(
            self.is_project_of_cluster(hetzner).await.unwrap_or(false),
            "the token's project has no {wanted}, and is not known to be this cluster's, so check the token and \
             KUBECONFIG; {choices}"
        );
        Ok(Err(choices))
    }

    async fn is_project_of_cluster(&self, hetzner: &Hetzner) -> anyhow::Result<bool> {
        let (cluster, _) = operator::kubernetes_unchecked(&self.access, LeaderFence::closed()).await?;
        cluster.watches().start_and_find_gaps().await;
        let snapshot = cluster.store.snapshot();
        Ok(hetzner.all_servers().await?.iter().any(|server| snapshot.node_on(server).is_some()))
    }
}

/// Notes what would keep a class unready, or a pool from launching.
async fn check(
    hetzner: &Hetzner,
    catalogue: &Catalogue,
    source: &Source,
    import: &mut Import,
) -> Result<(), HetznerError> {
    let now = Timestamp::now();
    for class in &import.classes {
        let spec = &class.spec;
        let images = hetzner.images(&spec.image_selector).await?;
        let mut checks = vec![
            class_check::locations(spec, catalogue),
            class_check::images(&spec.image_selector, &images, now).map(drop),
        ];
        if let Some(id) = spec.network_id {
            checks.push(class_check::network(spec, id, hetzner.network(id).await?.as_ref(), catalogue));
        }
        for cause in checks.into_iter().filter_map(Result::err) {
            import.notes.add(format!("class {} will not be ready", class.name()), cause.message);
        }
    }
    for group in source.groups().unwrap_or_default() {
        let listing = catalogue.server_type(&group.server_type).and_then(|it| it.locations.get(&group.location));
        if listing.is_none_or(|listing| listing.retires.is_some_and(|end| end <= now)) {
            let server_type = &group.server_type;
            let location = &group.location;
            let advice = format!("Hetzner sells no {server_type} in {location}; add a type to the pool's requirements");
            import.notes.add(format!("group {}", group.name), advice);
        }
    }
    Ok(())
}

/// Running the same import again finds its own file, and is no error.
fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    anyhow::ensure!(path != "-", "they hold join tokens, and are never printed; name a file");
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Ok(mut file) => Ok(file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path)))?),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        Err(_)
            if path.is_file() && manifest::read_text(path, LARGEST_FILE_MIB).is_ok_and(|present| present == text) =>
        {
            Ok(())
        }
        Err(_) => bail!("it exists, with other content; remove it or pass another --secrets-file"),
    }
}
