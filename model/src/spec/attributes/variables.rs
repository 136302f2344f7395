//! Parses the `env` attribute, and defines the rules for the env file that kubelet reads through a `fileKeyRef`.

use std::collections::BTreeSet;

use crate::policy::Policy;
use crate::reference::Encoding;
use crate::spec::entry::{Access, Entry, Origin, Source};
use crate::spec::template::{Part, Template};
use crate::syntax::yaml::{self, Value};
use crate::syntax::{Causes, quote, values};

/// The name of the file that the driver keeps in the `envVolume`.
pub const ENV_FILE: &str = "env";
/// The prefix of the pod annotations that each ask for a variable. The admission policy and `convert` act on them.
pub const ENV_ANNOTATION_PREFIX: &str = "env.downward.csi/";

/// This constant and the next two are the limits that Kubernetes documents for an env file. Kubelet cannot read a
/// longer line at all.
const MAX_NAME_BYTES: usize = 128;
pub const MAX_VALUE_BYTES: usize = 32 << 10;
pub const MAX_FILE_BYTES: usize = 64 << 10;

/// Parses the `env` attribute. Returns an entry for each valid variable, and adds an error to `causes` for each invalid
/// one.
pub fn parse(text: &str, access: Access, policy: &Policy, causes: &mut Causes) -> Vec<Entry> {
    let documents = yaml::parse(text, policy.limits.attribute_bytes).map_err(|error| error.to_string());
    let documents = causes.at("env", documents).unwrap_or_default();
    let pairs = match &documents[..] {
        [] => &[],
        [document] if matches!(document.value, Value::Map(_)) => document.pairs(),
        _ => {
            causes.add("env: this is not one map: write a line such as \"ZONE: ${label:zone}\" for each variable");
            &[]
        }
    };
    let mut seen = BTreeSet::new();
    let mut entries = Vec::new();
    for (name, value) in pairs {
        let mut faults = Causes::default();
        if !is_name(name) {
            faults
                .add(format!("this is not a valid variable name: use up to {MAX_NAME_BYTES} letters, digits and _-."));
        } else if !seen.insert(name) {
            faults.add("the variable is given twice: keep one");
        }
        let text = values::scalar(value).map_err(|cause| faults.add(cause)).ok();
        let template = text.and_then(|text| faults.take("", Template::parse(text, policy)));
        if let Some(fault) = template.iter().flat_map(Template::parts).find_map(fault_in_part) {
            faults.add(fault);
        }
        let origin = Origin::Attribute("env");
        let entry =
            |text| Entry { path: name.to_string(), source: Source::Variable(text), optional: false, access, origin };
        entries.extend(causes.take(&format!("env ({})", quote(name)), faults.finish(template)).map(entry));
    }
    entries
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
}

/// Returns an error if this part of a variable would block every snapshot, whatever the sources contain.
fn fault_in_part(part: &Part) -> Option<String> {
    match part {
        Part::Text(text) => why_unsupported(text.as_bytes()).map(|what| format!("its text {what}: correct the text")),
        Part::Reference(reference) => (reference.encoding == Some(Encoding::Shell)).then(|| {
            "a variable is not parsed by a shell, and |shell adds quotes that kubelet cannot read: remove |shell"
                .to_owned()
        }),
    }
}

/// Explains why a value would not reach a container unchanged, or returns `None` if it would. The text completes a
/// message that starts with the value's name.
///
/// A line of the file is `NAME='value'`, with no way to escape a quote. Kubelet reads it line by line, and so drops a
/// carriage return before a newline.
pub fn why_unsupported(value: &[u8]) -> Option<&'static str> {
    let Ok(text) = str::from_utf8(value) else { return Some("is not UTF-8, which a variable must be") };
    let barred = [
        ("'", "has a single quote, which kubelet's file of variables cannot carry"),
        ("\0", "has a NUL, which no variable can carry"),
        ("\r\n", "has a Windows line ending, which kubelet's file of variables cannot carry"),
    ];
    barred.into_iter().find(|(barred, _)| text.contains(barred)).map(|(_, words)| words)
}
