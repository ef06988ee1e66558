//! `zimmerer init`

use std::{io::ErrorKind, path::PathBuf, sync::Arc};

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use secrecy::SecretString;

use super::{
    import::dns_name,
    installed,
    output::{Format, Output, documents, lines, paragraphs, table},
};
use crate::{
    api::{
        bootstrap::parse_url,
        names::SYSTEM_NAMESPACE,
        node_class::{ImageFamily, ImageSelector},
        selector::ResourceKind,
    },
    bootstrap,
    cluster::{
        Cluster,
        other_autoscalers::{self, Product},
    },
    hetzner::Hetzner,
    migrate::init::{self, ClusterFacts, HetznerSecret, InitialSetup, installer::KUBEONE_SECRET},
    operator::{self, OnOutage},
    runtime::{Access, LeaderFence},
};

const VALUES_FILE: &str = "zimmerer-values.yaml";
/// Where installers keep the token: the Secret and its key.
const TOKEN_PLACES: [(&str, &str); 4] =
    [(KUBEONE_SECRET, "HZ_TOKEN"), ("hcloud", "token"), ("hcloud", "hcloud"), ("hetzner", "hcloud")];

#[derive(Args)]
pub struct InitArguments {
    /// The repository to which you pushed zimmerer's image, without a tag
    #[arg(long, env = "IMAGE", value_name = "REPOSITORY", value_parser = repository)]
    image: Option<String>,
    /// The name of the class and the pool, with which the nodes' names begin
    #[arg(long, default_value = "default", value_parser = dns_name)]
    name: String,
    /// Where to write the chart values; a file with other content is never overwritten
    #[arg(long, value_name = "FILE", default_value = VALUES_FILE)]
    values_file: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

fn repository(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
    let has_tag = text.rsplit('/').next().is_none_or(|name| name.is_empty() || name.contains(':'));
    if is_plain && !has_tag {
        Ok(text.to_owned())
    } else {
        Err("write it like registry.example.org/zimmerer, without a tag")
    }
}

pub async fn run(arguments: InitArguments) -> anyhow::Result<()> {
    let facts = read(&arguments.access).await?;
    let mut setup = init::propose(&facts, &arguments.name, arguments.image.as_deref()).context(
        "no Node is a server of the token's project; check the token and KUBECONFIG, and that the cluster runs \
         hcloud-cloud-controller-manager",
    )?;
    if arguments.output.format == Format::Json {
        return arguments.output.print(&setup, |_| String::new());
    }
    let file = arguments.values_file.display().to_string();
    for step in &mut setup.next_steps {
        *step = step.replace(VALUES_FILE, &file);
    }
    let values = serde_saphyr::to_string(&setup.values)?;
    match std::fs::read_to_string(&arguments.values_file) {
        Ok(present) => ensure!(present == values, "{file} exists, with other content; remove it or pass --values-file"),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            std::fs::write(&arguments.values_file, &values).with_context(|| format!("cannot write {file}"))?;
        }
        Err(error) => bail!("cannot read {file}: {error}; pass another --values-file"),
    }
    let manifests = documents(&setup.manifests)?;
    arguments.output.print(&setup, |_| manifests.trim_end().to_owned())?;
    eprintln!("{}", report(&setup, &file, &values));
    Ok(())
}

fn report(setup: &InitialSetup, file: &str, values: &str) -> String {
    let rows = setup.found.iter().map(|it| [it.setting.to_owned(), it.value.clone(), it.source.clone()]);
    let section = |title: String, body: Option<String>| Some(format!("{title}\n{}", body.filter(|it| !it.is_empty())?));
    let indented = |line: &str| format!("  {line}");
    paragraphs([
        table(["SETTING", "VALUE", "FROM"], rows),
        section("Could not tell:".to_owned(), lines(setup.unknown.iter().map(|it| format!("- {it}")))),
        section(format!("Chart values, written to {file}:"), lines(values.lines().map(indented))),
        section(
            "Next, with the manifests saved as zimmerer.yaml:".to_owned(),
            lines(setup.next_steps.iter().map(|step| indented(step))),
        ),
    ])
}

