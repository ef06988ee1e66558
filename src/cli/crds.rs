//! `zimmerer crds`

use std::{io::Write, path::PathBuf};

use anyhow::Context as _;
use clap::Args;

use crate::api::{Meta, crds};

#[derive(Args)]
pub struct Arguments {
    /// Write a file per CRD into this folder instead
    #[arg(long, value_name = "FOLDER")]
    write: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    for crd in crds::all() {
        let yaml = crds::to_yaml(&crd)?;
        match arguments.write.as_ref().map(|folder| folder.join(format!("{}.yaml", crd.name()))) {
            Some(file) => std::fs::write(&file, yaml).with_context(|| format!("cannot write {}", file.display()))?,
            None => std::io::stdout().write_all(yaml.as_bytes())?,
        }
    }
    Ok(())
}
