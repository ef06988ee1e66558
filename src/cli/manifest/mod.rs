//! Reads Kubernetes manifests from files, as strictly as `kubectl apply` would.

mod documents;
mod files;
mod position;
mod schema;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, anyhow};
pub use files::read_text;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{CustomResourceExt, Resource};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::{
    documents::{CompactObject, ParsedDocument},
    position::Position,
    schema::{Fault, SchemaCheck},
};
use crate::api::validate;

struct SourceFile {
    name: String,
    text: String,
}

pub struct Manifest {
    object: CompactObject,
    file: Arc<SourceFile>,
    document: usize,
    /// The path of an item within its list, and empty for a whole document.
    item: String,
}

/// Every object in these files and folders, with lists unpacked. `-` is standard input.
pub fn read_all(paths: &[PathBuf]) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        let is_folder = path != Path::new("-") && path.is_dir();
        let files = if is_folder { files::in_folder(path) } else { Ok(vec![path.clone()]) };
        for file in files.with_context(|| format!("cannot read {}", path.display()))? {
            let name = if file == Path::new("-") { "standard input".to_owned() } else { file.display().to_string() };
            let text = read_text(&file, files::LARGEST_MIB).with_context(|| format!("cannot read {name}"))?;
            for manifest in of_text(name, text)? {
                match (&manifest.object.api_version, &manifest.object.kind) {
                    (Some(_), Some(_)) => manifests.push(manifest),
                    // Such as a chart's values.
                    (None, None) if is_folder => eprintln!("{}: skipped, as it is no manifest", manifest.file.name),
                    _ => return Err(manifest.error("it has no apiVersion and kind; pass Kubernetes manifests")),
                }
            }
        }
    }
    Ok(manifests)
}

fn of_text(name: String, text: String) -> anyhow::Result<Vec<Manifest>> {
    let documents = documents::parse(&text).map_err(|(line, problem)| {
        anyhow!("{name}{}: {problem}", line.map(|line| format!(":{line}")).unwrap_or_default())
    })?;
    let file = Arc::new(SourceFile { name, text });
    let mut manifests = Vec::new();
    for (document, content) in documents.into_iter().enumerate() {
        unpack(content, "", &mut |object, item| {
            manifests.push(Manifest { object, file: file.clone(), document, item })
        });
    }
    Ok(manifests)
}

/// Hands on the document itself or, if it is a list, each of its items with its path.
fn unpack(document: ParsedDocument, path: &str, take: &mut dyn FnMut(CompactObject, String)) {
    let outer = CompactObject::new(Value::Object(document.fields));
    let (Some(items), Some(kind)) = (document.items, outer.kind.as_deref().and_then(|it| it.strip_suffix("List")))
    else {
        return take(outer, path.to_owned());
    };
    for (index, mut item) in items.into_iter().enumerate() {
        let path = join(path, &format!("items[{index}]"));
        let is_list = item.kind.as_ref().is_some_and(|kind| kind.ends_with("List"));
        if is_list && let Ok(inner) = serde_json::from_str(&item.json) {
            unpack(inner, &path, take);
            continue;
        }
        // The API server's own lists name the kind only once.
        if item.kind.is_none() && !kind.is_empty() {
            (item.kind, item.api_version) = (Some(kind.to_owned()), outer.api_version.clone());
        }
        take(item, path);
    }
}

fn join(outer: &str, inner: &str) -> String {
    if outer.is_empty() || inner.is_empty() { format!("{outer}{inner}") } else { format!("{outer}.{inner}") }
}