async fn read(given: &Access) -> anyhow::Result<ClusterFacts> {
    let mut access = installed::complete(given).await?;
    let (cluster, _) = operator::kubernetes_unchecked(&access, LeaderFence::closed()).await?;
    if !access.cluster_name.is_empty() {
        operator::cluster_name(&access)?;
    }
    let unlisted = cluster.watches().start_and_find_gaps().await;
    if let Some(problem) = ["Node", "Namespace"].iter().find_map(|kind| unlisted.get(kind)) {
        bail!("{problem}; check KUBECONFIG and the permissions");
    }
    let (token_secret, token) = find_token(&cluster).await.unzip();
    if !access.has_token() {
        access.hcloud_token = Some(token.context("no Secret in kube-system has a Hetzner token; set HCLOUD_TOKEN")?);
    }
    let snapshot = cluster.store.snapshot();
    let config_maps = Api::<ConfigMap>::namespaced(cluster.client(), SYSTEM_NAMESPACE);
    let kubelet_config = cluster.call(config_maps.get_opt("kubelet-config")).await.ok().flatten();
    let others =
        other_autoscalers::find(&cluster).await.context("cannot tell whether cluster-autoscaler is running")?;
    let mut autoscalers = others.iter().filter(|other| other.product != Product::Karpenter);
    let mut facts = ClusterFacts {
        api_server_version: cluster.call(cluster.client().apiserver_version()).await?.git_version,
        api_server_url: bootstrap::api_server_url(&cluster, &snapshot).await.ok().map(Into::into),
        kubelet_config: kubelet_config.and_then(|map| map.data?.remove("kubelet")),
        autoscaler: autoscalers.find_map(|other| Some((other.deployment()?, other.can_delete_our_servers()))),
        token_secret,
        snapshot,
        ..ClusterFacts::default()
    };
    read_project(&operator::hetzner(&access, LeaderFence::closed())?, &mut facts).await?;
    Ok(facts)
}

async fn read_project(hetzner: &Hetzner, facts: &mut ClusterFacts) -> anyhow::Result<()> {
    facts.snapshot.catalogue = Arc::new(operator::fetch(|| hetzner.catalogue(), OnOutage::Fail).await?);
    facts.snapshot.servers = hetzner.all_servers().await?.into_iter().map(|it| (it.id, Arc::new(it))).collect();
    for kind in ResourceKind::ALL {
        facts.resources.insert(kind, hetzner.resources(kind).await?);
    }
    let Some(server) = facts.example().map(|(_, server)| server.clone()) else { return Ok(()) };
    for (id, _) in server.networks {
        facts.networks.extend(hetzner.network(id).await?.map(|network| (id, network)));
    }
    if let Some((id, _)) = server.image {
        let this_one =
            ImageSelector { family: ImageFamily::Snapshot, version: String::new(), selector: [].into(), ids: vec![id] };
        facts.image = hetzner.images(&this_one).await?.pop();
    }
    Ok(())
}

/// A Secret that may not be read counts as missing.
async fn find_token(cluster: &Cluster) -> Option<(HetznerSecret, SecretString)> {
    let secrets = Api::<Secret>::namespaced(cluster.client(), SYSTEM_NAMESPACE);
    for (name, key) in TOKEN_PLACES {
        let Ok(Some(secret)) = cluster.call(secrets.get_opt(name)).await else { continue };
        let text = |key: &str| {
            let text = std::str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()?;
            Some(text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let Some(token) = text(key) else { continue };
        let port = text("apiserver-port").unwrap_or_else(|| "6443".to_owned());
        let api_server_url = text("apiserver-host").map(|host| format!("https://{host}:{port}"));
        let api_server_url = api_server_url.filter(|url| parse_url(url).is_some());
        return Some((HetznerSecret { name, key, network: text("network"), api_server_url }, token.into()));
    }
    None
}
