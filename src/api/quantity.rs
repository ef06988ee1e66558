//! Kubernetes quantities, parsed with integers only.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

/// Larger amounts are clamped to this (128 TiB), so that sums over a whole cluster cannot overflow.
pub const LARGEST: i64 = 1 << 47;

/// A quantity as the user spelled it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Quantity(pub String);

impl Quantity {
    /// Whole units, rounded up. `None` if malformed or negative.
    pub fn units(&self) -> Option<i64> {
        parse(&self.0, 0)
    }

    pub fn of_millis(millis: i64) -> Self {
        Self(if millis % 1000 == 0 { (millis / 1000).to_string() } else { format!("{millis}m") })
    }

    pub fn of_bytes(bytes: i64) -> Self {
        let exact = [("Gi", 30), ("Mi", 20), ("Ki", 10)].into_iter().find(|(_, bits)| bytes % (1 << bits) == 0);
        match exact {
            Some((suffix, bits)) if bytes != 0 => Self(format!("{}{suffix}", bytes >> bits)),
            _ => Self(bytes.to_string()),
        }
    }
}

/// The value of `text` times ten to the power `scale`, rounded up.
pub fn parse(text: &str, scale: i32) -> Option<i64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    let (binary, decimal): (u32, i32) = match suffix {
        "" => (0, 0),
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        "Ki" => (10, 0),
        "Mi" => (20, 0),
        "Gi" => (30, 0),
        "Ti" => (40, 0),
        "Pi" => (50, 0),
        "Ei" => (60, 0),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let fraction = &fraction[..fraction.len().min(18)];
    let digits = (whole.bytes().chain(fraction.bytes()))
        .fold(0u128, |sum, digit| sum.saturating_mul(10).saturating_add(u128::from(digit - b'0')));
    let value = digits.saturating_mul(1 << binary);
    let exponent = decimal + scale - fraction.len() as i32;
    let power = 10u128.saturating_pow(exponent.unsigned_abs());
    let scaled = if exponent < 0 { value.div_ceil(power) } else { value.saturating_mul(power) };
    Some(scaled.min(LARGEST as u128) as i64)
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            serde_json::Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err(serde::de::Error::custom("expected a quantity such as 4, 500m or 16Gi")),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_notation_and_rounds_up() {
        for (text, units) in [("1.5Gi", 3 << 29), ("129e6", 129_000_000), ("1E", LARGEST), ("1m", 1), (".5k", 500)] {
            assert_eq!(parse(text, 0), Some(units), "{text}");
        }
        assert_eq!(parse("0.1", 3), Some(100));
        assert_eq!(parse(&"9".repeat(80), 3), Some(LARGEST));
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", "Gi", "-1", "1.2.3", "1GB", "1e", "1e99999", "٣"] {
            assert_eq!(parse(text, 0), None, "{text}");
        }
    }
}
