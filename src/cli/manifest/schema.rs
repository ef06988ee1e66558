//! Checks an object against its OpenAPI schema as the API server would, and says in plain words how to correct it.
//!
//! A message quotes no text of the object but its keys, as that text may be secret.

use kube::core::cel::{ErrorKind, Validator};
use regex::Regex;
use serde_json::{Map, Value};

use crate::api::spelling;

/// Stands in a message for the faulty value as the file spells it: 24.10 is not the number's 24.1.
pub const LITERAL: &str = "\0";
/// Even a number in one of these may be a secret.
const PRIVATE_FIELDS: [&str; 5] = ["userData", "inline", "value", "args", "command"];

pub struct Fault {
    pub path: String,
    /// It begins with the path, or names it.
    pub message: String,
}

pub struct SchemaCheck<'a> {
    /// Has the definitions that `$ref` points to.
    pub root: &'a Value,
    /// Kubernetes lists fields of its own kinds as required that it then does without.
    pub enforces_required: bool,
}

fn fault<T>(path: &str, problem: impl AsRef<str>) -> Result<T, Fault> {
    Err(Fault { path: path.to_owned(), message: format!("{path} {}", problem.as_ref()) })
}

impl SchemaCheck<'_> {
    /// `help` describes the nearest field that has a description.
    pub fn check(&self, schema: &Value, value: &Value, path: &str, help: &str) -> Result<(), Fault> {
        let help = schema["description"].as_str().unwrap_or(help);
        if let Some(reference) = schema["$ref"].as_str() {
            if reference.ends_with(".Quantity") && value.is_number() {
                return Ok(());
            }
            let defined = self.root.pointer(reference.trim_start_matches('#')).unwrap_or(&Value::Null);
            return self.check(defined, value, path, "");
        }
        check_type(schema, value, path)?;
        match value {
            Value::Object(fields) => self.check_fields(schema, fields, path, help),
            Value::Array(items) => {
                check_bounds(schema, ["minItems", "maxItems"], items.len() as f64, path, " entries")?;
                let mut items = items.iter().enumerate();
                items
                    .try_for_each(|(index, item)| self.check(&schema["items"], item, &format!("{path}[{index}]"), help))
            }
            Value::String(text) => check_text(schema, text, path, help),
            Value::Number(number) => {
                check_bounds(schema, ["minimum", "maximum"], number.as_f64().unwrap_or_default(), path, "")
            }
            Value::Bool(_) | Value::Null => Ok(()),
        }
    }

    fn check_fields(&self, schema: &Value, fields: &Map<String, Value>, path: &str, help: &str) -> Result<(), Fault> {
        let path_to = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
        check_bounds(schema, ["minProperties", "maxProperties"], fields.len() as f64, path, " entries")?;
        for (key, value) in fields {
            let of_field = match schema["properties"].as_object() {
                Some(known) if !known.contains_key(key) => {
                    let hint = spelling::hint(key, known.keys().map(String::as_str));
                    return Err(Fault {
                        path: path_to(key),
                        message: format!("unknown field {}; {hint}", path_to(key)),
                    });
                }
                Some(known) => &known[key],
                None => &schema["additionalProperties"],
            };
            self.check(of_field, value, &path_to(key), help)?;
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut missing =
            required.filter(|key| !fields.contains_key(*key) && schema["properties"][key]["default"].is_null());
        match missing.next().filter(|_| self.enforces_required) {
            Some(key) => fault(&path_to(key), "is missing; add it"),
            None => Ok(()),
        }
    }
}

fn check_type(schema: &Value, value: &Value, path: &str) -> Result<(), Fault> {
    let is_whole = value.is_i64() || value.is_u64();
    let is_either = schema["x-kubernetes-int-or-string"] == true;
    let field = path.rsplit('.').next().and_then(|last| last.split('[').next()).unwrap_or_default();
    let problem = match schema["type"].as_str().unwrap_or_default() {
        _ if is_either && (is_whole || value.is_string()) => return Ok(()),
        expected if is_either || (expected == "string" && !value.is_string()) => match value {
            Value::Number(_) | Value::Bool(_) if PRIVATE_FIELDS.contains(&field) => "must be text; put it in quotes",
            Value::Number(_) | Value::Bool(_) => &format!("must be text; quote it: \"{LITERAL}\""),
            _ => "must be a single value; write one, without brackets or a dash",
        },
        "integer" if !is_whole => match value.as_str() {
            Some(text) if text.parse::<i64>().is_ok() => "must be a whole number; take its quotes off",
            Some(_) if field.ends_with("ID") || field.ends_with("IDs") => {
                "must be a numeric ID, not a name; look it up in the Hetzner console or with `hcloud`"
            }
            _ => "must be a whole number; write it like 3",
        },
        "boolean" if !value.is_boolean() => "must be true or false; write it without quotes",
        "array" if !value.is_array() => "must be a list; write it in brackets, or with a dash before each entry",
        "object" if !value.is_object() => "must have fields of its own; write them as key: value, indented below it",
        _ => return Ok(()),
    };
    fault(path, problem)
}

fn check_text(schema: &Value, text: &str, path: &str, help: &str) -> Result<(), Fault> {
    check_bounds(schema, ["minLength", "maxLength"], text.chars().count() as f64, path, " characters")?;
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.iter().any(|choice| choice == text)) {
        let hint = spelling::hint(text, choices.iter().filter_map(Value::as_str));
        return fault(path, format!("has an unknown value; {hint}"));
    }
    match schema["pattern"].as_str().and_then(|pattern| Regex::new(pattern).ok()) {
        Some(pattern) if !pattern.is_match(text) => {
            let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
            fault(path, format!("has the wrong form; write it as the field asks: {help} (pattern {pattern})"))
        }
        _ => Ok(()),
    }
}

fn check_bounds(schema: &Value, keywords: [&str; 2], amount: f64, path: &str, unit: &str) -> Result<(), Fault> {
    let verb = if unit.is_empty() { "be" } else { "have" };
    match keywords.map(|keyword| schema[keyword].as_f64()) {
        [Some(least), _] if amount < least => fault(path, format!("must {verb} at least {least}{unit}; correct it")),
        [_, Some(most)] if amount > most => fault(path, format!("must {verb} at most {most}{unit}; correct it")),
        _ => Ok(()),
    }
}

/// Evaluates a CRD's CEL rules. With `stored`, those about what an edit may change are among them.
pub fn check_rules(schema: &Value, object: &Value, stored: Option<&Value>) -> Result<(), Fault> {
    let errors = Validator::new().validate(schema, object, stored).err().map(|errors| errors.into_vec());
    // A rule that cannot be evaluated here may well pass on the API server.
    match errors.into_iter().flatten().find(|error| error.kind == ErrorKind::ValidationFailure) {
        Some(error) => Err(Fault { message: error.to_string(), path: error.field_path }),
        None => Ok(()),
    }
}
