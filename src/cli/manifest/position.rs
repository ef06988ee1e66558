//! Finds a field in a file's text. Only a message needs that, so the text is scanned again for each.

use serde_saphyr::granit_parser::{Event, Parser};

#[derive(Default)]
pub struct Position {
    pub line: usize,
    /// The value as it is written, if it is a single one.
    pub literal: Option<String>,
}

/// A mapping or a sequence that has begun.
struct Collection {
    /// The length of its own path.
    path_length: usize,
    is_mapping: bool,
    /// The keys and values, or the items, that it has had so far.
    entries: usize,
}

/// `path` is written like `spec.containers[0].name`. If the document lacks it, the nearest field around it is found.
/// Empty documents are not counted.
pub fn find(text: &str, document: usize, path: &str) -> Position {
    let mut found = Position::default();
    let mut documents = 0;
    let mut open: Vec<Collection> = Vec::new();
    let mut here = String::new();
    let mut longest = 0;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let scalar = match &event {
            Event::Scalar(value, ..) => Some(&**value),
            Event::Alias(_) | Event::MappingStart(..) | Event::SequenceStart(..) => None,
            Event::MappingEnd | Event::SequenceEnd => {
                open.pop();
                if open.is_empty() && documents > document {
                    break;
                }
                continue;
            }
            _ => continue,
        };
        let mut is_key = false;
        if let Some(parent) = open.last_mut() {
            is_key = parent.is_mapping && parent.entries % 2 == 0;
            if is_key {
                here.truncate(parent.path_length);
                here += if here.is_empty() { "" } else { "." };
                here += scalar.unwrap_or_default();
            } else if !parent.is_mapping {
                here.truncate(parent.path_length);
                here += &format!("[{}]", parent.entries);
            }
            parent.entries += 1;
        } else if scalar.is_none() {
            documents += 1;
            here.clear();
        }
        let is_on_path = path.strip_prefix(&here).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
        if documents == document + 1 {
            if found.line == 0 || (is_on_path && here.len() > longest) {
                (found.line, longest) = (span.start.line(), here.len());
            }
            if here == path && !is_key {
                found.literal = scalar.map(str::to_owned);
            }
        }
        if let Event::MappingStart(..) | Event::SequenceStart(..) = event {
            let is_mapping = matches!(event, Event::MappingStart(..));
            open.push(Collection { path_length: here.len(), is_mapping, entries: 0 });
        }
    }
    found
}
