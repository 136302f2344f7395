//! Parses `mode`, `uid` and `gid`, which a volume and each of its `files` entries can set.

use crate::spec::entry::Access;
use crate::syntax::quote;
use crate::syntax::values::{id, number, trim};

/// Returns `base` with each of `mode`, `uid` and `gid` replaced if it is given.
///
/// `text` looks up what was typed under one of those names. `report` gets the name and the cause of each bad value.
pub fn parse<'a>(
    base: Access,
    text: impl Fn(&'static str) -> Option<&'a str>,
    mut report: impl FnMut(&str, String),
) -> Access {
    let mut read = |name, parse: fn(&str) -> Result<u32, String>| parse(text(name)?).map_err(|e| report(name, e)).ok();
    Access {
        mode: read("mode", mode).unwrap_or(base.mode),
        uid: read("uid", id).or(base.uid),
        gid: read("gid", id).or(base.gid),
    }
}

/// Parses an octal mode. A mode without a leading zero is ambiguous, because Kubernetes' `defaultMode` reads `420` as
/// decimal while `chmod` reads `644` as octal. Such a mode is rejected with an error that shows both interpretations.
fn mode(text: &str) -> Result<u32, String> {
    const RULE: &str = "a mode starts with 0 or 0o and is at most 0777";
    let text = trim(text);
    let digits = text.strip_prefix("0o").or(text.strip_prefix("0O")).unwrap_or(text);
    let reading = |radix| match number(digits, radix) {
        Some(mode) if mode <= 0o777 => format!("0{mode:03o}"),
        Some(mode) => format!("0{mode:o} (too large)"),
        None => "no number".to_owned(),
    };
    match (number(digits, 8), number(digits, 10)) {
        (Some(mode), _) if mode <= 0o777 && text.starts_with('0') => Ok(mode),
        (None, None) => Err(format!("{} is not a mode: {RULE}, such as \"0640\"", quote(text))),
        _ => Err(format!(
            "{} is {} read as octal and {} read as decimal: write the one you mean ({RULE})",
            quote(text),
            reading(8),
            reading(10)
        )),
    }
}
