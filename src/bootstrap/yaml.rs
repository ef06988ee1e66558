//! YAML that survives being read and written again.
//!
//! A serde round trip would decide what an unquoted `1.10`, `0644` or `off` means, and write back something else.
//! Here such a scalar keeps its spelling, and its meaning is left to whoever reads the result.

use std::{collections::HashMap, fmt::Write};

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

const DEEPEST: usize = 64;
/// Counts each alias at its full size, so that nested aliases cannot fill the memory.
const MOST_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Yaml {
    /// Written as it was spelled.
    Plain(String),
    /// Always written so that it reads as a string.
    Text(String),
    List(Vec<Yaml>),
    Map(Vec<(Yaml, Yaml)>),
}

impl From<Value> for Yaml {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => Self::Text(text),
            Value::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Value::Object(fields) => Self::Map(fields.into_iter().map(|(key, it)| (name(&key), it.into())).collect()),
            other => Self::Plain(other.to_string()),
        }
    }
}

/// A key that we chose ourselves.
fn name(key: &str) -> Yaml {
    Yaml::Plain(key.to_owned())
}

impl Yaml {
    /// The documents of `text`. An error gives a line and never the text, which may be secret.
    pub fn parse(text: &str) -> Result<Vec<Self>, String> {
        let mut reader = Reader::default();
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| format!("line {} is not valid YAML", error.marker().line()))?;
            reader.take(event).map_err(|problem| format!("line {} {problem}", span.start.line()))?;
        }
        Ok(reader.documents.into_iter().filter(|document| !document.is_null()).collect())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Plain(text) if ["", "~", "null", "Null", "NULL"].contains(&text.as_str()))
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Plain(text) | Self::Text(text) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// The value at `path`, unless it is missing or null.
    pub fn get(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| match node {
            Self::Map(fields) => {
                fields.iter().find(|(it, _)| it.text() == Some(key)).map(|(_, it)| it).filter(|it| !it.is_null())
            }
            _ => None,
        })
    }

    /// Puts `value` at `path`, and makes the maps on the way.
    pub fn set(&mut self, path: &[&str], value: impl Into<Self>) {
        let Some((key, rest)) = path.split_first() else { return *self = value.into() };
        let mut fields = if let Self::Map(fields) = self { std::mem::take(fields) } else { Vec::new() };
        let at = fields.iter().position(|(it, _)| it.text() == Some(key)).unwrap_or_else(|| {
            fields.push((name(key), Self::Plain(String::new())));
            fields.len() - 1
        });
        fields[at].1.set(rest, value);
        *self = Self::Map(fields);
    }

    pub fn render(&self) -> String {
        let mut out = String::new();
        self.write(&mut out, 0);
        out.trim_start().to_owned()
    }

    /// Continues the line that a key or a dash has begun.
    fn write(&self, out: &mut String, depth: usize) {
        let indent = "  ".repeat(depth);
        match self {
            Self::Map(fields) if !fields.is_empty() => {
                out.push('\n');
                for (key, value) in fields {
                    let _ = write!(out, "{indent}{}:", key.inline());
                    value.write(out, depth + 1);
                }
            }
            Self::List(items) if !items.is_empty() => {
                out.push('\n');
                for item in items {
                    let _ = write!(out, "{indent}-");
                    item.write(out, depth + 1);
                }
            }
            Self::Text(text) if depth > 0 && is_block(text) => {
                out.push_str(" |\n");
                for line in text.lines() {
                    _ = writeln!(out, "{}{line}", if line.is_empty() { "" } else { &indent });
                }
            }
            _ => _ = writeln!(out, " {}", self.inline()),
        }
    }

    fn inline(&self) -> String {
        match self {
            Self::Plain(text) if text.is_empty() => "null".to_owned(),
            Self::Plain(text) if stays_plain(text) => text.clone(),
            Self::Plain(text) | Self::Text(text) => quote(text),
            Self::List(_) => "[]".to_owned(),
            Self::Map(_) => "{}".to_owned(),
        }
    }
}

/// Some text is a plain scalar between brackets, but syntax at the start or the end of a line.
fn stays_plain(text: &str) -> bool {
    let is_document_marker = text.starts_with("---") || text.starts_with("...");
    let is_indicator = matches!(text, "?" | "-") || text.ends_with(':');
    !is_document_marker && !is_indicator && !text.contains('\n')
}

/// Whether a literal block, which keeps a script legible, would read back the same everywhere.
fn is_block(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_graphic())
        && text.ends_with('\n')
        && !text.ends_with("\n\n")
        && text.chars().all(|c| matches!(c, ' '..='~' | '\n'))
}

/// Writes ASCII only, because parsers disagree about which other characters break a line.
fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[derive(Default)]
struct Reader {
    documents: Vec<Yaml>,
    open: Vec<OpenCollection>,
    /// Each anchored node with its size.
    anchors: HashMap<usize, (Yaml, usize)>,
    bytes: usize,
}

/// A list or a map whose end has not been read yet.
struct OpenCollection {
    items: Vec<Yaml>,
    anchor: usize,
    bytes_before: usize,
}

impl Reader {
    fn take(&mut self, event: Event<'_>) -> Result<(), &'static str> {
        let bytes_before = self.bytes;
        let (node, anchor, bytes_before) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.bytes += text.len() + size_of::<Yaml>();
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.core_suffix() == Some("str"));
                (if is_text { Yaml::Text(text.into()) } else { Yaml::Plain(text.into()) }, anchor, bytes_before)
            }
            Event::Alias(anchor) => {
                let (node, bytes) = self.anchors.get(&anchor).ok_or("has an alias inside its own anchor")?;
                self.bytes += bytes;
                (node.clone(), 0, bytes_before)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.bytes += size_of::<Yaml>();
                self.open.push(OpenCollection { items: Vec::new(), anchor, bytes_before });
                return if self.open.len() > DEEPEST { Err("is nested too deeply") } else { Ok(()) };
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let OpenCollection { items, anchor, bytes_before } = self.open.pop().ok_or("is not valid YAML")?;
                (if event == Event::SequenceEnd { Yaml::List(items) } else { pair_up(items)? }, anchor, bytes_before)
            }
            _ => return Ok(()),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.bytes - bytes_before));
            // The copy counts too.
            self.bytes += self.bytes - bytes_before;
        }
        self.open.last_mut().map_or(&mut self.documents, |open| &mut open.items).push(node);
        if self.bytes > MOST_BYTES { Err("makes the document too large") } else { Ok(()) }
    }
}

fn pair_up(items: Vec<Yaml>) -> Result<Yaml, &'static str> {
    let mut items = items.into_iter();
    let mut fields = Vec::new();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        if matches!(key, Yaml::List(_) | Yaml::Map(_)) {
            return Err("ends a map with a key that is a list or a map; quote that key");
        }
        fields.push((key, value));
    }
    Ok(Yaml::Map(fields))
}
