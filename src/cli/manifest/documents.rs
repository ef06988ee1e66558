//! Parses YAML and JSON within limits. A list's items are decoded one at a time, so a dump never stands in memory as
//! one tree.

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_saphyr::{Error, Options, budget::BudgetBreach};

pub const DEEPEST: usize = 64;
/// How much text aliases may add to a file. The parser itself limits the values that they add to a million.
const MOST_ALIASED_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
pub struct ParsedDocument {
    #[serde(default)]
    pub items: Option<Vec<CompactObject>>,
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

/// An object as JSON text, which takes a tenth of the memory of its tree.
pub struct CompactObject {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    pub name: Option<String>,
    pub json: String,
}

impl CompactObject {
    pub fn new(mut value: Value) -> Self {
        drop_nulls(&mut value);
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Self {
            api_version: text(&value["apiVersion"]),
            kind: text(&value["kind"]),
            name: text(&value["metadata"]["name"]),
            json: value.to_string(),
        }
    }
}

impl<'de> Deserialize<'de> for CompactObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::new)
    }
}

/// Leaves out empty documents. An error has the line, if that is known, and the problem.
pub fn parse(text: &str) -> Result<Vec<ParsedDocument>, (Option<u64>, String)> {
    let mut options = Options::default();
    // A snippet could quote a Secret.
    options.with_snippet = false;
    options.emit_comments = false;
    let budget = options.budget.get_or_insert_default();
    budget.max_depth = DEEPEST;
    // The file's size bounds these.
    (budget.max_events, budget.max_nodes, budget.max_documents) = (usize::MAX, usize::MAX, usize::MAX);
    budget.max_total_comment_bytes = usize::MAX;
    budget.max_total_scalar_bytes = text.len() + MOST_ALIASED_BYTES;
    serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| (error.location().map(|location| location.line()), describe(&error)))
}

fn describe(error: &Error) -> String {
    match error {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("it is nested more than {DEEPEST} levels deep; flatten it")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasError { .. } => {
            "its aliases repeat too much, or cannot be resolved; write the values out".to_owned()
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            "it is not a manifest, as it has no apiVersion and kind; pass Kubernetes manifests".to_owned()
        }
        _ => format!("it is not valid YAML: {}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter)),
    }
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
