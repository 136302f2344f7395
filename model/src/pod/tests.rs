//! Tests kubelet's rules for variables and files, using pod specs in the API's JSON form.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::source::{Content, Digest, Digester, Kind, Object, ObjectName};

/// Builds Secrets, each from its name and a string of `KEY=VALUE` pairs.
fn objects(all: &[(&str, &str)]) -> Objects {
    let object = |(name, pairs): &(&str, &str)| {
        let pairs = pairs.split_whitespace().filter_map(|pair| pair.split_once('='));
        let data = pairs.map(|(key, value)| (key.to_owned(), Content::new(value.to_owned()))).collect();
        (ObjectName { kind: Kind::Secret, name: (*name).to_owned() }, Arc::new(Object { data, ..Object::default() }))
    };
    all.iter().map(object).collect()
}

fn variables(container: Value) -> KubeletSources {
    KubeletSources::of_variables(&Pod::default(), &serde_json::from_value(container).unwrap())
}

fn pairs(text: &str) -> BTreeMap<String, String> {
    let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn text(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

fn key(name: &str, object: &str, key: &str) -> Value {
    json!({"name": name, "valueFrom": {"secretKeyRef": {"name": object, "key": key, "optional": true}}})
}

fn every_key(object: &str, prefix: &str) -> Value {
    json!({"secretRef": {"name": object}, "prefix": prefix})
}

/// A running container whose image sets `LANG=C`.
struct Started<'a> {
    sources: &'a KubeletSources,
    /// The variables that kubelet gave the container.
    had: &'a str,
    /// The objects at the time that the container started, if the driver observed the start.
    earlier: Option<&'a [(&'a str, &'a str)]>,
    /// The env file that the container's `fileKeyRef`s name, if the driver can read it.
    file: Option<&'a str>,
    is_cri_o: bool,
}

impl<'a> Started<'a> {
    fn new(sources: &'a KubeletSources, had: &'a str) -> Self {
        Self { sources, had, earlier: None, file: None, is_cri_o: false }
    }

    /// Returns the names of the objects of which the container has an old value. A `?` marks an uncertain result.
    fn behind(&self, now: &[(&str, &str)]) -> String {
        let (from_kubelet, defaults) = (pairs(self.had).into_keys().collect(), pairs("LANG=C"));
        let in_file = |key| self.file.map_or(Lookup::Unknown, |file| value_in_env_file(file.as_bytes(), key));
        let environment = Environment {
            variables: &pairs(&format!("LANG=C {}", self.had)),
            from_kubelet: (!self.is_cri_o).then_some(&from_kubelet),
            defaults: Some(&defaults),
            hostname: "web",
            has_devices: false,
            env_files: self.sources.env_file_keys().map(|(layer, it)| (layer, in_file(&it.key))).collect(),
        };
        let compare = |all, origins| Comparison::new(self.sources, &objects(all), &environment, origins).unwrap();
        let origins = self.earlier.map(|earlier| compare(earlier, None).origins());
        let name = |(layer, difference)| {
            let mark = if difference == Difference::Certain { "" } else { "?" };
            format!("{}{mark}", self.sources.object_at(layer).unwrap().name)
        };
        Vec::from_iter(compare(now, origins.as_ref()).differences().into_iter().map(name)).join(" ")
    }
}

/// Runs [`Started::behind`] for a container under containerd.
fn stale(sources: &KubeletSources, had: &str, earlier: Option<&[(&str, &str)]>, now: &[(&str, &str)]) -> String {
    Started { earlier, ..Started::new(sources, had) }.behind(now)
}

#[test]
fn only_the_keys_that_a_container_uses_count() {
    let sources = variables(json!({"env": [key("A", "db", "a")]}));
    for (now, expected) in [("a=1 b=other", ""), ("a=1", ""), ("a=2", "db"), ("b=1", "db")] {
        assert_eq!(stale(&sources, "A=1", None, &[("db", now)]), expected, "{now}");
    }
    assert_eq!(stale(&sources, "", None, &[]), "", "an optional object that never existed");
    assert_eq!(stale(&sources, "", None, &[("db", "a=1")]), "db", "it has come");
}

#[test]
fn env_from_counts_keys_that_come_and_go_but_not_those_that_env_overrides() {
    let sources = variables(json!({"envFrom": [every_key("db", "P_")], "env": [{"name": "P_own", "value": "x"}]}));
    for (now, expected) in [("a=1", ""), ("a=1 own=2", ""), ("a=1 b=2", "db"), ("", "db"), ("a=2", "db")] {
        assert_eq!(stale(&sources, "P_a=1 P_own=x OTHER=y", None, &[("db", now)]), expected, "{now}");
    }
}

#[test]
fn of_two_sources_the_later_wins_and_only_a_record_tells_which_has_changed() {
    let sources = variables(json!({"envFrom": [every_key("first", ""), every_key("second", "")]}));
    let (had, earlier) = ("a=1 both=2", [("first", "a=1 both=hidden"), ("second", "both=2")]);
    for (first, second, with_record, without) in [
        ("a=1 both=changed", "both=2", "", ""),
        ("a=9 both=hidden", "both=2", "first", "first second"),
        ("a=1 both=hidden", "", "first second", "first second"),
        ("both=hidden", "both=2", "first", "first second"),
        ("both=hidden", "a=9 both=2", "first second", "first? second"),
    ] {
        let now = [("first", first), ("second", second)];
        assert_eq!(
            [Some(&earlier[..]), None].map(|it| stale(&sources, had, it, &now)),
            [with_record, without],
            "{now:?}"
        );
    }
}

#[test]
fn a_value_that_shows_only_inside_another_variable_counts() {
    let sources = variables(json!({"env": [key("URL", "db", "a"), {"name": "URL", "value": "x:$(URL)$$"}]}));
    assert_eq!(stale(&sources, "URL=x:1$", None, &[("db", "a=1")]), "");
    assert_eq!(stale(&sources, "URL=x:1$", None, &[("db", "a=2")]), "db");
    assert_eq!(stale(&sources, "URL=x:1$", None, &[("db", "")]), "db");
}

#[test]
fn a_projection_counts_its_objects_files_and_not_its_token() {
    let items = json!({"name": "db", "items": [{"key": "a", "path": "./x//a"}]});
    let sources = json!([{"serviceAccountToken": {"path": "token"}}, {"secret": items}]);
    let (_, sources) = KubeletSources::of_volume(&json!({"projected": {"sources": sources}})).unwrap();
    let had =
        pairs("token=t x/a=1").into_iter().map(|(path, it)| (path, Digest::of(it.as_bytes()).shortened())).collect();
    let stale = |now| sources.expected(&objects(&[("db", now)])).unwrap().stale_files(&had, None, |_| true).len();
    assert_eq!([stale("a=1 b=2"), stale("a=2")], [0, 1]);
}

#[test]
fn references_that_stand_for_gigabytes_are_refused() {
    let doubled = |n| json!({"name": format!("V{n}"), "value": format!("$(V{0})$(V{0})", n - 1)});
    let sources =
        variables(json!({"env": Vec::from_iter([key("V0", "db", "a")].into_iter().chain((1..60).map(doubled)))}));
    assert!(sources.expected(&objects(&[("db", "a=1")])).is_none());
}

#[test]
fn a_variable_that_extends_itself_counts_against_the_object_that_gave_its_first_value() {
    let sources = [every_key("first", ""), every_key("second", "")];
    let sources = variables(json!({"envFrom": sources, "env": [text("P", "$(P)?ssl")]}));
    let earlier = [("first", "P=1"), ("second", "")];
    for (first, with_record, without) in
        [("P=1", "", ""), ("P=2", "first", "first second"), ("", "first", "first second")]
    {
        let now = [("first", first), ("second", "")];
        assert_eq!([Some(&earlier[..]), None].map(|it| stale(&sources, "P=1?ssl", it, &now)), [with_record, without]);
    }
}

#[test]
fn a_change_of_one_part_of_a_url_does_not_count_against_the_other() {
    let sources = variables(json!({"env": [key("U", "user", "a"), key("P", "db", "a"), text("URL", "$(U):$(P)")]}));
    assert_eq!(stale(&sources, "U=u P=1 URL=u:1", None, &[("user", "a=u"), ("db", "a=2")]), "db");
}

fn with_optional_file() -> KubeletSources {
    let reference = json!({"fileKeyRef": {"volumeName": "v", "path": "env", "key": "P", "optional": true}});
    variables(json!({"envFrom": [every_key("db", "")], "env": [{"name": "P", "valueFrom": reference}]}))
}

#[test]
fn an_optional_file_hides_a_key_only_if_it_has_a_value() {
    let (sources, seen) = (with_optional_file(), Some(&[("db", "P=1")][..]));
    for (had, file, now, expected) in [
        ("P=1", Some("Q='f'"), "P=1", ""),
        ("P=1", Some("Q='f'"), "P=2", "db"),
        ("P=1", Some("P=''"), "", "db"),
        ("P=f", Some("P='f'"), "P=2", ""),
        // In these cases, the env file has changed or disappeared since the container started.
        ("P=1", Some("P='f'"), "P=1", ""),
        ("P=1", Some("P='f'"), "P=2", "db?"),
        ("P=1", None, "P=1", ""),
        ("P=1", None, "", "db?"),
    ] {
        assert_eq!(Started { file, ..Started::new(&sources, had) }.behind(&[("db", now)]), expected, "{file:?} {now}");
    }
    let from_object = Started { earlier: seen, file: Some("Q='f'"), ..Started::new(&sources, "P=1") };
    assert_eq!(from_object.behind(&[("db", "")]), "db");
}

#[test]
fn a_hidden_key_is_part_of_what_a_pod_uses() {
    let extended = variables(json!({"envFrom": [every_key("db", "")], "env": [text("P", "$(P)?ssl")]}));
    let replaced = variables(json!({"envFrom": [every_key("db", "")], "env": [text("P", "own")]}));
    for (sources, is_used) in [(with_optional_file(), true), (extended, true), (replaced, false)] {
        let [first, second] = ["P=1", "P=2"].map(|data| {
            let (objects, mut digester) = (objects(&[("db", data)]), Digester::default());
            sources.expected(&objects).unwrap().digest_values_of(
                objects.keys().next().unwrap(),
                |_| true,
                &mut digester,
            );
            digester.finish()
        });
        assert_eq!(first != second, is_used);
    }
}

#[test]
fn a_file_of_variables_is_read_as_kubelet_reads_it() {
    let file = b"# A='no'\r\n\n  A='1' # one\nA='2'\nB=''\nC= 'x'\nD='a\r\nE=b'\nunfinished\nF='1'";
    let value = |text: &'static str| Lookup::Value(Content::new(text));
    let [absent, unknown] = [Lookup::Absent, Lookup::Unknown];
    for (key, expected) in
        [("A", &value("1")), ("B", &absent), ("C", &absent), ("D", &value("a\nE=b")), ("F", &unknown)]
    {
        assert!(value_in_env_file(file, key) == *expected, "{key}");
    }
}

#[test]
fn a_reference_sees_no_variable_of_the_image() {
    let sources = variables(json!({"envFrom": [every_key("db", "")], "env": [text("X", "$(LANG)")]}));
    for is_cri_o in [false, true] {
        let behind = |had, now| Started { is_cri_o, ..Started::new(&sources, had) }.behind(&[("db", now)]);
        assert_eq!(behind("X=$(LANG)", ""), "");
        assert_eq!(behind("X=$(LANG)", "LANG=C"), "db");
        assert_eq!(behind("X=C LANG=C", ""), "db");
    }
}

#[test]
fn a_deleted_key_counts_unless_the_container_would_get_its_value_anyway() {
    let sources = variables(json!({"envFrom": [every_key("db", "")]}));
    for (had, under_containerd, under_cri_o) in [
        ("LANG=C", "", ""),
        ("LANG=de", "db", "db?"),
        ("HOSTNAME=0.0.0.0", "db", "db?"),
        ("HOSTNAME=web", "db?", "db?"),
        ("HOME=/root", "db?", "db?"),
    ] {
        let behind = |is_cri_o| Started { is_cri_o, ..Started::new(&sources, had) }.behind(&[("db", "")]);
        assert_eq!([behind(false), behind(true)], [under_containerd, under_cri_o], "{had}");
    }
}

#[test]
fn a_deleted_key_is_told_from_a_service_link_by_the_other_links() {
    let sources = variables(json!({"envFrom": [every_key("db", "")]}));
    let links = "R_SERVICE_HOST=fd00::1 R_SERVICE_PORT=80 R_SERVICE_PORT_HTTP=80 R_PORT=tcp://[fd00::1]:80 \
                 R_PORT_80_TCP=tcp://[fd00::1]:80 R_PORT_80_TCP_ADDR=fd00::1 R_PORT_80_TCP_PORT=80 R_PORT_80_TCP_PROTO=tcp";
    assert_eq!(stale(&sources, links, None, &[("db", "")]), "");
    assert_eq!(stale(&sources, links, None, &[("db", "R_SERVICE_PORT=80")]), "");
    for key in [
        "R_PORT=6379",
        "R_PORT=tcp://[fd00::2]:80",
        "R_SERVICE_HOST=10.0.0.1",
        "R_SERVICE_PORT=81",
        "S_SERVICE_PORT=80",
    ] {
        let had = format!("{links} {key}");
        assert_eq!([key, ""].map(|now| stale(&sources, &had, None, &[("db", now)])), ["", "db"], "{key}");
    }
}
