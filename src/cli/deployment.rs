//! Reads a Deployment's flags, variables and mounted files, as the kubelet would hand them over.

use std::{collections::BTreeMap, path::Path};

use anyhow::bail;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Container, EnvVar, KeyToPath, PodSpec, Secret},
};
use kube::Api;

use crate::{cluster::Cluster, migrate::import::source::Source};

type Data = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug)]
enum Holder {
    Secret,
    ConfigMap,
}

/// A Deployment's pod, with the means to follow its references.
pub struct DeployedPod<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    pub pod: PodSpec,
}

pub fn words(container: &Container) -> impl Iterator<Item = &String> {
    container.command.iter().chain(&container.args).flatten()
}

fn reference(name: &str) -> String {
    format!("$({name})")
}

fn expand(text: &str, variables: &Data) -> String {
    variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&reference(name), value))
}

impl<'a> DeployedPod<'a> {
    pub fn new(cluster: &'a Cluster, namespace: &'a str, pod: PodSpec) -> Self {
        Self { cluster, namespace, pod }
    }

    pub async fn read(cluster: &'a Cluster, namespace: &'a str, name: &str) -> anyhow::Result<Option<Self>> {
        let deployment = cluster.call(Api::<Deployment>::namespaced(cluster.client(), namespace).get_opt(name)).await?;
        Ok(deployment.and_then(|it| it.spec.template.spec).map(|pod| Self { cluster, namespace, pod }))
    }

    /// No Secret is opened for a value that is not used: a variable that is not `wanted` may be empty or left out.
    pub async fn source(&self, container: &Container, wanted: &[&str]) -> anyhow::Result<Source> {
        let env = container.env.as_deref().unwrap_or_default();
        let mut texts: Vec<&String> = words(container).collect();
        let mut used = Vec::new();
        // A value can refer only to earlier ones.
        for variable in env.iter().rev() {
            let name = &*variable.name;
            if wanted.contains(&name) || texts.iter().any(|text| text.contains(&reference(name))) {
                texts.extend(&variable.value);
                used.push(name);
            }
        }
        let is_literal = |name: &&str| env.iter().any(|it| it.name == *name && it.value_from.is_none());
        let is_spelled_out = wanted.iter().all(is_literal) && !texts.iter().any(|text| text.contains("$("));
        let mut variables = if is_spelled_out { Data::new() } else { self.inherited(container).await? };
        for variable in env {
            let is_used = used.contains(&&*variable.name);
            let value = if is_used { self.value(variable, &variables, wanted).await? } else { Some(String::new()) };
            variables.extend(value.map(|value| (variable.name.clone(), value)));
        }
        Ok(Source { arguments: words(container).map(|word| expand(word, &variables)).collect(), variables })
    }

    async fn inherited(&self, container: &Container) -> anyhow::Result<Data> {
        let mut variables = Data::new();
        for from in container.env_from.iter().flatten() {
            let data = match (&from.secret_ref, &from.config_map_ref) {
                (Some(it), _) => self.data(Holder::Secret, &it.name, it.optional).await?,
                (_, Some(it)) => self.data(Holder::ConfigMap, &it.name, it.optional).await?,
                _ => continue,
            };
            let prefix = from.prefix.as_deref().unwrap_or_default();
            variables.extend(data.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value)));
        }
        Ok(variables)
    }

    async fn data(&self, holder: Holder, name: &str, optional: Option<bool>) -> anyhow::Result<Data> {
        let Self { cluster, namespace, .. } = *self;
        let data = match holder {
            Holder::Secret => {
                let secret = cluster.call(Api::<Secret>::namespaced(cluster.client(), namespace).get_opt(name)).await?;
                let text =
                    |(key, bytes): (String, k8s_openapi::ByteString)| Some((key, String::from_utf8(bytes.0).ok()?));
                secret.map(|secret| secret.data.into_iter().flatten().filter_map(text).collect())
            }
            Holder::ConfigMap => {
                let maps = Api::<ConfigMap>::namespaced(cluster.client(), namespace);
                cluster.call(maps.get_opt(name)).await?.map(|map| map.data.unwrap_or_default())
            }
        };
        match data {
            Some(data) => Ok(data),
            None if optional == Some(true) => Ok(Data::new()),
            None => bail!("{holder:?} {namespace}/{name} does not exist; restore it"),
        }
    }

    async fn value(&self, variable: &EnvVar, earlier: &Data, wanted: &[&str]) -> anyhow::Result<Option<String>> {
        let Some(from) = &variable.value_from else {
            return Ok(Some(expand(variable.value.as_deref().unwrap_or_default(), earlier)));
        };
        let (holder, name, key, optional) = match (&from.secret_key_ref, &from.config_map_key_ref) {
            (Some(it), _) => (Holder::Secret, &it.name, &it.key, it.optional),
            (_, Some(it)) => (Holder::ConfigMap, &it.name, &it.key, it.optional),
            _ if wanted.contains(&&*variable.name) => {
                bail!("only a running pod knows {}; give the flags and variables yourself instead", variable.name)
            }
            _ => return Ok(None),
        };
        match self.data(holder, name, optional).await?.remove(key) {
            None if optional != Some(true) => bail!("{holder:?} {name} has no text under the key {key}; restore it"),
            value => Ok(value),
        }
    }

    /// `None` unless the file comes from a Secret or a ConfigMap.
    pub async fn mounted(&self, container: &Container, path: &Path) -> anyhow::Result<Option<String>> {
        let mounts = container.volume_mounts.iter().flatten();
        let holding = mounts.filter_map(|mount| Some((mount, path.strip_prefix(&mount.mount_path).ok()?)));
        let Some((mount, rest)) = holding.max_by_key(|(mount, _)| mount.mount_path.len()) else { return Ok(None) };
        let Some(volume) = self.pod.volumes.iter().flatten().find(|volume| volume.name == mount.name) else {
            return Ok(None);
        };
        let (holder, name, items): (_, _, &Option<Vec<KeyToPath>>) = match (&volume.secret, &volume.config_map) {
            (Some(it), _) => (Holder::Secret, it.secret_name.as_deref().unwrap_or_default(), &it.items),
            (_, Some(it)) => (Holder::ConfigMap, it.name.as_str(), &it.items),
            _ => return Ok(None),
        };
        let file = Path::new(mount.sub_path.as_deref().unwrap_or_default()).join(rest);
        let renamed = items.iter().flatten().find(|item| Path::new(&item.path) == file);
        let key = renamed.map_or(file.as_path(), |item| Path::new(&item.key));
        Ok(self.data(holder, name, None).await?.into_iter().find(|(own, _)| Path::new(own) == key).map(|it| it.1))
    }
}
