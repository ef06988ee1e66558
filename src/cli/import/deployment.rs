//! Reads cluster-autoscaler's flags and variables from its Deployment, as the kubelet would hand them over.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context as _, bail};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Container, EnvVar, KeyToPath, PodSpec, Secret},
};
use kube::Api;

use crate::{
    cluster::Cluster,
    plan::import::source::{CLUSTER_CONFIG, CLUSTER_CONFIG_FILE, Source, VARIABLES},
};

type Data = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug)]
enum Holder {
    Secret,
    ConfigMap,
}

struct Reader<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
}

/// With `wants_file`, a configuration file that the container mounts is read too.
pub async fn read(cluster: &Cluster, namespace: &str, name: &str, wants_file: bool) -> anyhow::Result<Source> {
    let deployment = cluster.call(Api::<Deployment>::namespaced(cluster.client(), namespace).get_opt(name)).await?;
    let pod = deployment.and_then(|deployment| deployment.spec?.template.spec);
    let pod = pod.context("it does not exist; `kubectl get deployments -A` lists them")?;
    let words = |it: &Container| it.command.iter().chain(&it.args).flatten().cloned().collect::<Vec<_>>();
    let container = pod.containers.iter().find(|it| words(it).iter().any(|word| word.contains("--nodes")));
    let container = container.context("none of its containers has a --nodes flag; name cluster-autoscaler's")?;
    let (reader, arguments) = (Reader { cluster, namespace }, words(container));
    let variables = reader.variables(container, &arguments).await?;
    let mut source = Source { arguments: arguments.iter().map(|word| expand(word, &variables)).collect(), variables };
    if let Some(path) = source.variable(CLUSTER_CONFIG_FILE).filter(|_| source.variable(CLUSTER_CONFIG).is_none())
        && wants_file
    {
        let missing = || format!("no Secret or ConfigMap is mounted at {path}; pass a copy as --cluster-config-file");
        let config = reader.mounted(&pod, container, Path::new(path)).await?.with_context(missing)?;
        source.variables.insert(CLUSTER_CONFIG.to_owned(), config);
    }
    Ok(source)
}

fn reference(name: &str) -> String {
    format!("$({name})")
}

fn expand(text: &str, variables: &Data) -> String {
    variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&reference(name), value))
}

impl Reader<'_> {
    async fn data(&self, holder: Holder, name: &str, optional: Option<bool>) -> anyhow::Result<Data> {
        let Self { cluster, namespace } = *self;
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
        let data = data.or_else(|| (optional == Some(true)).then(Data::new));
        data.with_context(|| format!("{holder:?} {namespace}/{name} does not exist; restore it"))
    }

    async fn variables(&self, container: &Container, arguments: &[String]) -> anyhow::Result<Data> {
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
        let literals = || container.env.iter().flatten().filter_map(|it| it.value.as_ref()).chain(arguments);
        for variable in container.env.iter().flatten() {
            let name = &variable.name;
            // No Secret is opened for a value that is not used, such as the token.
            let matters = VARIABLES.contains(&&**name) || literals().any(|text| text.contains(&reference(name)));
            let value = if matters { self.value(variable, &variables).await? } else { Some(String::new()) };
            variables.extend(value.map(|value| (name.clone(), value)));
        }
        Ok(variables)
    }

    async fn value(&self, variable: &EnvVar, earlier: &Data) -> anyhow::Result<Option<String>> {
        let Some(from) = &variable.value_from else {
            return Ok(Some(expand(variable.value.as_deref().unwrap_or_default(), earlier)));
        };
        let (holder, name, key, optional) = match (&from.secret_key_ref, &from.config_map_key_ref) {
            (Some(it), _) => (Holder::Secret, &it.name, &it.key, it.optional),
            (_, Some(it)) => (Holder::ConfigMap, &it.name, &it.key, it.optional),
            _ if VARIABLES.contains(&&*variable.name) => {
                bail!("only a running pod knows {}; pass --nodes and the variables instead", variable.name)
            }
            _ => return Ok(None),
        };
        match self.data(holder, name, optional).await?.remove(key) {
            None if optional != Some(true) => bail!("{holder:?} {name} has no text under the key {key}; restore it"),
            value => Ok(value),
        }
    }

    async fn mounted(&self, pod: &PodSpec, container: &Container, path: &Path) -> anyhow::Result<Option<String>> {
        let mounts = container.volume_mounts.iter().flatten();
        let holding = mounts.filter_map(|mount| Some((mount, path.strip_prefix(&mount.mount_path).ok()?)));
        let Some((mount, rest)) = holding.max_by_key(|(mount, _)| mount.mount_path.len()) else { return Ok(None) };
        let Some(volume) = pod.volumes.iter().flatten().find(|volume| volume.name == mount.name) else {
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
