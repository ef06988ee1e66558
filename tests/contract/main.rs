//! Whatever a release offered is still there. These checks need no control plane; `tests/e2e/upgrade.rs` has the rest.

use releases::interface::{self, Items, Program};

const BINARY: &str = env!("CARGO_BIN_EXE_zimmerer");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/zimmerer");

#[track_caller]
fn assert_nothing_is_gone(file: &str, today: &Items) {
    let missing = interface::missing(file, today);
    assert!(missing.is_empty(), "{missing}");
}

#[tokio::test]
async fn every_subcommand_flag_and_variable_of_a_release_is_still_there() {
    let today = Program::new(BINARY).await.command_line().await;
    assert_nothing_is_gone(interface::COMMAND_LINE, &today);
}

#[tokio::test]
async fn every_crd_version_field_and_enum_value_of_a_release_is_still_served() {
    let crds = Program::new(BINARY).await.output(&["crds"]).await;
    assert_nothing_is_gone(interface::CRD_FIELDS, &interface::crd_fields(&crds));
}

#[test]
fn every_chart_value_of_a_release_is_still_accepted() {
    assert_nothing_is_gone(interface::CHART_VALUES, &interface::chart_values(CHART));
}
