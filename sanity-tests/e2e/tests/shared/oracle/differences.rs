//! Tests the manual's table "Differences from kubelet's volumes", for both kubelet and the driver. The random
//! comparison avoids these cases.

use std::os::unix::fs::MetadataExt;

use sanity_tests::*;

use super::cases::{both_read, secret};
use super::twins::Twins;

/// An optional Secret with these keys, each at its path.
fn items(items: &[(&str, &str)]) -> Value {
    let items = Vec::from_iter(items.iter().map(|(key, path)| json!({"key": key, "path": path})));
    json!({"secret": {"secretName": "db", "optional": true, "items": items}})
}

fn twins(ns: &Namespace, spec: &PodSpec) -> Twins {
    Twins::start(ns, spec, [("v", "live")])
}

#[test]
fn a_directory_that_is_a_sub_path_stays_when_its_last_file_goes() {
    let ns = Namespace::with_objects("directory-goes", &["db"]);
    let volume = items(&[("key", "dir/key"), ("other", "other")]);
    let twins = twins(&ns, &PodSpec::new("pod").any_volume("v", volume).sub_path("v", "dir", "/dir"));
    both_read(&twins, "/dir/key", "v1");
    ns.put(SECRET, "db", &[("other", "v2")]);
    both_read(&twins, "/v/other", "v2");
    eventually_eq("only the driver has the directory", [false, true], || {
        twins.both().map(|pod| pod.main().exists("v/dir"))
    });
}

#[test]
fn new_files_show_below_a_directory_that_was_made_for_a_sub_path() {
    let ns = Namespace::with_objects("directory-made", &["db"]);
    let volume = items(&[("key", "key"), ("new", "dir/new")]);
    let twins = twins(&ns, &PodSpec::new("pod").any_volume("v", volume).sub_path("v", "dir", "/dir"));
    both_read(&twins, "/v/key", "v1");
    ns.put(SECRET, "db", &[("key", "v2"), ("new", "v2")]);
    both_read(&twins, "/v/key", "v2");
    assert_eq!(twins.both().map(|pod| pod.main().exists("v/dir/new")), [false, true]);
}

#[test]
fn only_kubelet_makes_the_directory_of_a_sub_path_expr() {
    let ns = Namespace::with_objects("expression", &["db"]);
    let spec = PodSpec::new("pod").any_volume("v", secret("db", false));
    let spec = spec.mount(json!({"name": "v", "mountPath": "/part", "subPathExpr": "$(A)"}));
    let twins = twins(&ns, &spec.with_container(json!({"env": [{"name": "A", "value": "absent"}]})));
    assert!(twins.kubelet.main().metadata("part").is_dir());
    twins.driver.wait_for_event("Failed", &["subPath"]);
}

#[test]
fn only_the_driver_lets_a_key_be_mounted_over_a_key() {
    let ns = Namespace::with_objects("key-over-key", &["db"]);
    ns.put(CONFIG_MAP, "db", &[("key", "inner")]);
    let spec = PodSpec::new("pod").any_volume("v", secret("db", false));
    let spec = spec.any_volume("inner", json!({"configMap": {"name": "db"}})).sub_path("inner", "key", "/v/key");
    let twins = twins(&ns, &spec);
    assert_eq!(twins.driver.main().text("v/key"), "inner");
    twins.kubelet.wait_for_event("Failed", &["not a directory"]);
}

#[test]
fn only_the_driver_changes_a_mode_when_no_bytes_change() {
    let ns = Namespace::with_objects("mode-alone", &["db"]);
    let item = json!({"name": "db", "items": [{"key": "key", "path": "key", "mode": 0o400}]});
    let sources = json!([{"secret": item}, {"configMap": {"name": "db"}}]);
    let sources = json!({"projected": {"defaultMode": 0o444, "sources": sources}});
    let own =
        json!({"downwardAPI": {"items": [{"path": "a", "fieldRef": {"fieldPath": "metadata.annotations['a']"}}]}});
    let twins = twins(&ns, &PodSpec::new("pod").any_volume("v", sources).any_volume("witness", own));
    both_read(&twins, "/v/key", "v1");
    api::patch(&ns.path("v1", "configmaps/db"), &json!({"data": null}));
    let mode = |pod: &Pod| pod.main().metadata("v/key").mode() & 0o777;
    eventually_eq("the driver has the new mode", 0o400, || mode(&twins.driver));
    api::patch(&twins.kubelet.path(), &json!({"metadata": {"annotations": {"a": "synced"}}}));
    twins.kubelet.main().wait_for("witness/a", "synced");
    assert_eq!(mode(&twins.kubelet), 0o444);
}

#[test]
fn of_two_spellings_of_a_path_the_driver_takes_the_later() {
    let ns = Namespace::with_objects("spellings", &["db"]);
    ns.put(SECRET, "db", &[("first", "first"), ("second", "second")]);
    let twins = twins(&ns, &PodSpec::new("pod").any_volume("v", items(&[("first", "a"), ("second", "./a")])));
    let [kubelet, driver] = twins.both().map(|pod| pod.main().text("v/a"));
    assert!(["first", "second"].contains(&&*kubelet) && driver == "second", "{kubelet}, {driver}");
}

#[test]
fn only_kubelet_takes_a_very_long_path() {
    let ns = Namespace::with_objects("long-path", &["db"]);
    let path = format!("{}key", format!("{}/", "d".repeat(199)).repeat(17));
    let twins = twins(&ns, &PodSpec::new("pod").any_volume("v", items(&[("key", &path)])));
    assert_eq!(twins.kubelet.main().dir("v").text(&path), "v1");
    twins.driver.wait_for_event("FailedMount", &["cannot be a source"]);
}

#[test]
fn only_kubelet_keeps_a_config_map_in_its_own_directory() {
    let ns = Namespace::with_objects("on-disk", &["db"]);
    let twins = twins(&ns, &PodSpec::new("pod").any_volume("v", json!({"configMap": {"name": "db"}})));
    let is_in_the_directory =
        |pod: &Pod| pod.main().metadata("v/key").dev() == pod.directory().metadata().unwrap().dev();
    assert_eq!(twins.both().map(is_in_the_directory), [true, false]);
}
