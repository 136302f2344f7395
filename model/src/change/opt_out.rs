//! The label and the annotation with which a Secret or ConfigMap opts out of rollouts.

use std::collections::BTreeMap;

use super::settings::{ON_CHANGE, OnChange};

/// With the value `true` on a Secret or ConfigMap, Reloader ignores that object's changes. So does the driver.
pub const RELOADER_IGNORE: &str = "reloader.stakater.com/ignore";

/// True if a Secret or ConfigMap with these labels and annotations is opted out of rollouts.
pub fn is_opted_out(labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> bool {
    labels.get(ON_CHANGE).is_some_and(|value| OnChange::parse(value) == Ok(OnChange::None))
        || annotations.get(RELOADER_IGNORE).is_some_and(|value| is_true(value))
}

/// True if this value turns one of Reloader's annotations on.
pub fn is_true(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("true")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_label_none_and_reloaders_true_opt_an_object_out() {
        let map = |key: &str, value: &str| BTreeMap::from([(key.to_owned(), value.to_owned())]);
        let by_label = |value| is_opted_out(&map(ON_CHANGE, value), &[].into());
        assert_eq!(["none", "None", "roll", "report", ""].map(by_label), [true, true, false, false, false]);
        let by_annotation = |value| is_opted_out(&[].into(), &map(RELOADER_IGNORE, value));
        assert_eq!(["true", " True\n", "false", ""].map(by_annotation), [true, true, false, false]);
        assert!(!is_opted_out(&map(RELOADER_IGNORE, "true"), &map(ON_CHANGE, "none")));
    }
}
