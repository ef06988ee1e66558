//! The Secret of a NodeClaim's join token.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sandbox::Object;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The Secret in plain text, so that its expiry can be shifted, and with a dummy for the secret half of the token.
pub fn without_secret(mut secret: Value) -> Value {
    assert_eq!(secret["type"], "bootstrap.kubernetes.io/token", "only join tokens are recorded");
    for (key, value) in secret["data"].take().as_object().into_iter().flatten() {
        let bytes = STANDARD.decode(value.as_str().unwrap_or_default()).expect("a Secret's data is base64");
        secret["stringData"][key] = String::from_utf8_lossy(&bytes).into();
    }
    assert_eq!(secret["stringData"]["token-id"], id(&secret), "this release derives a token's ID in another way");
    secret.with(json!({"data": null, "stringData": {"token-secret": "0000000000000000"}}))
}

/// The controller finds a token by its NodeClaim's UID. A restored NodeClaim has a new UID, so the token's ID changes.
pub fn for_new_owner(secret: Value) -> Value {
    let id = id(&secret);
    secret.with(json!({"metadata": {"name": format!("bootstrap-token-{id}")}, "stringData": {"token-id": id}}))
}

fn id(secret: &Value) -> String {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    let owner = secret["metadata"]["ownerReferences"][0]["uid"].as_str().expect("a NodeClaim owns the token");
    let digest = Sha256::digest(owner);
    digest.iter().take(6).map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()])).collect()
}
