//! The syntax of labels, label selectors and host names.

use std::collections::BTreeMap;

use super::error::{ApiError, Result};

pub type Labels = BTreeMap<String, String>;

pub fn collect(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub fn validate(labels: &Labels) -> Result<()> {
    match labels.iter().find(|(key, value)| !is_key(key) || key.starts_with("hetzner.cloud/") || !is_value(value)) {
        Some((key, value)) => Err(ApiError::invalid("labels", format!("{key}={value} is not a valid label"))),
        None => Ok(()),
    }
}

pub fn is_hostname(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(|part| is_word(part, "-"))
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_hostname(prefix) && is_word(name, "-_."),
        None => is_word(key, "-_."),
    }
}

fn is_value(value: &str) -> bool {
    value.is_empty() || is_word(value, "-_.")
}

fn is_word(word: &str, allowed_inside: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    word.len() <= 63
        && word.starts_with(alphanumeric)
        && word.ends_with(alphanumeric)
        && word.chars().all(|c| alphanumeric(c) || allowed_inside.contains(c))
}

/// Terms that must all hold.
pub struct Selector<'a>(Vec<Term<'a>>);

struct Term<'a> {
    key: &'a str,
    /// `None` accepts any value.
    values: Option<Vec<&'a str>>,
    negated: bool,
}

impl<'a> Selector<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self(Vec::new()));
        }
        let mut in_set = false;
        let between_terms = |c: char| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        let terms: Option<_> = text.split(between_terms).map(|term| Term::parse(term.trim())).collect();
        terms.map(Self).ok_or_else(|| ApiError::invalid("label_selector", "the label selector is malformed"))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|term| term.matches(labels))
    }
}

impl<'a> Term<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (key, values, negated) = if let Some((head, set)) = text.split_once('(') {
            let (key, negated) = match head.trim_end().rsplit_once(' ')? {
                (key, "in") => (key, false),
                (key, "notin") => (key, true),
                _ => return None,
            };
            (key, Some(set.strip_suffix(')')?.split(',').map(str::trim).collect()), negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(vec![value.trim()]), true)
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, Some(vec![value.trim()]), false)
        } else if let Some(key) = text.strip_prefix('!') {
            (key, None, true)
        } else {
            (text, None, false)
        };
        let key = key.trim();
        (is_key(key) && values.iter().flatten().all(|value| is_value(value))).then_some(Self { key, values, negated })
    }

    fn matches(&self, labels: &Labels) -> bool {
        let accepted = |value: &String| self.values.as_ref().is_none_or(|values| values.contains(&value.as_str()));
        labels.get(self.key).is_some_and(accepted) != self.negated
    }
}
