//! Checks the label and the annotations that configure rollouts.

use downward_csi_model::change::OnChange;
use downward_csi_model::change::settings::{
    AFTER, IGNORE, Ignored, MIN_INTERVAL, ON_CHANGE, REPLACE_BY, after, min_interval, replace_by,
};

use super::metadata::{ANNOTATIONS, LABELS, MetadataBlock, Subject, string};
use crate::manifest::Findings;

pub const KEYS: [&str; 5] = [ON_CHANGE, IGNORE, MIN_INTERVAL, AFTER, REPLACE_BY];

pub fn check(metadata: &MetadataBlock, findings: &mut Findings) {
    for key in KEYS {
        let (home, other) = if key == ON_CHANGE { (LABELS, ANNOTATIONS) } else { (ANNOTATIONS, LABELS) };
        if let Some(value) = metadata.get(other, key) {
            let warning = format!("{key} does nothing in the {other}: move it to the {home}");
            findings.warning(metadata.object.place(value), warning);
        }
        let Some(value) = metadata.get(home, key) else { continue };
        let place = metadata.object.place(value);
        // The API server accepts any value of the label on a Secret or ConfigMap.
        let takes_any_value = key == ON_CHANGE && metadata.subject == Subject::SecretOrConfigMap;
        match string(value).map(|text| (text, fault(key, text).filter(|_| !takes_any_value))) {
            Err(fault) => findings.error(place, format!("{key}: {fault}")),
            Ok((_, Some(fault))) => findings.error(place, format!("{key}: {fault}")),
            Ok((text, None)) => {
                if let Some(warning) = misplaced(key, text, metadata.subject) {
                    findings.warning(place, warning);
                }
            }
        }
    }
}

/// Returns the reason if the chart's admission policy would refuse this value.
fn fault(key: &str, text: &str) -> Option<String> {
    match key {
        ON_CHANGE => OnChange::parse(text).err(),
        IGNORE => Ignored::fault(text),
        AFTER => after(text).find_map(Result::err),
        REPLACE_BY => replace_by(text).err(),
        _ => min_interval(text).err(),
    }
}

/// Returns a warning if the setting has no effect in the metadata of this subject.
fn misplaced(key: &str, text: &str, subject: Subject) -> Option<String> {
    let is = |value| key == ON_CHANGE && OnChange::parse(text) == Ok(value);
    match subject {
        Subject::Workload if is(OnChange::Roll) => Some(format!(
            "{key}=roll does not turn rollouts on from a workload's own metadata, because a node does not see \
             workloads: move it to the pod template's metadata, or to the namespace"
        )),
        Subject::Pod | Subject::Workload | Subject::Custom => None,
        Subject::Namespace if key == ON_CHANGE => None,
        Subject::SecretOrConfigMap if is(OnChange::None) => None,
        Subject::SecretOrConfigMap if key == ON_CHANGE => Some(format!(
            "{key}={text:?} does nothing on a Secret or ConfigMap: the only value here is none, which opts the object out"
        )),
        Subject::SecretOrConfigMap if key == IGNORE => Some(format!(
            "{key} does nothing on a Secret or ConfigMap: to opt the object out, label it {ON_CHANGE}=none"
        )),
        _ => Some(format!("{key} does nothing here: move it to the pod template's metadata")),
    }
}
