//! Checks that the extended attributes written by release 4cf87fc can still be read, and still mean the same.
//!
//! The fixture is a dump from a running pod of that release. Never edit it. The pod's Secret `db` had `user: app`, and
//! its `password` had just changed from `first` to `second`.

use downward_csi_model::policy::Policy;
use downward_csi_model::render::{KeyDigests, Meta};
use downward_csi_model::source::{Content, Kind, Object, ObjectName};
use downward_csi_model::spec::{PodVolumes, Spec};
use serde_json::{Value, json};

use super::{key_digests, marks, variables};

fn stored(place: &str, attribute: &str) -> Vec<u8> {
    let all: Value = serde_json::from_str(include_str!("fixtures/4cf87fc.json")).unwrap();
    all[place][attribute].as_str().unwrap_or_else(|| panic!("{place} has no {attribute}")).into()
}

fn db() -> ObjectName {
    ObjectName { kind: Kind::Secret, name: "db".into() }
}

/// The key digests that this build records for a volume with these attributes.
fn key_digests(attributes: &[(&str, &str)], password: &'static str) -> KeyDigests {
    let volumes = PodVolumes::new(&[json!({"name": "s", "secret": {"secretName": "db"}})], &[]);
    let spec = Spec::parse(attributes.iter().copied(), &Policy::default()).unwrap().with_volumes(&volumes).unwrap();
    let data = [("user", "app"), ("password", password)].map(|(key, value)| (key.to_owned(), Content::new(value)));
    KeyDigests::of(
        &spec,
        ["user".to_owned()].into(),
        [(&db(), Some(&Object { data: data.into(), ..Object::default() }))],
    )
}

#[test]
fn its_key_digests_match_those_of_the_same_values_today() {
    for (place, attribute, password) in [
        ("pooled", key_digests::OWN, "second"),
        ("pooled", &format!("{}59", key_digests::PREDECESSOR), "first"),
        ("never", key_digests::OWN, "first"),
        ("never", key_digests::LAST_READ, "second"),
        ("live", key_digests::OWN, "second"),
    ] {
        let stored: KeyDigests = serde_json::from_slice(&stored(place, attribute)).unwrap();
        for now in ["first", "second"] {
            let shows_the_same = |path| stored.shows_the_same(&key_digests(&[("from", "s")], now), &db(), path);
            assert_eq!(shows_the_same(""), Some(now == password), "{place} {attribute} {now}");
            assert!(place != "pooled" || shows_the_same("user") == Some(true), "{attribute} {now}");
        }
    }
}

#[test]
fn its_variables_have_both_versions() {
    let record: variables::Record = serde_json::from_slice(&stored("variables", variables::RECORD)).unwrap();
    let now = key_digests(&[("env", "PASSWORD: ${volume:s/password}"), ("envVolume", "e")], "second");
    let facts = record.versions.iter().map(|version| {
        (version.key_digests.as_ref().unwrap().give_the_same_variables(&now, &db(), &[]), version.last_read.is_some())
    });
    assert_eq!(Vec::from_iter(facts), [(Some(false), true), (Some(true), false)]);
}

#[test]
fn its_hidden_metadata_and_its_mark_have_their_names() {
    for place in ["pooled", "never", "live"] {
        let meta: Meta = serde_json::from_slice(&stored(place, &crate::store::records::meta::attribute(0))).unwrap();
        assert_eq!((meta.format, meta.sources[0].name.as_str()), (1, "db"));
    }
    assert_eq!(stored("marks", marks::SIGNALLED), b"..2026_12_30_04_12_47.3363806815");
}
