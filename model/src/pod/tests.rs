//! Kubelet's rules for variables and files, on specs in the API's form.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::source::{Content, Digest, Kind, Object, ObjectName};

/// Each object is a Secret, given as its name and `KEY=VALUE` pairs.
fn objects(all: &[(&str, &str)]) -> Objects {
    let object = |(name, pairs): &(&str, &str)| {
        let pairs = pairs.split_whitespace().filter_map(|pair| pair.split_once('='));
        let data = pairs.map(|(key, value)| (key.to_owned(), Content::new(value.to_owned()))).collect();
        (ObjectName { kind: Kind::Secret, name: (*name).to_owned() }, Arc::new(Object { data, ..Object::default() }))
    };
    all.iter().map(object).collect()
}

fn variables(container: Value) -> Supply {
    Supply::of_variables(&serde_json::from_value(container).unwrap())
}

fn key(name: &str, object: &str, key: &str) -> Value {
    json!({"name": name, "valueFrom": {"secretKeyRef": {"name": object, "key": key, "optional": true}}})
}

fn every_key(object: &str, prefix: &str) -> Value {
    json!({"secretRef": {"name": object}, "prefix": prefix})
}

/// The names of the objects that would give something else now than `had`. `earlier` are those that it was made from.
fn stale(supply: &Supply, had: &str, earlier: Option<&[(&str, &str)]>, now: &[(&str, &str)]) -> String {
    let pairs = had.split_whitespace().filter_map(|pair| pair.split_once('='));
    let had = pairs.map(|(name, value)| (name.to_owned(), Digest::of(value.as_bytes()).shortened())).collect();
    let expected = |all| supply.expected(&objects(all), |_| None).unwrap();
    let layers = expected(now).stale(&had, earlier.map(|earlier| expected(earlier).suppliers()).as_ref(), |_| true);
    Vec::from_iter(layers.into_iter().map(|layer| supply.object_at(layer).unwrap().name.as_str())).join(" ")
}

#[test]
fn only_the_keys_that_a_container_uses_count() {
    let supply = variables(json!({"env": [key("A", "db", "a")]}));
    for (now, expected) in [("a=1 b=other", ""), ("a=1", ""), ("a=2", "db"), ("b=1", "db")] {
        assert_eq!(stale(&supply, "A=1", None, &[("db", now)]), expected, "{now}");
    }
    assert_eq!(stale(&supply, "", None, &[]), "", "an optional object that never existed");
    assert_eq!(stale(&supply, "", None, &[("db", "a=1")]), "db", "it has come");
}

#[test]
fn env_from_counts_keys_that_come_and_go_but_not_those_that_env_overrides() {
    let supply = variables(json!({"envFrom": [every_key("db", "P_")], "env": [{"name": "P_own", "value": "x"}]}));
    for (now, expected) in [("a=1", ""), ("a=1 own=2", ""), ("a=1 b=2", "db"), ("", "db"), ("a=2", "db")] {
        assert_eq!(stale(&supply, "P_a=1 P_own=x OTHER=y", None, &[("db", now)]), expected, "{now}");
    }
}

#[test]
fn of_two_sources_the_later_wins_and_only_a_record_tells_which_has_changed() {
    let supply = variables(json!({"envFrom": [every_key("first", ""), every_key("second", "")]}));
    let (had, earlier) = ("a=1 both=2", [("first", "a=1 both=hidden"), ("second", "both=2")]);
    for (first, second, with_record, without) in [
        ("a=1 both=changed", "both=2", "", ""),
        ("a=9 both=hidden", "both=2", "first", "first second"),
        ("a=1 both=hidden", "", "first second", "first second"),
        ("both=hidden", "both=2", "first", "first second"),
    ] {
        let now = [("first", first), ("second", second)];
        assert_eq!(
            [Some(&earlier[..]), None].map(|it| stale(&supply, had, it, &now)),
            [with_record, without],
            "{now:?}"
        );
    }
}

#[test]
fn a_value_that_shows_only_inside_another_variable_counts() {
    let supply = variables(json!({"env": [key("URL", "db", "a"), {"name": "URL", "value": "x:$(URL)$$"}]}));
    assert_eq!(stale(&supply, "URL=x:1$", None, &[("db", "a=1")]), "");
    assert_eq!(stale(&supply, "URL=x:1$", None, &[("db", "a=2")]), "db");
}

#[test]
fn a_projection_counts_its_objects_files_and_not_its_token() {
    let items = json!({"name": "db", "items": [{"key": "a", "path": "./x//a"}]});
    let sources = json!([{"serviceAccountToken": {"path": "token"}}, {"secret": items}]);
    let (_, supply) = Supply::of_volume(&json!({"projected": {"sources": sources}})).unwrap();
    assert_eq!(stale(&supply, "token=t x/a=1", None, &[("db", "a=1 b=2")]), "");
    assert_eq!(stale(&supply, "token=t x/a=1", None, &[("db", "a=2")]), "db");
}

#[test]
fn references_that_stand_for_gigabytes_are_refused() {
    let doubled = |n| json!({"name": format!("V{n}"), "value": format!("$(V{0})$(V{0})", n - 1)});
    let supply =
        variables(json!({"env": Vec::from_iter([key("V0", "db", "a")].into_iter().chain((1..60).map(doubled)))}));
    assert!(supply.expected(&objects(&[("db", "a=1")]), |_| None).is_none());
}

#[test]
fn a_variable_is_a_services_only_with_its_value_and_its_fellows() {
    let all = |port: &str| {
        let pairs = [("REDIS_PORT", port), ("REDIS_PORT_6379_TCP_ADDR", "10.0.0.1"), ("LONE_SERVICE_PORT", "80")];
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    };
    assert!(is_for_a_service("REDIS_PORT", &all("tcp://10.0.0.1:6379")));
    assert!(!is_for_a_service("REDIS_PORT", &all("6379")));
    assert!(!is_for_a_service("LONE_SERVICE_PORT", &all("")));
}
