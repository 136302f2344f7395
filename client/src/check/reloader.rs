//! Suggests the equivalent of each of Reloader's annotations. `docs/guides/move-from-reloader.md` has the same table.
//!
//! The suggestions are warnings and never errors, because Reloader may still be in use.

use std::fmt::Display;

use downward_csi_model::change::opt_out::{RELOADER_IGNORE, is_true};
use downward_csi_model::change::settings::{
    IGNORE, Ignored, MIN_INTERVAL, ON_CHANGE, RELOADER_AUTO, REPLACE_BY, min_interval,
};
use downward_csi_model::syntax::spelling::misspelt;
use downward_csi_model::syntax::yaml::Yaml;

use super::metadata::{ANNOTATIONS, MetadataBlock, Subject, string};
use crate::manifest::Findings;

const DOMAIN: &str = "reloader.stakater.com";
const SECRET_AUTO: &str = "secret.reloader.stakater.com/auto";
const CONFIG_MAP_AUTO: &str = "configmap.reloader.stakater.com/auto";

pub fn check(metadata: &MetadataBlock, findings: &mut Findings) {
    let is_reloaders = |key: &str| key.split_once('/').is_some_and(|(prefix, _)| prefix.ends_with(DOMAIN));
    for (key, value) in metadata.entries(ANNOTATIONS).filter(|(key, _)| is_reloaders(key)) {
        let place = metadata.object.place(value);
        if let Err(fault) = string(value) {
            findings.warning(&place, format!("{key}: {fault}"));
        }
        if let Some(advice) = advice(key, value.text().unwrap_or_default().trim(), metadata) {
            findings.warning(place, format!("Reloader's annotation {} {advice}", key.escape_debug()));
        }
    }
}

/// Returns the advice for an annotation, worded to follow the annotation's name in a sentence. Returns `None` if the
/// annotation needs no change, as for an opt-out that downward-csi honours too.
fn advice(key: &str, value: &str, metadata: &MetadataBlock) -> Option<String> {
    let roll = format!("the label {ON_CHANGE}=roll on the namespace or the pod template");
    let is_set = |key| metadata.get(ANNOTATIONS, key).and_then(Yaml::text).is_some_and(is_true);
    let covers_both_kinds = is_set(RELOADER_AUTO) || (is_set(SECRET_AUTO) && is_set(CONFIG_MAP_AUTO));
    let (kind, other_kind) = if key.starts_with("secret") { ("secret", "configmap") } else { ("configmap", "secret") };
    Some(match key {
        RELOADER_AUTO if value.eq_ignore_ascii_case("false") => match metadata.subject {
            Subject::Pod | Subject::Workload | Subject::Custom => return None,
            Subject::SecretOrConfigMap | Subject::Namespace => equivalent(format!("the label {ON_CHANGE}=none")),
            Subject::Other => "has no effect here: move it to the pod template's metadata".to_owned(),
        },
        RELOADER_AUTO if is_true(value) => equivalent(roll),
        RELOADER_AUTO => format!("is neither \"true\" nor \"false\": to opt out, use the label {ON_CHANGE}=none"),
        RELOADER_IGNORE => match metadata.subject {
            Subject::SecretOrConfigMap | Subject::Custom if is_true(value) => return None,
            _ if value.eq_ignore_ascii_case("false") => return None,
            _ => {
                format!("counts only as \"true\" on a Secret or ConfigMap: to opt out, use the label {ON_CHANGE}=none")
            }
        },
        SECRET_AUTO | CONFIG_MAP_AUTO if covers_both_kinds => equivalent(roll),
        SECRET_AUTO | CONFIG_MAP_AUTO if is_true(value) => {
            equivalent(format!("{roll}, with the annotation {IGNORE}: \"{other_kind}/*\""))
        }
        SECRET_AUTO | CONFIG_MAP_AUTO => equivalent(format!("the annotation {IGNORE}: \"{kind}/*\"")),
        "secret.reloader.stakater.com/reload" | "configmap.reloader.stakater.com/reload" => format!(
            "has no exact equivalent: {roll} covers every object that the pod uses, and no other. List the objects \
             that should start no rollout in the annotation {IGNORE}"
        ),
        "secrets.exclude.reloader.stakater.com/reload" | "configmaps.exclude.reloader.stakater.com/reload" => {
            equivalent(format!("the annotation {IGNORE}: {:?}", ignore_list(kind, value)))
        }
        "reloader.stakater.com/search" | "reloader.stakater.com/match" => format!(
            "has no equivalent, because an object cannot opt in: use {roll}, and the label {ON_CHANGE}=none on each \
             Secret or ConfigMap that should start no rollout"
        ),
        "reloader.stakater.com/rollout-strategy" if value.eq_ignore_ascii_case("restart") => {
            equivalent(format!("the annotation {REPLACE_BY}: \"eviction\", which an Argo Rollout does not need"))
        }
        "reloader.stakater.com/rollout-strategy" => {
            "has no equivalent with this value: an Argo Rollout's pods are always evicted, and its steps do not run"
                .to_owned()
        }
        "deployment.reloader.stakater.com/pause-period" => {
            let time = if min_interval(value).is_ok() { value } else { "TIME" };
            format!(
                "has a near equivalent: the annotation {MIN_INTERVAL}: {time:?}, the minimum time between two rollouts"
            )
        }
        "deployment.reloader.stakater.com/paused-at" => {
            "has no equivalent: Reloader has paused this Deployment. If Reloader is gone, run kubectl rollout resume"
                .to_owned()
        }
        "reloader.stakater.com/last-reloaded-from" => {
            "needs no equivalent: it is Reloader's own record. Leave it, because its removal restarts the pods"
                .to_owned()
        }
        _ if key.starts_with("secretproviderclass") => {
            "has no equivalent: only a Secret or ConfigMap that the pod uses starts a rollout".to_owned()
        }
        _ => match misspelt(key, &[RELOADER_AUTO, RELOADER_IGNORE]) {
            Some(meant) => format!("has no equivalent: did you mean {meant:?}?"),
            None => "has no equivalent".to_owned(),
        },
    })
}

fn equivalent(ours: impl Display) -> String {
    format!("is not read by downward-csi: the equivalent is {ours}")
}

/// Turns Reloader's list of names into a value of [`IGNORE`].
fn ignore_list(kind: &str, names: &str) -> String {
    let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
    let list = Vec::from_iter(names.map(|name| format!("{kind}/{name}"))).join(", ");
    if Ignored::fault(&list).is_none() { list } else { format!("{kind}/NAME") }
}
