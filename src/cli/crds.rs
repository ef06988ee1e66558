//! `zimmerer crds`

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::Context as _;
use clap::Args;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, Config, config::KubeConfigOptions};
use tokio::time::timeout;

use crate::api::{Meta, crds};

const LOOKUP_TIME: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct CrdsArguments {
    /// Write a file per CRD into this folder instead; may be repeated
    #[arg(long, value_name = "FOLDER")]
    write: Vec<PathBuf>,
}

pub async fn run(arguments: &CrdsArguments) -> anyhow::Result<()> {
    let mut all: Vec<_> = crds::all().collect();
    all.sort_by(|one, other| one.name().cmp(other.name()));
    if arguments.write.is_empty() {
        for name in timeout(LOOKUP_TIME, of_other_controllers()).await.ok().flatten().unwrap_or_default() {
            eprintln!(
                "The CRD {name} is left out, as another controller has installed it in your kubeconfig's cluster."
            );
            all.retain(|crd| crd.name() != name);
        }
    }
    for crd in all {
        let yaml = crds::to_yaml(&crd)?;
        if arguments.write.is_empty() {
            std::io::stdout().write_all(yaml.as_bytes())?;
        }
        for file in arguments.write.iter().map(|folder| folder.join(format!("{}.yaml", crd.name()))) {
            std::fs::write(&file, &yaml).with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    Ok(())
}

/// What is printed goes to `kubectl apply`, which would overwrite them. `None` without a cluster that answers.
async fn of_other_controllers() -> Option<Vec<String>> {
    let config = Config::from_kubeconfig(&KubeConfigOptions::default()).await.ok()?;
    let installed = Api::<CustomResourceDefinition>::all(Client::try_from(config).ok()?);
    let mut names = Vec::new();
    for ours in crds::optional() {
        let theirs = installed.get_opt(ours.name()).await.ok()?.filter(crds::is_another_controllers);
        names.extend(theirs.map(|_| ours.name().to_owned()));
    }
    Some(names)
}
