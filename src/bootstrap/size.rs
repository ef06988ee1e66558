//! Makes user data fit into what Hetzner accepts.

use std::io::Write;

use base64::prelude::*;
use flate2::{Compression, write::GzEncoder};
use secrecy::SecretString;

use super::Failure;

const LARGEST: usize = 32 * 1024;

/// Hetzner takes only text, and both cloud-init and Talos undo this encoding.
pub fn gzip_base64(text: &str) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let compressed = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(compressed.expect("writing to memory cannot fail"))
}

/// What fits is left untouched.
pub fn fit(field: &str, text: String) -> Result<SecretString, Failure> {
    if text.len() <= LARGEST {
        return Ok(text.into());
    }
    let compressed = gzip_base64(&text);
    if compressed.len() <= LARGEST {
        return Ok(compressed.into());
    }
    let sizes = format!("{} bytes, and {} when compressed", text.len(), compressed.len());
    let fix = "shorten it, or move the bulk into a snapshot";
    Err(Failure::fault(
        "UserDataTooLarge",
        format!("{field}: the user data has {sizes}, over Hetzner's {LARGEST}; {fix}"),
    ))
}
