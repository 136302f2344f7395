//! The label and the annotations that configure rollouts. The chart's `templates/rollouts-values.yaml` rejects the same
//! invalid values, so change both files together.

use std::time::Duration;

use jiff::SignedDuration;

use crate::source::{Kind, ObjectName};
use crate::syntax::spelling::misspelt;
use crate::syntax::{is_subdomain, quote};

/// The label of a namespace or a pod that says what happens after a change. A workload, a Secret or a ConfigMap can
/// also use it to opt out.
pub const ON_CHANGE: &str = "downward.csi/on-change";
/// The annotation that lists the Secrets and ConfigMaps whose changes start no rollout.
pub const IGNORE: &str = "downward.csi/ignore";
/// The annotation that sets the minimum time between two rollouts of the pod's workload.
pub const MIN_INTERVAL: &str = "downward.csi/min-interval";
/// The annotation that lists the workloads which must receive a change before this workload does.
pub const AFTER: &str = "downward.csi/after";
/// The annotation that makes the controller evict a workload's pods one at a time instead of changing their template.
pub const REPLACE_BY: &str = "downward.csi/replace-by";
/// With the value `false` on a workload, this annotation makes Reloader skip the workload. The controller skips it too.
pub const RELOADER_AUTO: &str = "reloader.stakater.com/auto";

/// The value of [`ON_CHANGE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnChange {
    Roll,
    Report,
    None,
}

impl OnChange {
    pub fn parse(text: &str) -> Result<Self, String> {
        match &*text.to_ascii_lowercase() {
            "roll" => Ok(Self::Roll),
            "report" => Ok(Self::Report),
            "none" => Ok(Self::None),
            _ => {
                let hint = hint(misspelt(text, &["roll", "report", "none"]));
                Err(format!("{} is not valid{hint}: use roll, report or none", quote(text)))
            }
        }
    }

    /// Parses the [`ON_CHANGE`] label, if it is set. An invalid value counts as `none`. Such a value can exist if it
    /// was set before the chart's policy could reject it.
    pub fn of_label(label: Option<&String>) -> Option<Self> {
        label.map(|text| Self::parse(text).unwrap_or(Self::None))
    }

    /// Returns the setting that applies to a pod. The pod's label overrides the namespace's label.
    pub fn decide(of_pod: Option<Self>, of_namespace: Option<Self>) -> Self {
        of_pod.or(of_namespace).unwrap_or(Self::None)
    }
}

/// Splits a list into its items. The items may be separated by commas or white space, or written as a JSON or YAML
/// list.
fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_ascii_whitespace() || ",;[]\"'".contains(c)).filter(|item| !["", "-"].contains(item))
}

/// Formats the "did you mean" part of an error. Returns an empty string if there is no suggestion.
fn hint(meant: Option<&str>) -> String {
    meant.map(|meant| format!(" (did you mean {}?)", quote(meant))).unwrap_or_default()
}

/// Suggests a correction for an item of the form `KIND/NAME` whose kind is misspelt.
fn hint_for_kind(item: &str, kinds: &[&str]) -> String {
    let parts = item.trim().split_once('/').filter(|(_, name)| is_subdomain(name) || *name == "*");
    let meant = parts.and_then(|(kind, name)| Some(format!("{}/{name}", misspelt(kind, kinds)?)));
    hint(meant.as_deref().filter(|meant| !meant.eq_ignore_ascii_case(item.trim())))
}

/// Parses the value of [`AFTER`]. Returns each item in the form `statefulset/db`.
pub fn after(text: &str) -> impl Iterator<Item = Result<String, String>> {
    items(text).map(workload)
}

/// Reads a workload's kind and name in any of kubectl's spellings, and returns the form `statefulset/db`.
pub fn workload(text: &str) -> Result<String, String> {
    let named = text.trim().split_once('/').filter(|(_, name)| is_subdomain(name)).and_then(|(kind, name)| {
        let kind = kind.to_ascii_lowercase();
        let kind = match kind.strip_suffix(".apps").unwrap_or(&kind) {
            "deployment" | "deployments" | "deploy" => "deployment",
            "statefulset" | "statefulsets" | "sts" => "statefulset",
            "daemonset" | "daemonsets" | "ds" => "daemonset",
            _ => return None,
        };
        Some(format!("{kind}/{name}"))
    });
    named.ok_or_else(|| {
        let hint = hint_for_kind(text, &["deployment", "statefulset", "daemonset"]);
        format!("{} does not name a workload{hint}: write items such as statefulset/db, deployment/api", quote(text))
    })
}

