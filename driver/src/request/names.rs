//! Kubernetes' rules for names. Whatever passes is safe in a URL and in a path.

use super::quote;
use crate::source::{Kind, ObjectName};

/// Made of letters, digits and `inner` bytes, with none of the latter at an end.
fn is_word(text: &str, inner: &[u8]) -> bool {
    let end = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
    let bytes = text.as_bytes();
    end(bytes.first()) && end(bytes.last()) && bytes.iter().all(|b| b.is_ascii_alphanumeric() || inner.contains(b))
}

pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && !text.bytes().any(|b| b.is_ascii_uppercase()) && text.split('.').all(|p| is_word(p, b"-"))
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_subdomain(text)
}

pub fn is_uid(text: &str) -> bool {
    text.len() <= 128 && is_word(text, b"-")
}

pub fn is_label_key(text: &str) -> bool {
    let is_name = |name: &str| name.len() <= 63 && is_word(name, b"-_.");
    match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(text),
    }
}

/// A key of a Secret or ConfigMap.
pub fn is_data_key(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && text != "."
        && !text.starts_with("..")
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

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
