//! Looks into a group's cloud-init for what its kubelet is started with. It is searched, never run or quoted.

use std::{io::Read, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use flate2::read::GzDecoder;
use regex::Regex;
use serde_json::{Value, json};

use crate::api::{Labels, quantity};

/// kube-hetzner encodes the whole text, and hetzner-k3s the files in it.
const MOST_LAYERS: usize = 3;
const MOST_DECODED_BYTES: usize = 4 << 20;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are fixed and tested")
}

/// It may be wrapped over several lines.
static BASE64: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[A-Za-z0-9+/]{40,}(\r?\n[ \t]*[A-Za-z0-9+/]+(?m:=*\r?$))*"));
static AMOUNT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^[\s"',{}=:]*(cpu|memory|ephemeral-storage|pid)["']?\s*[=:]\s*["']?([0-9][0-9A-Za-z.]*)"#)
});

/// The cloud-init, and all text that is encoded in it. Not `Debug`, as it holds secrets.
#[derive(Default)]
pub struct JoinText {
    layers: Vec<String>,
}

/// What `spec.kubelet` should say, and what it cannot be told of.
#[derive(Default)]
pub struct ReservedResources {
    pub kubelet: Value,
    pub unreadable: Vec<&'static str>,
}

fn decode(encoded: &str, most_bytes: usize) -> Option<String> {
    let letters: String = encoded.split_ascii_whitespace().collect();
    let bytes = STANDARD_NO_PAD.decode(letters.trim_end_matches('=')).ok()?;
    let mut text = String::new();
    match GzDecoder::new(&bytes[..]).take(most_bytes as u64).read_to_string(&mut text) {
        Ok(_) => Some(text),
        Err(_) => String::from_utf8(bytes).ok(),
    }
}

impl JoinText {
    pub fn of(cloud_init: &str) -> Self {
        let mut layers = vec![cloud_init.to_owned()];
        let mut bytes_left = MOST_DECODED_BYTES;
        while layers.len() <= MOST_LAYERS {
            let mut inner = String::new();
            for encoded in layers.last().into_iter().flat_map(|outer| BASE64.find_iter(outer)) {
                let Some(text) = decode(encoded.as_str(), bytes_left) else { continue };
                bytes_left = bytes_left.saturating_sub(text.len());
                inner.extend([&text, "\n"]);
            }
            layers.push(inner);
        }
        Self { layers }
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.layers.iter().any(|text| text.contains(word))
    }

    /// Whether nothing in it looks like a join, so that it may well be encoded in a way that is not known here.
    pub fn is_opaque(&self) -> bool {
        !["#cloud-config", "#!", "machine", "Content-Type"].iter().any(|word| self.mentions(word))
    }

    /// As flags, such as `kube-reserved=cpu=50m,memory=300Mi`, or as the kubelet's configuration in YAML or JSON.
    pub fn reservations(&self) -> ReservedResources {
        let mut found = ReservedResources::default();
        for (field, flag) in [("kubeReserved", "kube-reserved"), ("systemReserved", "system-reserved")] {
            let mut amounts = Labels::new();
            for (text, word) in self.layers.iter().flat_map(|text| [(text, field), (text, flag)]) {
                for mut rest in text.split(word).skip(1) {
                    while let Some((whole, [name, amount])) = AMOUNT.captures(rest).map(|it| it.extract()) {
                        if quantity::parse(amount, 0).is_some() {
                            amounts.insert(name.to_owned(), amount.to_owned());
                        }
                        rest = &rest[whole.len()..];
                    }
                }
            }
            if !amounts.is_empty() {
                found.kubelet[field] = json!(amounts);
            } else if self.mentions(field) || self.mentions(flag) {
                found.unreadable.push(field);
            }
        }
        for (field, flag) in [("evictionHard", "eviction-hard"), ("maxPods", "max-pods")] {
            if self.mentions(field) || self.mentions(flag) {
                found.unreadable.push(field);
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use base64::engine::general_purpose::STANDARD;
    use flate2::{Compression, write::GzEncoder};
    use proptest::prelude::*;

    use super::*;

    fn gzip_base64(text: &str) -> String {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        STANDARD.encode(encoder.finish().unwrap())
    }

    proptest! {
        #![proptest_config(crate::simulate::seeded(64))]

        #[test]
        fn reservations_are_found_in_every_form_and_under_every_encoding(
            cpu in 1..900,
            form in 0..3_usize,
            encodings in prop::collection::vec(0..3, 0..=2),
            noise in "[ -~]{0,40}",
        ) {
            let forms = [
                format!("--kubelet-arg=\"kube-reserved=cpu={cpu}m,memory=300Mi\" --node-label=a=b"),
                format!("kubeReserved:\n  cpu: {cpu}m\n  memory: \"300Mi\"\nnodeLabels: {{}}"),
                format!(r#"{{"kubeReserved": {{"cpu": "{cpu}m", "memory": "300Mi"}}, "other": {{"cpu": "7"}}}}"#),
            ];
            let encode = |text: String, encoding: &i32| match encoding {
                0 => gzip_base64(&text),
                1 => format!("#cloud-config\nwrite_files:\n- content: {}\n  path: /join\n", gzip_base64(&text)),
                _ => {
                    let encoded = STANDARD.encode(text);
                    let lines: Vec<_> = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
                    format!("#!/bin/sh\nbase64 -d <<'.'\n{}\n.\n", lines.join("\n"))
                }
            };
            let text = encodings.iter().fold(format!("#!/bin/sh\n# {noise}\n{}\n", forms[form]), encode);
            let expected = json!({"kubeReserved": {"cpu": format!("{cpu}m"), "memory": "300Mi"}});
            prop_assert_eq!(JoinText::of(&text).reservations().kubelet, expected);
        }
    }
}
