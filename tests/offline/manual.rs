//! Shell completions, and that the reference agrees with `--help` and with the CRDs.

use std::collections::BTreeSet;

use crate::support::*;

const REFERENCE: &str = include_str!("../../docs/reference.md");

async fn output(arguments: &[&str]) -> String {
    let shell = Shell::new().await;
    Ran::of(shell.command(BINARY).env("COLUMNS", "1000").args(arguments)).await.success()
}

#[tokio::test]
async fn bash_completes_subcommands_flags_and_values() {
    const COMPLETE: &str = r#"source <("$0" completions bash)
        COMP_WORDS=(zimmerer "$@") COMP_CWORD=$#
        _zimmerer zimmerer "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    let shell = Shell::new().await;
    for (words, expected) in
        [(&["che"][..], "check\n"), (&["run", "--dry"], "--dry-run\n"), (&["status", "-o", ""], "text json\n")]
    {
        let ran = Ran::of(shell.command("bash").args(["-c", COMPLETE, BINARY]).args(words)).await;
        assert_eq!((&*ran.out, &*ran.error), (expected, ""));
    }
    for name in ["zsh", "fish", "powershell", "elvish"] {
        assert!(output(&["completions", name]).await.contains("dry-run"), "{name}");
    }
}

#[tokio::test]
async fn the_reference_has_every_command_and_every_setting_with_its_default() {
    let help = output(&["--help"]).await;
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = commands.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let commands: Vec<&str> = commands.filter(|name| *name != "help").collect();
    assert!(commands.contains(&"check"), "{help}");
    for name in commands {
        assert!(REFERENCE.contains(&format!("| `zimmerer {name}")), "docs/reference.md lacks the command {name}");
    }

    let help = output(&["run", "--help"]).await;
    let of_flag = |text: &str| {
        let after = |mark: &str, end: char| text.split_once(mark)?.1.split(end).next();
        let variable = after("[env: ", ']')?.split('=').next()?;
        Some((variable.to_owned(), after("[default: ", ']').unwrap_or_default().to_owned()))
    };
    let settings: BTreeSet<_> = help.split("\n      --").filter_map(of_flag).collect();
    let of_row = |row: &str| {
        let mut cells = row.split('|').skip(1).map(|cell| cell.trim().trim_matches('`').to_owned());
        let variable = cells.next()?;
        let default = cells.next()?;
        Some((variable, default))
    };
    let section = REFERENCE.split("\n## ").find(|section| section.starts_with("Settings")).unwrap();
    let documented: BTreeSet<_> = section.lines().filter(|row| row.starts_with("| `")).filter_map(of_row).collect();
    assert!(settings.len() > 40);
    assert_eq!(Vec::from_iter(settings.symmetric_difference(&documented)), [] as [&(String, String); 0]);
}

#[test]
fn the_reference_has_every_field_of_the_class() {
    let crd = read_yaml("crds/hcloudnodeclasses.karpenter.hetzner.cloud.yaml");
    let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    for field in spec["properties"].as_object().unwrap().keys() {
        assert!(REFERENCE.contains(&format!(" `{field}")), "docs/reference.md lacks the field {field}");
    }
}
