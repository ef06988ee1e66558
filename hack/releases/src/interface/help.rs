//! Subcommands, flags and variables, read from `--help`.

use std::path::{Path, PathBuf};

use sandbox::hetzner::Hetzner;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::Items;

/// A `zimmerer` binary with a simulated Hetzner project and an empty kubeconfig, for commands that need no cluster.
pub struct Program {
    binary: PathBuf,
    hetzner: Hetzner,
    kubeconfig: NamedTempFile,
}

impl Program {
    pub async fn new(binary: impl AsRef<Path>) -> Self {
        Self {
            binary: binary.as_ref().to_owned(),
            hetzner: Hetzner::start().await.expect("the simulated Hetzner API starts"),
            kubeconfig: NamedTempFile::new().expect("a temporary file can be created"),
        }
    }

    /// The standard output of a command that must succeed.
    pub async fn output(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("HCLOUD_ENDPOINT", self.hetzner.endpoint()).env("KUBECONFIG", self.kubeconfig.path());
        let output = command.args(arguments).output().await;
        let output = output.unwrap_or_else(|error| panic!("cannot run {}: {error}", self.binary.display()));
        assert!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Every subcommand, with each flag's short form, variable and possible values.
    pub async fn command_line(&self) -> Items {
        let mut items = Items::new();
        let mut unread = vec!["zimmerer".to_owned()];
        while let Some(command) = unread.pop() {
            let mut arguments: Vec<&str> = command.split(' ').skip(1).collect();
            arguments.push("--help");
            let help = self.output(&arguments).await;
            for entry in entries(&help) {
                if entry.starts_with(['-', '<', '[']) {
                    add_argument(&mut items, &command, &entry);
                } else if let Some(name) = entry.split(' ').next().filter(|name| *name != "help") {
                    unread.push(format!("{command} {name}"));
                }
            }
            add_variables_in_prose(&mut items, &command, &help);
            items.insert(command);
        }
        items
    }
}

/// Each subcommand, flag and positional argument with its description, unwrapped onto one line.
fn entries(help: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    let mut lists_commands = false;
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        let is_argument = indent <= 6 && text.starts_with(['-', '<', '[']);
        let is_command = indent == 2 && lists_commands;
        if indent == 0 {
            lists_commands = text == "Commands:";
        } else if is_argument || is_command {
            entries.push(text.to_owned());
        } else if let Some(entry) = entries.last_mut() {
            entry.push(' ');
            entry.push_str(text);
        }
    }
    entries
}

fn add_argument(items: &mut Items, command: &str, entry: &str) {
    let flags: Vec<&str> = entry.split(' ').take_while(|word| word.starts_with('-')).collect();
    let subject = match flags.last() {
        // An optional value is written like `--flag[=<VALUE>]`.
        Some(flag) => format!("{command} {}", flag.split(['[', '=']).next().unwrap_or_default()),
        // A script never spells out the name of a positional argument.
        None => format!("{command} ARGUMENT"),
    };
    if let [short, _] = flags[..] {
        items.insert(format!("{subject} short {}", short.trim_end_matches(',')));
    }
    if let Some(variable) = bracketed(entry, "[env: ") {
        items.insert(format!("{subject} variable {}", variable.split('=').next().unwrap_or_default()));
    }
    for value in possible_values(entry) {
        items.insert(format!("{subject} value {value}"));
    }
    items.insert(subject);
}

fn bracketed<'a>(entry: &'a str, opening: &str) -> Option<&'a str> {
    let (_, rest) = entry.split_once(opening)?;
    rest.split(']').next()
}

/// clap lists values in brackets, or one below the other as soon as one of them has a description.
fn possible_values(entry: &str) -> Vec<&str> {
    if let Some(values) = bracketed(entry, "[possible values: ") {
        return values.split(", ").collect();
    }
    let Some((_, list)) = entry.split_once("Possible values:") else { return Vec::new() };
    list.split(" - ").skip(1).filter_map(|value| value.split([':', ' ']).next()).collect()
}

/// `import` reads cluster-autoscaler's variables, which belong to no flag and are named below the flags.
fn add_variables_in_prose(items: &mut Items, command: &str, help: &str) {
    for line in help.lines().filter(|line| !line.starts_with(' ')) {
        for word in line.split(|character: char| !character.is_alphanumeric() && character != '_') {
            if word.starts_with("HCLOUD_") {
                items.insert(format!("{command} variable {word}"));
            }
        }
    }
}