fn crd_schema<K: CustomResourceExt>() -> Value {
    json!(K::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
}

fn built_in_schema<K: JsonSchema>() -> Value {
    schemars::schema_for!(K).to_value()
}

impl Manifest {
    pub fn kind(&self) -> &str {
        self.object.kind.as_deref().unwrap_or_default()
    }

    fn api_version(&self) -> &str {
        self.object.api_version.as_deref().unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn name(&self) -> &str {
        self.object.name.as_deref().unwrap_or("without a name")
    }

    /// The file and the object, without the cost of finding a line.
    pub fn origin(&self) -> String {
        format!("{}: {} {}", self.file.name, self.kind(), self.name())
    }

    fn position(&self, path: &str) -> Position {
        position::find(&self.file.text, self.document, &join(&self.item, path))
    }

    /// Puts the file and the object before the message, with the line of the first field that the message names.
    pub fn locate(&self, message: &str) -> String {
        let is_path = |word: &&str| ["spec.", "metadata.", "apiVersion", "kind"].iter().any(|it| word.starts_with(it));
        let path = message.split(' ').find(is_path).unwrap_or_default().trim_end_matches([':', ';', ',']);
        self.at_line(self.position(path).line, message)
    }

    fn at_line(&self, line: usize, message: &str) -> String {
        let object = self.object.kind.as_ref().map(|kind| format!("{kind} {}: ", self.name()));
        format!("{}:{line}: {}{message}", self.file.name, object.unwrap_or_default())
    }

    pub fn error(&self, message: impl AsRef<str>) -> anyhow::Error {
        anyhow!(self.locate(message.as_ref()))
    }

    fn refuse(&self, Fault { path, message }: Fault) -> anyhow::Error {
        let Position { line, literal } = self.position(&path);
        anyhow!(self.at_line(line, &message.replace(schema::LITERAL, literal.as_deref().unwrap_or("…"))))
    }

    pub fn is<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.kind() == K::kind(&()) && self.group() == K::group(&())
    }

    /// For an object that an API server has stored, whose version may have fields that we do not know.
    pub fn decode<K: DeserializeOwned>(&self) -> anyhow::Result<K> {
        if self.object.name.as_ref().is_none_or(String::is_empty) {
            return Err(self.error("metadata.name is missing; pass what kubectl printed, unedited"));
        }
        self.decode_value(serde_json::from_str(&self.object.json)?)
    }

    fn decode_value<K: DeserializeOwned>(&self, value: Value) -> anyhow::Result<K> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            // The decoder's own words name Rust types, and quote the offending text.
            let path = error.path().to_string();
            self.refuse(Fault { message: format!("{path} is malformed or out of range; correct it"), path })
        })
    }

    /// `None` for another kind. What the kind's schema does not allow is an error.
    pub fn parse_built_in<K>(&self) -> anyhow::Result<Option<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + JsonSchema,
    {
        let Some(value) = self.applied_fields::<K>()? else { return Ok(None) };
        let root = built_in_schema::<K>();
        let check = SchemaCheck { root: &root, enforces_required: false };
        check.check(&root, &value, "", "").map_err(|fault| self.refuse(fault))?;
        self.decode_value(value).map(Some)
    }

    /// `None` for another kind. What the kind's CRD does not allow is an error.
    pub fn parse_custom<K>(&self) -> anyhow::Result<Option<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + CustomResourceExt,
    {
        let Some(value) = self.applied_fields::<K>()? else { return Ok(None) };
        let mut root = crd_schema::<K>();
        root["properties"]["metadata"] = json!({});
        let checked = SchemaCheck { root: &root, enforces_required: true }.check(&root, &value, "", "");
        checked.and_then(|()| schema::check_rules(&root, &value, None)).map_err(|fault| self.refuse(fault))?;
        self.decode_value(value).map(Some)
    }

    /// Fails if the CRD does not let `stored` be changed into `edited`, which this manifest has been parsed to.
    pub fn check_edit<K: CustomResourceExt + Serialize>(&self, stored: &K, edited: &K) -> anyhow::Result<()> {
        let [stored, edited] = [stored, edited].map(|object| json!({"spec": json!(object)["spec"]}));
        schema::check_rules(&crd_schema::<K>(), &edited, Some(&stored)).map_err(|fault| self.refuse(fault))
    }

    /// The object's metadata, which is checked here, and its spec.
    fn applied_fields<K: Resource<DynamicType = ()>>(&self) -> anyhow::Result<Option<Value>> {
        let (version, expected) = (self.api_version(), K::api_version(&()));
        if !self.is::<K>() {
            return Ok(None);
        } else if version != expected {
            return Err(self.error(format!("apiVersion {version} is not served; use {expected}")));
        }
        let mut value: Value = serde_json::from_str(&self.object.json)?;
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|key, _| !["apiVersion", "kind", "status"].contains(&key.as_str()));
        }
        if value["metadata"]["name"].is_null() {
            return Err(self.error("metadata.name is missing; add it"));
        }
        let root = built_in_schema::<ObjectMeta>();
        let check = SchemaCheck { root: &root, enforces_required: false };
        check.check(&root, &value["metadata"], "metadata", "").map_err(|fault| self.refuse(fault))?;
        validate::metadata(&self.decode_value(value["metadata"].clone())?).map_err(|problem| self.error(problem))?;
        Ok(Some(value))
    }
}
