//! cluster-autoscaler's configuration, read as it reads it. No message quotes a value: cloud-init holds join tokens.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Notes;
use crate::api::validate;

pub const CLUSTER_CONFIG: &str = "HCLOUD_CLUSTER_CONFIG";
pub const CLUSTER_CONFIG_FILE: &str = "HCLOUD_CLUSTER_CONFIG_FILE";
pub const CLOUD_INIT: &str = "HCLOUD_CLOUD_INIT";

/// The variables whose values matter.
pub const VARIABLES: [&str; 9] = [
    CLUSTER_CONFIG,
    CLUSTER_CONFIG_FILE,
    CLOUD_INIT,
    "HCLOUD_IMAGE",
    "HCLOUD_NETWORK",
    "HCLOUD_FIREWALL",
    "HCLOUD_SSH_KEY",
    "HCLOUD_PUBLIC_IPV4",
    "HCLOUD_PUBLIC_IPV6",
];

/// Not `Debug`, as it holds secrets.
#[derive(Default)]
pub struct Source {
    /// cluster-autoscaler's command line.
    pub arguments: Vec<String>,
    /// A configuration file's content stands under [`CLUSTER_CONFIG`].
    pub variables: BTreeMap<String, String>,
}

pub struct NodeGroup {
    pub min: u32,
    pub max: u32,
    pub server_type: String,
    pub location: String,
    pub name: String,
}

impl NodeGroup {
    pub fn parse(text: &str) -> Result<Self, String> {
        let invalid = |problem: &str| format!("--nodes {text:?}: {problem}");
        let [min, max, server_type, location, name] = text.trim().split(':').collect::<Vec<_>>()[..] else {
            return Err(invalid("write it as min:max:type:location:name, such as 0:10:cx23:fsn1:workers"));
        };
        let invalid_sizes = || invalid("min and max must be whole numbers, the smaller one first");
        let min: u32 = min.parse().map_err(|_| invalid_sizes())?;
        let max: u32 = max.parse().map_err(|_| invalid_sizes())?;
        if min > max {
            return Err(invalid_sizes());
        }
        if [server_type, location, name].iter().any(|part| part.is_empty() || !validate::is_label_value(part)) {
            return Err(invalid(&format!("for the type, the location and the name, {}", validate::LABEL_RULE)));
        }
        let server_type = server_type.to_lowercase();
        let location = location.to_lowercase();
        Ok(Self { min, max, server_type, location, name: name.to_owned() })
    }
}

fn decode(text: &str) -> Option<String> {
    let bytes = STANDARD_NO_PAD.decode(text.split_ascii_whitespace().collect::<String>().trim_end_matches('=')).ok()?;
    String::from_utf8(bytes).ok()
}

impl Source {
    /// To cluster-autoscaler, an empty variable is an unset one.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Each flag's name and value. The words may be those of a shell command.
    pub fn flags(&self) -> Vec<(&str, &str)> {
        const QUOTES: [char; 2] = ['"', '\''];
        let words = self.arguments.iter().flat_map(|argument| argument.split_whitespace());
        let mut words = words.map(|word| word.trim_matches(QUOTES)).filter(|word| *word != "\\").peekable();
        let mut flags = Vec::new();
        while let Some(word) = words.next() {
            if let Some(flag) = word.strip_prefix("--").filter(|flag| !flag.is_empty()) {
                let apart = || (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"));
                let (name, value) = flag.split_once('=').unwrap_or_else(apart);
                flags.push((name, value.trim_matches(QUOTES)));
            }
        }
        flags
    }

    pub fn groups(&self) -> Result<Vec<NodeGroup>, String> {
        self.flags().into_iter().filter(|(name, _)| *name == "nodes").map(|(_, text)| NodeGroup::parse(text)).collect()
    }

    pub fn cloud_init(&self) -> Result<Option<String>, String> {
        let Some(text) = self.variable(CLOUD_INIT) else { return Ok(None) };
        let plain = || text.starts_with('#').then(|| self.variables[CLOUD_INIT].clone());
        let problem = || format!("{CLOUD_INIT} is neither cloud-init nor base64 of it; pass the autoscaler's value");
        decode(text).or_else(plain).map(Some).ok_or_else(problem)
    }

    pub fn cluster_config(&self) -> Result<Option<Fields>, String> {
        let Some(mut text) = self.variable(CLUSTER_CONFIG).map(str::to_owned) else { return Ok(None) };
        // If it was copied out of a Secret's data, it is encoded twice.
        for _ in 0..2 {
            text = decode(&text).unwrap_or(text);
        }
        // The parser's messages give a position, and quote nothing.
        let value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            format!("the cluster config is neither JSON nor base64 of JSON ({error}); pass the autoscaler's own")
        })?;
        Fields::new(String::new(), value).map(Some)
    }
}

