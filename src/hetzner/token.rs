//! The API token: where it comes from, and keeping it out of everything that is printed.

use std::path::PathBuf;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

/// Hetzner has echoed half a token in an error, so any run this long that occurs in the token is hidden.
const SHORTEST_HIDDEN: usize = 6;

pub struct Token {
    file: Option<PathBuf>,
    current: Mutex<SecretString>,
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

impl Token {
    pub fn new(value: Option<&SecretString>, file: Option<PathBuf>) -> Result<Self, String> {
        let current = match (&file, value) {
            (Some(file), _) => read(file)?,
            (None, Some(value)) => check(value.expose_secret(), "HCLOUD_TOKEN")?,
            (None, None) => {
                return Err(
                    "no Hetzner token: set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE to a read and write API token".to_owned()
                );
            }
        };
        Ok(Self { file, current: Mutex::new(current) })
    }

    /// Reads the file each time, which costs little beside a request. While it is unreadable the last token serves.
    pub fn current(&self) -> SecretString {
        let rotated = self.file.as_ref().and_then(|file| read(file).ok());
        let mut current = self.current.lock();
        if let Some(rotated) = rotated {
            *current = rotated;
        }
        current.clone()
    }
}

pub fn scrub(text: &str, token: &SecretString) -> String {
    let (token, characters) = (token.expose_secret(), text.chars().collect::<Vec<_>>());
    let mut hidden = vec![false; characters.len()];
    for (start, run) in characters.windows(SHORTEST_HIDDEN).enumerate() {
        if token.contains(&run.iter().collect::<String>()) {
            hidden[start..start + SHORTEST_HIDDEN].fill(true);
        }
    }
    characters.iter().zip(hidden).map(|(character, hidden)| if hidden { '*' } else { *character }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_any_part_of_the_token() {
        let token = SecretString::from("abcdefghijklmnopqrstuvwxyz012345");
        assert_eq!(scrub("limit for klmnopqr… reached", &token), "limit for ********… reached");
    }
}
