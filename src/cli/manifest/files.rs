//! The files that `-f` names, and their text.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::ensure;
use walkdir::{DirEntry, WalkDir};

/// A dump of 20,000 pods has about 100 MiB as YAML, and 300 MiB as JSON.
pub const LARGEST_MIB: usize = 1024;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// `-` is standard input.
pub fn read_text(path: &Path, largest_mib: usize) -> anyhow::Result<String> {
    let largest = (largest_mib as u64) << 20;
    let too_large = format!("it is larger than {largest_mib} MiB; pass only what matters, or split it");
    let source: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= largest, too_large);
        Box::new(file)
    };
    let mut text = String::new();
    // PowerShell's redirection writes UTF-16, with a byte order mark that says so.
    let mut decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source);
    decoded.by_ref().take(largest + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= largest, too_large);
    Ok(text)
}

/// The YAML and JSON files in the folder and in those below it, by name. Hidden ones are left out.
pub fn in_folder(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let path = entry?.into_path();
        let extension = path.extension().unwrap_or_default();
        if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) && !path.is_dir() {
            files.push(path);
        }
    }
    ensure!(!files.is_empty(), "it has no file that ends in .yaml, .yml or .json; check the path");
    Ok(files)
}