/// The objects that [`IGNORE`] lists. An item with no name stands for every object of its kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ignored(Vec<(Kind, Option<String>)>);

impl Ignored {
    /// Parses the value of [`IGNORE`], and skips invalid items. Such an item can exist if it was set before the chart's
    /// policy could reject it.
    pub fn of_annotation(text: Option<&str>) -> Self {
        Self(items(text.unwrap_or_default()).flat_map(Self::item).collect())
    }

    /// Returns the error for the first invalid item in a value of [`IGNORE`].
    pub fn fault(text: &str) -> Option<String> {
        items(text).find_map(|item| Self::item(item).err())
    }

    fn item(item: &str) -> Result<(Kind, Option<String>), String> {
        let parts = item.split_once('/').filter(|(_, name)| *name == "*" || is_subdomain(name));
        let parsed =
            parts.and_then(|(kind, name)| Some((Kind::as_typed(kind)?, (name != "*").then(|| name.to_owned()))));
        parsed.ok_or_else(|| {
            let hint = hint_for_kind(item, &["secret", "configmap"]);
            format!(
                "{} does not name a Secret or ConfigMap{hint}: write items such as secret/db, configmap/flags or \
                 secret/*",
                quote(item)
            )
        })
    }

    pub fn contains(&self, object: &ObjectName) -> bool {
        self.0.iter().any(|(kind, name)| *kind == object.kind && name.as_ref().is_none_or(|name| *name == object.name))
    }
}

/// Checks [`REPLACE_BY`], whose only value is `eviction`.
pub fn replace_by(text: &str) -> Result<(), String> {
    let is_valid = text.trim().eq_ignore_ascii_case("eviction");
    is_valid.then_some(()).ok_or_else(|| {
        format!("{} is not valid{}: the only value is eviction", quote(text), hint(misspelt(text, &["eviction"])))
    })
}

/// Parses the value of [`MIN_INTERVAL`]. A number without a unit means seconds.
pub fn min_interval(text: &str) -> Result<Duration, String> {
    let lower = text.trim().to_ascii_lowercase();
    let has_only_short_units = lower.chars().all(|c| c.is_ascii_digit() || "hms ".contains(c)) && !lower.contains("ms");
    let with_units = || lower.parse::<SignedDuration>().ok()?.try_into().ok();
    let time = lower.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into())).or_else(with_units);
    time.filter(|_| has_only_short_units)
        .ok_or_else(|| format!("{} is not valid: give a time such as 30s, 30m, 1h30m or 24h", quote(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_objects_means_the_same_however_it_is_typed() {
        for text in [
            "secret/a,configmap/b",
            " Secret/a  cm/b\r\n",
            "[\"secrets/a\", 'ConfigMaps/b']",
            "- secret/a\n- configMap/b\n",
        ] {
            let expected = Ignored(vec![(Kind::Secret, Some("a".into())), (Kind::ConfigMap, Some("b".into()))]);
            assert_eq!((Ignored::of_annotation(Some(text)), Ignored::fault(text)), (expected, None), "{text:?}");
        }
        let has = |kind| Ignored::of_annotation(Some("cm/*")).contains(&ObjectName { kind, name: "any".into() });
        assert_eq!([Kind::ConfigMap, Kind::Secret].map(has), [true, false]);
        for text in ["db", "pod/db", "secret/", "secret/Db", "shop/secret/db"] {
            assert!(Ignored::fault(text).unwrap().contains("secret/db, configmap/flags"), "{text}");
        }
    }

    #[test]
    fn a_list_of_workloads_means_the_same_however_it_is_typed() {
        for text in
            ["statefulset/db,deployment/api", " STS/db  deploy/api\n", "['statefulsets.apps/db', 'Deployment/api']"]
        {
            assert_eq!(after(text).collect::<Result<Vec<_>, _>>().unwrap(), ["statefulset/db", "deployment/api"]);
        }
        for text in ["db", "secret/db", "statefulset/", "shop/statefulset/db"] {
            assert!(after(text).next().unwrap().unwrap_err().contains("statefulset/db, deployment/api"), "{text}");
        }
    }

    #[test]
    fn a_time_has_hours_minutes_and_seconds() {
        for text in ["90m", "1h30m", " 1H 30M\n", "5400", "5400 s"] {
            assert_eq!(min_interval(text), Ok(Duration::from_secs(5400)), "{text:?}");
        }
        for text in ["", "-5m", "1d", "soon", "1.5h", "5ms", "+5"] {
            assert!(min_interval(text).is_err(), "{text:?}");
        }
    }
}
