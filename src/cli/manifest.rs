//! Reads Kubernetes manifests from files, as strictly as `kubectl apply` would.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context as _, anyhow, bail};
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

const LARGEST_MIB: u64 = 16;
const DEEPEST: usize = 64;

pub struct Manifest {
    /// The file and the object, for messages.
    pub origin: String,
    value: Value,
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut text = String::new();
    // PowerShell's redirection writes UTF-16, with a byte order mark that says so.
    let mut decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source);
    decoded.by_ref().take((LARGEST_MIB << 20) + 1).read_to_string(&mut text)?;
    if text.len() as u64 > LARGEST_MIB << 20 {
        bail!("it is larger than {LARGEST_MIB} MiB; pass only the manifests that matter");
    }
    Ok(text)
}

/// Every object in the file, with lists unpacked and empty documents dropped. `-` is standard input.
pub fn read(path: &Path) -> anyhow::Result<Vec<Manifest>> {
    let file = path.display();
    let text = read_text(path).with_context(|| format!("cannot read {file}"))?;
    let mut options = serde_saphyr::Options::default();
    // A snippet could quote a Secret.
    options.with_snippet = false;
    options.budget.get_or_insert_default().max_depth = DEEPEST;
    let documents = serde_saphyr::from_multiple_with_options::<Value>(&text, options);
    let mut pending = documents.map_err(|error| anyhow!("{file} is not valid YAML: {error}"))?;
    pending.reverse();
    let mut manifests = Vec::new();
    while let Some(mut value) = pending.pop() {
        match value["kind"].as_str().map(str::to_owned) {
            Some(kind) if kind.ends_with("List") && value["items"].is_array() => {
                pending.extend(value["items"].as_array_mut().into_iter().flat_map(|items| items.drain(..).rev()));
            }
            Some(kind) if value["apiVersion"].is_string() => {
                drop_nulls(&mut value);
                let name = value["metadata"]["name"].as_str().unwrap_or("without a name");
                manifests.push(Manifest { origin: format!("{file}: {kind} {name}"), value });
            }
            _ if value.is_null() => {}
            _ => bail!("{file}: object {} has no apiVersion and kind; pass Kubernetes manifests", manifests.len() + 1),
        }
    }
    Ok(manifests)
}

/// To the API server, a key without a value is an absent field.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for field in fields.values_mut() {
                drop_nulls(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        _ => {}
    }
}

impl Manifest {
    /// `None` for another kind. A field that the kind lacks is an error, as it is most likely a typo.
    pub fn parse<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> anyhow::Result<Option<K>> {
        let origin = &self.origin;
        let expected = K::api_version(&());
        let version = self.value["apiVersion"].as_str().unwrap_or_default();
        if self.value["kind"] != *K::kind(&())
            || version.split_once('/').map_or("", |(group, _)| group) != K::group(&())
        {
            return Ok(None);
        } else if version != expected {
            bail!("{origin}: apiVersion {version} is not served; use {expected}");
        } else if !self.value["metadata"]["name"].is_string() {
            bail!("{origin}: metadata.name is missing; add it");
        }
        let mut value = self.value.clone();
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|key, _| !["apiVersion", "kind", "status"].contains(&key.as_str()));
        }
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path| unknown.push(path.to_string().replace(".?", ""));
        // As a closure it would have another type for each kind, and a pod's large decoder be compiled once for each.
        let mut note: &mut dyn FnMut(serde_ignored::Path) = &mut note;
        let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
        if let Some(field) = unknown.first() {
            bail!("{origin}: unknown field {field}; check its spelling with `kubectl explain`");
        }
        parsed.map(Some).map_err(|error| {
            // The decoder quotes the offending text, which may be user data.
            let problem = error.inner().to_string();
            let before = problem.split('"').next().unwrap_or_default();
            let after = problem.rsplit_once('"').map_or("", |it| it.1);
            anyhow!("{origin}: {}: {}{after}", error.path(), before.trim_end())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use k8s_openapi::api::core::v1::{ConfigMap, Pod};

    use super::*;

    const CLEAN: &str =
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  script: |\n    one\n    # two\n";

    fn manifests(bytes: impl AsRef<[u8]>) -> anyhow::Result<Vec<Manifest>> {
        let mut file = tempfile::Builder::new().suffix("-given.yaml").tempfile().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        read(file.path())
    }

    fn maps(bytes: impl AsRef<[u8]>) -> Vec<ConfigMap> {
        manifests(bytes).unwrap().iter().map(|manifest| manifest.parse().unwrap().unwrap()).collect()
    }

    fn listed(kind: &str, text: &str) -> String {
        format!("apiVersion: v1\nkind: {kind}\nitems:\n- {}\n", text.trim_end().replace('\n', "\n  "))
    }

    #[test]
    fn block_text_reads_the_same_however_the_file_was_saved() {
        let clean = maps(CLEAN);
        let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
        assert_eq!(clean[0].data.as_ref().unwrap()["script"], "one\n# two\n");
        for variant in [
            windows.clone(),
            format!("# note\n---\n---\n# nothing\n---\n{CLEAN}---\nnull\n...\n"),
            CLEAN.replace("name: a", "name: a # note\n  labels:"),
            listed("List", CLEAN),
            listed("List", &listed("ConfigMapList", CLEAN)),
            format!("apiVersion: v1\nkind: List\nitems: []\n---\n{CLEAN}"),
        ] {
            assert_eq!(maps(&variant), clean, "{variant}");
        }
        assert_eq!(maps(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), clean);
        assert_eq!(maps(format!("{windows}---\r\n{CLEAN}")).len(), 2);
        assert!(maps("").is_empty());
    }

    #[test]
    fn an_unknown_field_of_a_listed_built_in_kind_is_named_with_its_file() {
        let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, resouces: {}}]}";
        let error = manifests(listed("List", pod)).unwrap()[0].parse::<Pod>().unwrap_err().to_string();
        assert!(error.contains("given.yaml: Pod a: unknown field spec.containers.0.resouces"), "{error}");
    }

    #[test]
    fn depth_is_limited_as_stated_and_aliases_cannot_multiply_a_file() {
        let nested = |depth| format!("{CLEAN}extra: {}{}", "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert!(manifests(nested(DEEPEST)).is_ok());
        let levels = (1..20).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
        let multiplying = format!("{CLEAN}a0: &a0 [x]\n{}", levels.collect::<String>());
        for text in [nested(DEEPEST + 1), multiplying, format!("{CLEAN}kind: Twice\n")] {
            let error = manifests(&text).err().unwrap().to_string();
            assert!(error.contains("given.yaml is not valid YAML"), "{error}");
        }
    }
}
