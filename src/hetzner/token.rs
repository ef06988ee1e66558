//! The API token: where it comes from, and what it was before.

use std::path::PathBuf;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

pub struct ApiToken {
    file: Option<PathBuf>,
    current: Mutex<SecretString>,
    /// A token that was rotated out may still be valid, and may still be echoed.
    earlier: Mutex<Vec<SecretString>>,
}

fn check(text: &str, source: &str) -> Result<SecretString, String> {
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{source} does not hold a token; give the bare Hetzner Cloud API token, on one line"));
    }
    Ok(token.into())
}

fn read(file: &PathBuf) -> Result<SecretString, String> {
    let source = format!("HCLOUD_TOKEN_FILE ({})", file.display());
    let text =
        std::fs::read_to_string(file).map_err(|error| format!("cannot read {source}: {error}; check the path"))?;
    check(&text, &source)
}

impl ApiToken {
    pub fn new(value: Option<&SecretString>, file: Option<PathBuf>) -> Result<Self, String> {
        let current = match (&file, value) {
            (Some(file), _) => read(file)?,
            (None, Some(value)) => check(value.expose_secret(), "HCLOUD_TOKEN")?,
            (None, None) => {
                return Err(
                    "no Hetzner token: set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE to an API token of the project".to_owned()
                );
            }
        };
        Ok(Self { file, current: Mutex::new(current), earlier: Mutex::default() })
    }

    /// Reads the file each time, which costs little beside a request. While it is unreadable the last token serves.
    pub fn current(&self) -> SecretString {
        let rotated = self.file.as_ref().and_then(|file| read(file).ok());
        let mut current = self.current.lock();
        if let Some(rotated) = rotated.filter(|rotated| rotated.expose_secret() != current.expose_secret()) {
            self.earlier.lock().push(std::mem::replace(&mut current, rotated));
        }
        current.clone()
    }

    /// How often the token has changed.
    pub fn rotations(&self) -> usize {
        self.current();
        self.earlier.lock().len()
    }

    /// Every token that this process has held.
    pub fn all(&self) -> Vec<SecretString> {
        let current = self.current();
        self.earlier.lock().iter().cloned().chain([current]).collect()
    }
}
