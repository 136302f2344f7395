//! Interprets unquoted scalars as kubectl does, which is by the rules of YAML 1.1.

use serde_json::Value;

const TRUE: [&str; 11] = ["true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON"];
const FALSE: [&str; 11] = ["false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF"];

/// Parses a YAML 1.1 boolean. These include words such as `yes`, `n` and `off`.
pub fn boolean(text: &str) -> Option<bool> {
    TRUE.contains(&text).then_some(true).or(FALSE.contains(&text).then_some(false))
}

/// Parses a YAML 1.1 number. A leading zero makes it octal, as in `defaultMode: 0440`. A number that JSON cannot
/// represent, such as `.inf`, becomes null.
pub fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text).replace('_', "").to_ascii_lowercase();
    let in_base = |(prefix, radix)| u64::from_str_radix(digits.strip_prefix(prefix)?, radix).ok();
    let size = match [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)].into_iter().find_map(in_base) {
        Some(whole) => whole as f64,
        None if [".inf", ".nan"].contains(&&*digits) => return Some(Value::Null),
        None => digits.parse().ok().filter(|size: &f64| size.is_finite())?,
    };
    let number = if text.starts_with('-') { -size } else { size };
    // kubectl writes `420.0` as `420`, which a field for whole numbers accepts.
    Some(if number as i64 as f64 == number { (number as i64).into() } else { number.into() })
}

/// True if kubectl reads this unquoted text as a boolean or a number, rather than as a string.
pub fn is_typed(text: &str) -> bool {
    boolean(text).is_some() || number(text).is_some()
}
