//! What differs when kubectl runs this program, as `kubectl-zimmerer` or as `kubectl_complete-zimmerer`.

use std::{ffi::OsString, path::Path};

use clap::{Arg, Command, CommandFactory, FromArgMatches, ValueHint};

use super::{Cli, help};

const KUBECTL_FLAGS: [&str; 4] = ["--context", "--kubeconfig", "--namespace", "-n"];

fn is_run_as(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).file_name().is_some_and(|file| file == name))
}

/// Like `Cli::parse`, but kubectl's flags may also come before the subcommand.
pub fn parse() -> Cli {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let mut leading = Vec::new();
    while let Some(word) = words.get(1).and_then(|word| word.to_str()) {
        let (flag, length) = word.split_once('=').map_or((word, 2), |(flag, _)| (flag, 1));
        if !KUBECTL_FLAGS.contains(&flag) || words.len() <= length {
            break;
        }
        leading.extend(words.drain(1..=length));
    }
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, leading);
    let mut command = help::command();
    if is_run_as("kubectl-zimmerer") {
        command = command.bin_name("kubectl zimmerer");
    }
    Cli::from_arg_matches(&command.get_matches_from(words)).unwrap_or_else(|error| error.exit())
}

/// The answer to kubectl, if it asks how the last word could go on: a choice per line, and then a directive.
pub fn completion() -> Option<String> {
    const OFFER_FILES: &str = ":0";
    const NO_FILES: &str = ":4";
    if !is_run_as("kubectl_complete-zimmerer") {
        return None;
    }
    let mut words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let begun = words.pop().unwrap_or_default();
    let mut root = Cli::command();
    root.build();
    let command = words.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let awaiting = words.last().and_then(|word| flag_awaiting_value(command, word));
    let values = |arg: &Arg| arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect::<Vec<_>>();
    let mut choices: Vec<String> = match awaiting {
        Some(flag) => values(flag),
        None if begun.starts_with('-') => {
            command.get_arguments().filter_map(|arg| Some(format!("--{}", arg.get_long()?))).collect()
        }
        None => {
            let subcommands = command.get_subcommands().map(|it| it.get_name().to_owned());
            subcommands.chain(command.get_positionals().flat_map(values)).collect()
        }
    };
    choices.retain(|choice| choice.starts_with(&begun));
    let takes_file = awaiting.is_some_and(|flag| flag.get_value_hint() == ValueHint::AnyPath);
    choices.push(if takes_file { OFFER_FILES } else { NO_FILES }.to_owned());
    Some(choices.join("\n"))
}

fn flag_awaiting_value<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().filter(|arg| arg.get_num_args().is_some_and(|count| count.min_values() > 0)).find(|arg| {
        arg.get_long().is_some_and(|long| word == format!("--{long}"))
            || arg.get_short().is_some_and(|short| word == format!("-{short}"))
    })
}
