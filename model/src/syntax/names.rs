//! Kubernetes' rules for names. Whatever passes is safe in a URL and in a path.

use super::refusal::quote;
use crate::source::{Kind, ObjectName};

/// Whether the text starts and ends with a letter or digit, and has only those and `inner` bytes between.
fn is_word(text: &str, inner: &[u8]) -> bool {
    let end = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
    let bytes = text.as_bytes();
    end(bytes.first()) && end(bytes.last()) && bytes.iter().all(|b| b.is_ascii_alphanumeric() || inner.contains(b))
}

/// Whether this can name most kinds of object: at most 253 lower-case letters, digits, `-` and `.`, with a letter or
/// digit at each end of each dotted part.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && !text.bytes().any(|b| b.is_ascii_uppercase()) && text.split('.').all(|p| is_word(p, b"-"))
}

/// Whether this can name a namespace or a pod's volume: as [`is_subdomain`], but with no dot and at most 63 bytes.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_subdomain(text)
}

/// Whether this can be a pod's UID. That need not be a UUID: a static pod's is a hash.
pub fn is_uid(text: &str) -> bool {
    text.len() <= 128 && is_word(text, b"-")
}

/// Whether this is a label's key: a name, with or without a subdomain and `/` before it.
pub fn is_label_key(text: &str) -> bool {
    let is_name = |name: &str| name.len() <= 63 && is_word(name, b"-_.");
    match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(text),
    }
}

/// Whether this can be a key of a Secret or ConfigMap, and so the name of a file.
pub fn is_data_key(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && text != "."
        && !text.starts_with("..")
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

/// Validates a key of a Secret or ConfigMap that was typed as `NAME/KEY`. The error says how to correct it.
pub fn data_key(kind: Kind, key: &str) -> Result<String, String> {
    if is_data_key(key) {
        return Ok(key.to_owned());
    }
    Err(format!(
        "{} is not a key of a {kind}: write NAME/KEY, with letters, digits, '-', '_' and '.' in the key",
        quote(key)
    ))
}

/// Validates an annotation's key, which follows the rule for a label's except that its prefix may hold capitals.
pub fn annotation_key(key: &str) -> Result<String, String> {
    if is_label_key(&key.to_ascii_lowercase()) {
        return Ok(key.to_owned());
    }
    Err(format!("{} is not an annotation key, such as example.com/version", quote(key)))
}

/// Validates the name of one of a pod's volumes. The error says how to correct it.
pub fn volume(name: &str) -> Result<String, String> {
    if is_dns_label(name) {
        return Ok(name.to_owned());
    }
    Err(format!("{} is not the name of a volume: give the name of one item of the pod's volumes", quote(name)))
}

/// Validates the name of a Secret or ConfigMap. The error says how to correct it.
pub fn object(kind: Kind, name: &str) -> Result<ObjectName, String> {
    if is_subdomain(name) {
        return Ok(ObjectName { kind, name: name.to_owned() });
    }
    let fix = if name.contains('/') {
        "give only the name of one in the pod's own namespace"
    } else {
        "use at most 253 lower-case letters, digits, '-' and '.'"
    };
    Err(format!("{} is not the name of a {kind}: {fix}", quote(name)))
}
