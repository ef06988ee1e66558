//! Keeps `-h` short: it shows a command's own options, and leaves those that the commands share to `--help`.

use clap::{Arg, Command, CommandFactory};

use super::Cli;
use crate::runtime::settings::CONNECTION_HEADING;

const MORE_HELP: &str = "--help also lists the connection options, such as --context, -n and --hcloud-token.";

/// The whole command line.
pub fn command() -> Command {
    fold_connection_options(Cli::command())
}

fn is_connection_option(option: &Arg) -> bool {
    option.get_help_heading() == Some(CONNECTION_HEADING)
}

fn fold_connection_options(command: Command) -> Command {
    let command = command.mut_subcommands(fold_connection_options);
    if !command.get_arguments().any(is_connection_option) {
        return command;
    }
    let notes = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    command
        .mut_args(|option| if is_connection_option(&option) { option.hide_short_help(true) } else { option })
        .after_help(format!("{MORE_HELP}\n\n{notes}").trim_end().to_owned())
        .after_long_help(notes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each command that connects to something, with one of its own options.
    const COMMANDS: [(&str, &str); 14] = [
        ("init", "--image"),
        ("types", "--location"),
        ("uninstall", "--keep-servers"),
        ("estimate", "--html"),
        ("history", "--pool"),
        ("cost", "--output"),
        ("run", "--dry-run"),
        ("check", "--service-account"),
        ("status", "--watch"),
        ("plan", "--filename"),
        ("explain", "--output"),
        ("replace", "--pool"),
        ("import cluster-autoscaler", "--deployment"),
        ("adopt", "--confirm"),
    ];

    fn help(name: &str, flag: &str) -> String {
        let words = ["zimmerer"].into_iter().chain(name.split(' ')).chain([flag]);
        command().term_width(0).try_get_matches_from(words).unwrap_err().to_string()
    }

    #[test]
    fn short_help_starts_with_the_own_options_and_only_points_to_the_connection_options() {
        for (name, own) in COMMANDS {
            let help = help(name, "-h");
            let first_options =
                help.split("\n\n").find(|section| section.contains("\n  -") || section.contains("\n      --"));
            assert!(
                first_options.is_some_and(|section| section.starts_with("Options:") && section.contains(own)),
                "{help}"
            );
            assert!(help.contains(MORE_HELP), "{help}");
            let rest = help.replace(MORE_HELP, "");
            for folded in ["--hcloud-", "--kube", "--context", "--cluster-name", "--api-server-url", "read and write"] {
                assert!(!rest.contains(folded), "{folded} is in: {help}");
            }
        }
        assert!(!help("check", "-h").contains("--leader-election"));
        assert!(help("plan", "-h").contains("Exit codes:"));
        assert!(!help("crds", "-h").contains(MORE_HELP));
    }

    #[test]
    fn long_help_has_every_flag_with_its_variable_and_its_default() {
        for (name, _) in COMMANDS {
            let help = help(name, "--help");
            let declared = Cli::command();
            let declared = name.split(' ').fold(&declared, |parent, word| parent.find_subcommand(word).unwrap());
            for option in declared.get_arguments() {
                let Some(long) = option.get_long() else { continue };
                assert!(help.contains(&format!("--{long}")), "{name} lacks --{long}");
                if let Some(variable) = option.get_env() {
                    assert!(help.contains(&format!("[env: {}", variable.display())), "{name} lacks {variable:?}");
                }
                for default in option.get_default_values().iter().filter(|default| !default.is_empty()) {
                    assert!(help.contains(&format!("[default: {}]", default.display())), "{name} --{long}");
                }
            }
            assert!(help.contains("A read-only one is enough") && !help.contains(MORE_HELP), "{name}");
        }
    }
}
