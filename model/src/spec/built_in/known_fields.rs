//! The kinds of built-in volume that the driver can serve, and the fields that it supports in them.
//!
//! The admission policy reads the same JSON file, so `convert` and the policy leave the same volumes to kubelet.

use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'static"))]
pub struct KnownFields {
    /// The supported kinds of volume and of projection.
    pub kinds: Vec<&'static str>,
    pub source_fields: Vec<&'static str>,
    pub item_fields: Vec<&'static str>,
}

pub static KNOWN_FIELDS: LazyLock<KnownFields> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../../deploy/chart/built-in-fields.json")).expect("a test reads the file")
});

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;
    use crate::spec::built_in::BuiltInVolume;

    /// Returns the fields that the parser lists as valid, across all kinds, when it rejects an unknown field.
    fn accepted(settings: &Value) -> BTreeSet<String> {
        let refusal = |kind: &&str| BuiltInVolume::parse(&json!({*kind: settings}), &[]).unwrap_err();
        let quoted = |refusal: String| Vec::from_iter(refusal.split('\'').skip(3).step_by(2).map(str::to_owned));
        KNOWN_FIELDS.kinds.iter().map(refusal).flat_map(quoted).collect()
    }

    #[test]
    fn the_list_has_just_the_fields_that_the_parser_takes() {
        let listed = |fields: &[&str]| BTreeSet::from_iter(fields.iter().map(|field| field.to_string()));
        let mut of_sources = accepted(&json!({"new": 1}));
        // The parser removes `defaultMode` before it reads the other fields, so its error does not list that field.
        of_sources.insert("defaultMode".to_owned());
        assert_eq!(of_sources, listed(&KNOWN_FIELDS.source_fields));
        assert_eq!(accepted(&json!({"items": [{"new": 1}]})), listed(&KNOWN_FIELDS.item_fields));
    }
}
