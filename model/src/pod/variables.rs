//! The transformations that kubelet and the runtime apply to a variable before it reaches a container.

use super::expected::Lookup;
use crate::source::Content;

/// The maximum size of an expanded variable. Linux cannot start a program with a longer variable. Without this limit, a
/// few nested references could expand to gigabytes.
const MAX_BYTES: usize = 128 << 10;

/// Expands each `$(NAME)` that `lookup` knows, as kubelet does. `$$` becomes `$`. Returns `None` if the result is too
/// long.
pub fn expand<S: AsRef<str>>(mut text: &str, mut lookup: impl FnMut(&str) -> Option<S>) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded += before;
        let reference = after.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        text = match reference {
            Some((name, rest)) => {
                expanded += lookup(name).as_ref().map_or(&text[before.len()..text.len() - rest.len()], S::as_ref);
                rest
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
        if expanded.len() > MAX_BYTES {
            return None;
        }
    }
    Some(expanded + text)
}

/// Returns a value as the container receives it. Runtimes store variables as JSON, so each byte that is not valid UTF-8
/// becomes U+FFFD.
pub fn as_the_runtime_has_it(value: &Content) -> Content {
    let mut chunks = value.bytes().utf8_chunks().peekable();
    if chunks.peek().is_none_or(|first| first.invalid().is_empty()) {
        return value.clone();
    }
    Content::new(String::from_iter(chunks.map(|it| it.valid().to_owned() + &"\u{fffd}".repeat(it.invalid().len()))))
}

/// Looks up a key in the env file that a `fileKeyRef` names. Returns [`Lookup::Unknown`] if kubelet would reject the
/// file.
///
/// Each entry is `KEY='VALUE'`, and a value can span lines. Kubelet uses the first entry for a key, and treats an empty
/// value as absent.
pub fn value_in_env_file(file: &[u8], key: &str) -> Lookup {
    let text = as_the_runtime_has_it(&Content::new(file.to_owned()));
    let text = String::from_utf8_lossy(text.bytes()).replace("\r\n", "\n");
    let (mut rest, blanks) = (text.as_str(), [' ', '\t']);
    let after_line = |text: &str| text.find('\n').map_or(text.len(), |end| end + 1);
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n']);
        if rest.is_empty() {
            return Lookup::Absent;
        }
        if !rest.starts_with('#') {
            let Some((name, after)) = rest.split_once('=').filter(|(name, _)| !name.contains('\n')) else {
                return Lookup::Unknown;
            };
            let entry = match after.starts_with(blanks) {
                // As in a shell, a blank after `=` leaves the value empty.
                true => Some(("", after)),
                false => after.strip_prefix('\'').and_then(|quoted| quoted.split_once('\'')),
            };
            match entry {
                None => return Lookup::Unknown,
                Some(("", _)) if name == key => return Lookup::Absent,
                Some((value, _)) if name == key => return Lookup::Value(Content::new(value.to_owned())),
                Some((_, after)) => rest = after,
            }
        }
        rest = &rest[after_line(rest)..];
    }
}
