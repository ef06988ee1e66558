//! The generated CRDs that the repository keeps.

use std::{collections::BTreeMap, fs, path::Path};

use crate::support::*;

fn files_in(folder: &Path) -> BTreeMap<std::ffi::OsString, String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read_to_string(entry.path()).unwrap())).collect()
}

#[tokio::test]
async fn the_crds_folder_and_the_chart_hold_what_the_binary_prints() {
    let shell = Shell::new().await;
    let folders = ["crds", "charts/zimmerer/files/crds"];
    for folder in folders {
        fs::create_dir_all(shell.folder().join(folder)).unwrap();
    }
    let write = ["crds", "--write", folders[0], "--write", folders[1]];
    shell.zimmerer(&write).await.success();
    let printed = shell.zimmerer(&["crds"]).await.success();

    for folder in folders {
        let kept = files_in(Path::new(&in_repository(folder)));
        let fresh = files_in(&shell.folder().join(folder));
        assert!(fresh == kept, "{folder} is stale; run `zimmerer {}`", write.join(" "));
        assert_eq!(printed, kept.into_values().collect::<String>());
    }
}
