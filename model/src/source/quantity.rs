//! Kubernetes' quantities, such as `250m` and `1.5Gi`.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A non-negative amount of a resource. It is stored in thousandths and rounded up, as in the API server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(u128);

impl Quantity {
    pub const ONE: Self = Self(1000);

    /// Parses a quantity. Returns `None` if the text is invalid or the amount is unrealistically large.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (power_of_1024, power_of_ten) = if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            (index as u32 + 1, 0)
        } else if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
            (0, (index as i64 - 3) * 3)
        } else {
            (0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into())
        };
        let digits = digits.checked_mul(1024_u128.pow(power_of_1024))?;
        let shift = power_of_ten + 3 - fraction.len() as i64;
        let factor = 10_u128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        Some(Self(if shift < 0 { digits.div_ceil(factor) } else { digits.checked_mul(factor)? }))
    }

    /// Parses a map of resource amounts from the API. An amount that cannot be parsed is skipped, and does not affect
    /// the others.
    pub fn amounts(texts: &BTreeMap<String, String>) -> BTreeMap<String, Self> {
        texts.iter().filter_map(|(name, text)| Some((name.clone(), Self::parse(text)?))).collect()
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub fn thousandths(self) -> u128 {
        self.0
    }

    /// The amount in whole units, rounded up.
    pub fn units(self) -> u128 {
        self.0.div_ceil(1000)
    }
}

/// Accepts a string or a number. The API always returns a string, but a manifest may contain a number.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let quantity = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Self::parse(&text),
            other => Self::parse(&other.to_string()),
        };
        quantity.ok_or_else(|| D::Error::custom("expected a quantity, such as 1m or 1Mi"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_in_thousandths_and_rounded_up() {
        for (text, thousandths) in [
            ("0", 0),
            ("+2", 2000),
            ("250m", 250),
            ("1n", 1),
            (".5", 500),
            ("1.5Ki", 1_536_000),
            ("129e6", 129_000_000_000),
            ("1E-2", 10),
            ("1E", 10_u128.pow(21)),
            ("1Ei", 1000 << 60),
        ] {
            assert_eq!(Quantity::parse(text), Some(Quantity(thousandths)), "{text}");
        }
        for text in ["", ".", "-1", "1K", "1.2.3", "Mi", "1e", "1e99", "1e-2147483648", "1 "] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }
}
