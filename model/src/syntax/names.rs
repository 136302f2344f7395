//! Kubernetes' rules for names. A name that passes these checks is safe to use in a URL and in a path.

use super::refusal::quote;
use crate::source::{Kind, ObjectName};

/// True if the text starts and ends with a letter or digit, and contains only letters, digits and the bytes in `inner`.
fn is_word(text: &str, inner: &[u8]) -> bool {
    let end = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
    let bytes = text.as_bytes();
    end(bytes.first()) && end(bytes.last()) && bytes.iter().all(|b| b.is_ascii_alphanumeric() || inner.contains(b))
}

/// True if the text is a DNS subdomain, which is the rule for most object names. It has at most 253 lower-case letters,
/// digits, `-` and `.`, and each dot-separated part starts and ends with a letter or digit.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && !text.bytes().any(|b| b.is_ascii_uppercase()) && text.split('.').all(|p| is_word(p, b"-"))
}

/// True if the text is a valid name for a namespace or a pod's volume. The rule is that of [`is_subdomain`], but with
/// no dots and at most 63 bytes.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_subdomain(text)
}

/// True if the text can be a pod's UID. A UID need not be a UUID: a static pod's UID is a hash.
pub fn is_uid(text: &str) -> bool {
    text.len() <= 128 && is_word(text, b"-")
}

/// True if the text is a valid label key: a name, optionally preceded by a subdomain and `/`.
pub fn is_label_key(text: &str) -> bool {
    let is_name = |name: &str| name.len() <= 63 && is_word(name, b"-_.");
    match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(text),
    }
}

/// True if the text is a valid key of a Secret or ConfigMap, and therefore a valid file name.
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

/// Validates an annotation key. The rule is the same as for a label key, except that the prefix may contain capitals.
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
        "give only its name, because it must be in the pod's own namespace"
    } else {
        "use at most 253 lower-case letters, digits, '-' and '.'"
    };
    Err(format!("{} is not the name of a {kind}: {fix}", quote(name)))
}