/// Accepts the spellings that Go does.
pub fn boolean(name: &str, text: &str) -> Result<bool, String> {
    match &*text.to_lowercase() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err(format!("{name} is neither true nor false; correct it")),
    }
}

/// A JSON object whose keys match in any case, as in Go, and are used up as they are read.
#[derive(Default)]
pub struct Fields {
    path: String,
    unread: Map<String, Value>,
}

impl Fields {
    pub fn new(path: String, value: Value) -> Result<Self, String> {
        match value {
            Value::Object(unread) => Ok(Self { path, unread }),
            Value::Null => Ok(Self { path, unread: Map::new() }),
            _ if path.is_empty() => Err("the cluster config must be a JSON object with nodeConfigs".to_owned()),
            _ => Err(format!("in the cluster config, {path} must be an object")),
        }
    }

    pub fn path_to(&self, key: &str) -> String {
        let key = key.escape_debug().take(80).collect::<String>();
        if self.path.is_empty() { key } else { format!("{}.{key}", self.path) }
    }

    fn value(&mut self, key: &str) -> Value {
        let spelling = self.unread.keys().rfind(|own| own.eq_ignore_ascii_case(key)).cloned();
        spelling.and_then(|spelling| self.unread.remove(&spelling)).unwrap_or_default()
    }

    pub fn take<T: DeserializeOwned + Default>(&mut self, key: &str, expected: &str) -> Result<T, String> {
        let parsed = serde_json::from_value::<Option<T>>(self.value(key)).map(Option::unwrap_or_default);
        parsed.map_err(|_| format!("in the cluster config, {} must be {expected}", self.path_to(key)))
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        Ok(Some(self.take::<String>(key, "text")?).filter(|text| !text.trim().is_empty()))
    }

    pub fn object(&mut self, key: &str) -> Result<Self, String> {
        Self::new(self.path_to(key), self.value(key))
    }

    /// The keys of a map are names, whose case matters.
    pub fn entry(&mut self, name: &str) -> Result<Option<Self>, String> {
        self.unread.remove(name).map(|value| Self::new(self.path_to(name), value)).transpose()
    }

    pub fn note_unread(self, notes: &mut Notes, advice: &str) {
        for key in self.unread.keys() {
            notes.add(self.path_to(key), advice);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::simulate::seeded(256))]

        #[test]
        fn a_group_reads_the_same_however_its_flag_is_written(
            min in 0..50_u32,
            name in "[a-z][a-z0-9-]{0,8}[a-z]",
            separator in "=| | \\\\\n  ",
            quote in "['\"]?",
            other in "( --[a-m]{1,8}(=[!-~]{0,8})?){0,3}",
        ) {
            let command = format!("./autoscaler{other} --nodes{separator}{quote}{min}:50:CX23:fsn1:{name}{quote}{other}");
            let groups = Source { arguments: vec![command], ..Source::default() }.groups().unwrap();
            let read: Vec<_> = groups.iter().map(|it| (it.min, it.max, &*it.server_type, &*it.name)).collect();
            prop_assert_eq!(read, [(min, 50, "cx23", &*name)]);
        }

        #[test]
        fn a_config_reads_the_same_plain_or_encoded_and_a_broken_one_is_not_quoted(secret in "[a-z]{12}", times in 0..3) {
            let read = |text: String| {
                let text = (0..times).fold(text, |text, _| STANDARD_NO_PAD.encode(text));
                Source { variables: [(CLUSTER_CONFIG.to_owned(), text)].into(), ..Source::default() }.cluster_config()
            };
            prop_assert_eq!(read(format!(r#"{{"key": "{secret}"}}"#)).unwrap().unwrap().text("key"), Ok(Some(secret.clone())));
            let error = read(format!(r#"{{"key": {secret}"#)).err().unwrap();
            prop_assert!(!error.contains(&secret));
        }
    }
}
