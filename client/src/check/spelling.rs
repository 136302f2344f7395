//! Warns about a label or an annotation whose key looks like a misspelling of one of the driver's keys.

use downward_csi_model::pod::reload::{RELOADS, SIGNAL_PREFIX};
use downward_csi_model::spec::ENV_ANNOTATION_PREFIX;
use downward_csi_model::syntax::spelling::nearest;

use super::metadata::{ANNOTATIONS, LABELS, MetadataBlock};
use super::rollouts;
use crate::adoption::rules;
use crate::manifest::Findings;

const PREFIX: &str = "downward.csi/";
/// The key prefixes that are followed by a name which the user chooses.
const OPEN_PREFIXES: [&str; 3] = [rules::ANNOTATION_PREFIX, ENV_ANNOTATION_PREFIX, SIGNAL_PREFIX];
/// Names under [`PREFIX`] that are not settings. The controller and the chart write them, or an example policy reads them.
const OTHER_NAMES: [&str; 5] = ["access", "imported", "rolled-for", "rollout", "second-name"];

pub fn check(metadata: &MetadataBlock, findings: &mut Findings) {
    for (key, value) in metadata.entries(LABELS).chain(metadata.entries(ANNOTATIONS)) {
        if let Some(meant) = correction(key) {
            findings.warning(metadata.object.place(value), format!("unknown setting {key:?}: did you mean {meant:?}?"));
        }
    }
}

/// Returns the key that was probably meant, or `None` if the key is correct or belongs to another tool.
fn correction(key: &str) -> Option<String> {
    let (typed_prefix, name) = key.split_at(key.find('/')? + 1);
    let is_near = |prefix: &&str| {
        typed_prefix.len() < 32 && strsim::damerau_levenshtein(&typed_prefix.to_ascii_lowercase(), prefix) <= 2
    };
    let prefix = OPEN_PREFIXES.into_iter().chain([PREFIX]).find(is_near)?;
    let settings = rollouts::KEYS.into_iter().chain([rules::LABEL, RELOADS]);
    let names = Vec::from_iter(settings.filter_map(|key| key.strip_prefix(PREFIX)));
    let name = if prefix == PREFIX && !OTHER_NAMES.contains(&name) { nearest(name, &names)? } else { name };
    Some(format!("{prefix}{name}")).filter(|meant| meant != key)
}
