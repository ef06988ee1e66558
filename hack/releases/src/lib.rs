//! What each release stored and offered, as recorded in `tests/releases`.
//!
//! `hack/record-release` and the tests share this crate, so that a release and today's binary are read in one way.
//! Like the sandbox, it treats objects as JSON, shares no code with the product, and panics with a readable message.

pub mod interface;
pub mod scenario;
pub mod state;

use std::fs;
use std::path::{Path, PathBuf};

/// The name of the file with a release's CustomResourceDefinitions.
pub const CRDS: &str = "crds.yaml";

pub struct Release {
    pub version: String,
}

impl Release {
    /// The releases for which this file was recorded. Panics if there is none, because a test would then check nothing.
    pub fn all_with(file: &str) -> Vec<Self> {
        let mut releases = Vec::new();
        for entry in fs::read_dir(root()).expect("tests/releases can be read").flatten() {
            if entry.path().join(file).exists() {
                releases.push(Self { version: entry.file_name().to_string_lossy().into_owned() });
            }
        }
        assert!(!releases.is_empty(), "no release in {} has {file}", root().display());
        releases.sort_by(|one, other| one.version.cmp(&other.version));
        releases
    }

    pub fn folder(&self) -> PathBuf {
        root().join(&self.version)
    }

    pub fn read(&self, file: &str) -> String {
        let path = self.folder().join(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }
}

fn root() -> PathBuf {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in hack/releases");
    repository.join("tests/releases")
}

/// The items of a JSON array. Anything else has none.
fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
