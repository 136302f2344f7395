//! Parsers for the simple values that attributes and `files` entries share: keywords, lists, numbers and IDs.

use std::collections::BTreeMap;

use super::refusal::quote;
use super::yaml::{Value, Yaml};

/// The highest user or group ID that Kubernetes accepts.
const MAX_ID: u32 = i32::MAX as u32;

/// Drops a byte order mark and the white space around a value.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// Returns the choice whose name is this word, in any letter case. The error lists the names.
pub fn keyword<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(trim(text)));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{} is not one of {}", quote(text), names.join(", "))
    })
}

/// Builds a map from `pairs`, keyed by the canonical spelling of each name in `names`. Reports unknown and duplicate
/// names. `what` is the noun to use in messages: "attribute" or "field".
pub fn by_name<'a, T>(
    what: &str,
    pairs: impl IntoIterator<Item = (&'a str, T)>,
    names: &[&'static str],
    mut report: impl FnMut(String),
) -> BTreeMap<&'static str, T> {
    let mut given = BTreeMap::new();
    for (typed, value) in pairs {
        match known(what, typed, names).map(|name| (name, given.insert(name, (typed, value)))) {
            Ok((_, None)) => {}
            Ok((name, Some((first, _)))) => {
                report(format!("the {what} {name} is given twice, as {} and {}: keep one", quote(first), quote(typed)));
            }
            Err(cause) => report(cause),
        }
    }
    given.into_iter().map(|(name, (_, value))| (name, value)).collect()
}

/// Looks up the name of an attribute or field in any letter case. The error suggests the nearest known name.
fn known(what: &str, name: &str, names: &[&'static str]) -> Result<&'static str, String> {
    let typed = trim(name).chars().take(64).collect::<String>().to_ascii_lowercase();
    if let Some(found) = names.iter().find(|known| known.eq_ignore_ascii_case(&typed)) {
        return Ok(found);
    }
    // Prefer a known name that is contained in the typed name, as `mode` is in `defaultMode`, regardless of edit
    // distance. Otherwise choose by edit distance.
    let nearest = names.iter().min_by_key(|known| {
        let known = known.to_ascii_lowercase();
        (!typed.contains(known.trim_end_matches('s')), strsim::damerau_levenshtein(&typed, &known))
    });
    Err(format!("unknown {what} {}: did you mean {:?}?", quote(name), nearest.unwrap_or(&"")))
}

/// Splits a list into its items. Each item is paired with whether it has a trailing `?`, which makes it optional.
///
/// A list may be typed with commas, with spaces, or as YAML in either style. No valid item holds a bracket, a quote, a
/// comma or a space, so this drops them instead of parsing YAML. That also reads lists that YAML would refuse, such as
/// `[a,,b]` or one indented with tabs.
pub fn list(text: &str) -> Vec<(&str, bool)> {
    let mut words: Vec<&str> = text
        .lines()
        .flat_map(|line| line.split_whitespace().map(trim).take_while(|word| !word.starts_with('#')))
        .filter(|word| !matches!(*word, "" | "-" | "---"))
        .collect();
    if let (Some(first), Some(last)) = (words.first(), words.last())
        && first.starts_with('[')
        && last.ends_with(']')
    {
        let end = words.len() - 1;
        words[0] = &words[0][1..];
        words[end] = words[end].trim_end_matches(']');
    }
    let items = words.into_iter().flat_map(|word| word.split(',')).map(unquote).filter(|item| !item.is_empty());
    items.map(|item| item.strip_suffix('?').map_or((item, false), |name| (name, true))).collect()
}

fn unquote(item: &str) -> &str {
    ['"', '\''].into_iter().find_map(|mark| item.strip_prefix(mark)?.strip_suffix(mark)).unwrap_or(item)
}

/// Reads digits in the given base, with no sign.
pub fn number(digits: &str, radix: u32) -> Option<u32> {
    // `from_str_radix` alone would accept a leading `+`.
    u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

/// Parses a numeric user or group ID.
pub fn id(text: &str) -> Result<u32, String> {
    let id = number(trim(text), 10).filter(|id| *id <= MAX_ID);
    id.ok_or_else(|| format!("{} is not a number from 0 to {MAX_ID}", quote(text)))
}

/// Reads `true`, `false`, `yes` or `no`, in any letter case.
pub fn boolean(text: &str) -> Result<bool, String> {
    keyword(text, &[("true", true), ("false", false), ("yes", true), ("no", false)])
}

/// Returns a scalar's text exactly as it was typed, so that `0600` and `1.10` are not reinterpreted as numbers.
pub fn scalar(node: &Yaml) -> Result<&str, String> {
    match &node.value {
        Value::Scalar { text, plain: true } if text.is_empty() => {
            Err("there is no value: give one, in quotes if it is empty or starts with '#'".to_owned())
        }
        Value::Scalar { text, .. } => Ok(text),
        _ => Err("this is a YAML list or map, not text: put it in quotes".to_owned()),
    }
}
