//! Hides secrets in what Hetzner says. It has echoed half a token, and it may quote the user data of a new server.

use std::{collections::HashSet, ops::Range};

use secrecy::{ExposeSecret, SecretString};

/// Any run this long that occurs in a token is hidden.
const TOKEN_RUN: usize = 6;
/// A run this long that occurs in the user data is a quotation. Shorter ones may be the words of the error itself.
const QUOTATION: usize = 24;
/// A shorter run of the user data is hidden if it looks like a key and not like words.
const KEY_RUN: usize = 12;
/// A bootstrap token is an ID, a dot and a secret.
const JOIN_ID: usize = 6;
const JOIN_TOKEN: usize = JOIN_ID + 1 + 16;

fn is_join_token(run: &[u8]) -> bool {
    let fits = |(at, byte): (usize, &u8)| match at {
        JOIN_ID => *byte == b'.',
        _ => byte.is_ascii_lowercase() || byte.is_ascii_digit(),
    };
    run.iter().enumerate().all(fits)
}

fn is_key(run: &[u8]) -> bool {
    run.iter().all(u8::is_ascii_graphic) && run.iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
}

fn runs(text: &str, length: usize, is_secret: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Range<usize>> {
    text.as_bytes()
        .windows(length)
        .enumerate()
        .filter(move |(_, run)| is_secret(run))
        .map(move |(at, _)| at..at + length)
}

fn runs_in<'a>(secrets: &[&'a [u8]], length: usize) -> HashSet<&'a [u8]> {
    secrets.iter().flat_map(|secret| secret.windows(length)).collect()
}

pub fn mask(text: &str, tokens: &[SecretString], user_data: &str) -> String {
    let join_tokens = user_data.as_bytes().windows(JOIN_TOKEN).filter(|run| is_join_token(run));
    let tokens = Vec::from_iter(tokens.iter().map(|token| token.expose_secret().as_bytes()).chain(join_tokens));
    let escaped = serde_json::Value::from(user_data).to_string();
    let forms = [user_data.as_bytes(), escaped.as_bytes()];
    let of_tokens = runs_in(&tokens, TOKEN_RUN);
    let quotations = runs_in(&forms, QUOTATION);
    let keys = runs_in(&forms, KEY_RUN);

    let mut hidden = vec![false; text.len()];
    let secret_runs = runs(text, TOKEN_RUN, |run| of_tokens.contains(run))
        .chain(runs(text, JOIN_TOKEN, is_join_token))
        .chain(runs(text, QUOTATION, |run| quotations.contains(run)))
        .chain(runs(text, KEY_RUN, |run| is_key(run) && keys.contains(run)));
    for run in secret_runs {
        hidden[run].fill(true);
    }
    text.char_indices().map(|(at, character)| if hidden[at] { '*' } else { character }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER_DATA: &str =
        "# For an unsupported location\nTOKEN=abcdef.ghijklmnopqrstuv\nkey: Zm9vYmFyQkFa\nüser: a\npass: b c\n";

    #[test]
    fn hides_any_part_of_any_token() {
        let tokens = ["abcdefghijklmnopqrstuvwxyz", "0123456789"].map(SecretString::from);
        assert_eq!(
            mask("limit for klmnopqr… and 234567 reached", &tokens, ""),
            "limit for ********… and ****** reached"
        );
    }

    #[test]
    fn hides_whatever_has_the_shape_of_a_join_token() {
        assert_eq!(mask("K10ff::07401b.f395accd246ae52d!", &[], ""), format!("K10ff::{}!", "*".repeat(23)));
    }

    #[test]
    fn hides_quotations_keys_and_parts_of_the_join_token_of_the_user_data() {
        let last_lines = &USER_DATA[USER_DATA.len() - 30..];
        for secret in [USER_DATA, last_lines, &last_lines.replace('\n', "\\n"), "Zm9vYmFyQkFa", "abcdef", "klmnop"] {
            let stars = "*".repeat(secret.chars().count());
            assert_eq!(mask(&format!("near <{secret}>"), &[], USER_DATA), format!("near <{stars}>"));
        }
    }

    #[test]
    fn leaves_the_words_that_choose_a_remedy() {
        let message = "unsupported location for server type cx23 at api.hetzner.cloud";
        assert_eq!(mask(message, &[], USER_DATA), message);
    }
}
