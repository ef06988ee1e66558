//! `zimmerer crds`

use std::{io::Write, path::PathBuf};

use anyhow::Context as _;
use clap::Args;

use crate::api::{Meta, crds};

#[derive(Args)]
pub struct CrdsArguments {
    /// Write a file per CRD into this folder instead; may be repeated
    #[arg(long, value_name = "FOLDER")]
    write: Vec<PathBuf>,
}

pub fn run(arguments: &CrdsArguments) -> anyhow::Result<()> {
    for crd in crds::all() {
        let yaml = crds::to_yaml(&crd)?;
        if arguments.write.is_empty() {
            std::io::stdout().write_all(yaml.as_bytes())?;
        }
        for file in arguments.write.iter().map(|folder| folder.join(format!("{}.yaml", crd.name()))) {
            std::fs::write(&file, &yaml).with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    Ok(())
}
