//! Tables for people, JSON for programs.

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Output {
    /// The form of the output
    #[arg(short = 'o', long = "output", value_enum, default_value = "text")]
    pub format: Format,
}

impl Output {
    pub fn print<T: Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        say(&if self.format == Format::Json { serde_json::to_string_pretty(value)? } else { as_text(value) })
    }
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn say(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn documents(manifests: &[serde_json::Value]) -> anyhow::Result<String> {
    manifests.iter().map(|manifest| Ok(format!("---\n{}", serde_saphyr::to_string(manifest)?))).collect()
}

/// Returns `None` if there is no row.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Option<String> {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if table.is_empty() { None } else { Some(table.trim_fmt()) }
}

/// Joins the parts that have something to say, with an empty line between them.
pub fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub fn lines(lines: impl Iterator<Item = String>) -> Option<String> {
    Some(lines.collect::<Vec<_>>().join("\n"))
}

pub fn or_dash(text: Option<impl ToString>) -> String {
    text.map_or("-".to_owned(), |text| text.to_string())
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
