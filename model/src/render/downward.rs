//! Writes a pod's labels, annotations and resources in the formats of kubelet's downward API.

use std::collections::BTreeMap;

use unicode_general_category::{GeneralCategory, get_general_category};

use crate::reference::ResourceField;
use crate::source::{Amounts, Content, PodDetails};

/// Formats labels or annotations as one `key="value"` line each, sorted by key, with no trailing newline.
pub fn pairs(pairs: &BTreeMap<String, Content>) -> Content {
    let line = |(key, value): (&String, &Content)| {
        format!("{key}=\"{}\"", String::from_utf8_lossy(value.bytes()).chars().map(escape).collect::<String>())
    };
    Content::new(pairs.iter().map(line).collect::<Vec<_>>().join("\n"))
}

/// Escapes a character as Go does in a quoted string.
fn escape(character: char) -> String {
    let code = u32::from(character);
    match character {
        '"' | '\\' => format!("\\{character}"),
        '\x07'..='\r' => format!("\\{}", char::from(b"abtnvfr"[code as usize - 7])),
        _ if is_printable(character) => character.to_string(),
        '\0'..='\x7f' => format!("\\x{code:02x}"),
        '\u{80}'..='\u{ffff}' => format!("\\u{code:04x}"),
        _ => format!("\\U{code:08x}"),
    }
}

/// True if Go considers the character printable: a letter, mark, number, punctuation, symbol or the ASCII space.
///
/// The Unicode crate is pinned to its release for Unicode 15.0, which is the version that Go uses in every supported
/// kubelet. Those kubelets treat newer characters as unassigned.
fn is_printable(character: char) -> bool {
    use GeneralCategory::{
        Control, Format, LineSeparator, ParagraphSeparator, PrivateUse, SpaceSeparator, Surrogate, Unassigned,
    };
    match get_general_category(character) {
        SpaceSeparator => character == ' ',
        Control | Format | LineSeparator | ParagraphSeparator | PrivateUse | Surrogate | Unassigned => false,
        _ => true,
    }
}

/// A container's request or limit in units of the divisor, rounded up.
pub fn resource(field: &ResourceField, pod: &PodDetails, allocatable: &Amounts) -> Content {
    let own = pod.resources.get(&field.container).and_then(|resources| {
        let amounts = if field.is_limit { &resources.limits } else { &resources.requests };
        amounts.get(&field.name).filter(|amount| !amount.is_zero())
    });
    let of_node = allocatable.get(&field.name).filter(|_| field.defaults_to_node());
    let amount = own.or(of_node).copied().unwrap_or_default();
    let (amount, divisor) = match field.name.as_str() {
        "cpu" => (amount.thousandths(), field.divisor.thousandths()),
        _ => (amount.units(), field.divisor.units()),
    };
    // Kubelet divides in floating point, which affects the last digits of an amount above 2^53. Do the same.
    Content::new(((amount as f64 / divisor as f64).ceil() as i64).to_string())
}
