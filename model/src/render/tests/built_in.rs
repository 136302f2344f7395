//! Tests the files of built-in volumes. The end-to-end tests check the same rules against a real kubelet.

use serde_json::{Value, json};

use super::world::{MARKER, World};
use crate::limits::Limit;
use crate::render::mounts::add_sub_paths;
use crate::render::snapshot::{Snapshot, Tree};
use crate::render::sources::Problem;
use crate::source::{Content, Digest, Kind, ObjectName, SubPath};

const FROM: (&str, &str) = ("from", "src");

fn with_source(mut source: Value) -> World {
    let mut world = World::new();
    source["name"] = "src".into();
    world.volumes.push(source);
    world
}

fn projected(sources: Value) -> World {
    with_source(json!({"projected": {"defaultMode": 0o400, "sources": sources}}))
}

/// Formats each file as `PATH MODE UID:GID TEXT`.
fn shown(snapshot: &Snapshot) -> Vec<String> {
    let files = snapshot.tree.files.iter();
    files
        .map(|(path, file)| format!("{path} {:o} {}:{} {}", file.mode, file.uid, file.gid, snapshot.text(path)))
        .collect()
}

#[test]
fn a_later_projection_wins_and_an_optional_one_gives_what_it_has() {
    let items =
        json!([{"key": "b", "path": "./a", "mode": 0o7}, {"key": "no", "path": "b"}, {"key": "a", "path": "d//e"}]);
    let world = projected(json!([
        {"configMap": {"name": "app", "items": [{"key": "a", "path": "b"}]}},
        {"configMap": {"name": "app", "items": []}},
        {"configMap": {"name": "app", "items": items, "optional": true}},
        {"secret": {"name": "gone", "optional": true}},
        {"secret": {"name": "Not a name", "optional": true}},
    ]));
    let snapshot = world.render(&[FROM]).unwrap();
    assert_eq!(shown(&snapshot), ["a 7 0:0 2", "b 400 0:0 2", "d/e 400 0:0 1"]);
    assert_eq!(Vec::from_iter(snapshot.meta.sources.iter().map(|source| &source.name)), ["app"]);
    for (path, expected) in
        [("a", "2"), ("b", "2"), ("./d/e", "1"), ("c:-none", "none"), ("d:-", ""), ("a|json", "\"2\"")]
    {
        assert_eq!(world.expand(&format!("${{volume:src/{path}}}")).unwrap(), expected.as_bytes(), "{path}");
    }
}

#[test]
fn fs_group_widens_kubelets_modes_and_never_a_mode_of_the_attributes() {
    let mut world =
        projected(json!([{"configMap": {"name": "app", "items": [{"key": "a", "path": "a", "mode": 0o101}]}}]));
    world.run_as_user = Some(7);
    world.fs_group = Some(9);
    let rows: [(&[_], _); 5] = [
        (&[FROM], "a 541 0:9 1"),
        (&[FROM, ("uid", "1"), ("gid", "2")], "a 541 1:2 1"),
        (&[FROM, ("mode", "0644")], "a 644 0:9 1"),
        (&[FROM, ("mode", "0400")], "a 400 7:9 1"),
        (&[("files", "[{path: d, volume: src, mode: 0604}]")], "d/a 604 0:9 1"),
    ];
    for (attributes, expected) in rows {
        assert_eq!(shown(&world.render(attributes).unwrap()), [expected]);
    }
    let mut world = projected(json!([{"configMap": {"name": "app"}}]));
    world.run_as_user = Some(7);
    assert_eq!(shown(&world.render(&[FROM]).unwrap())[0], "a 400 0:0 1", "kubelet leaves a private file to root");
}

#[test]
fn a_volume_that_lacks_something_required_has_no_files_at_all() {
    let item = json!([{"key": "no", "path": "c"}]);
    let world = projected(json!([{"configMap": {"name": "app"}}, {"secret": {"name": "db", "items": item}}]));
    for problem in [world.render(&[FROM]).unwrap_err(), world.expand("${volume:src/a}").unwrap_err()] {
        assert!(
            matches!(&problem, Problem::Missing(text) if text.contains("key \"no\" of Secret \"db\"")),
            "{problem}"
        );
    }
    assert_eq!(world.expand("${volume:src/a:-none}").unwrap(), b"none");
    assert_eq!(world.render(&[("files", "[{path: d, volume: src, optional: true}]")]).unwrap().tree, Tree::default());
}

#[test]
fn from_combines_with_the_other_attributes() {
    let mut world = with_source(json!({"configMap": {"name": "app"}}));
    let snapshot = world.render(&[FROM, ("secrets", "db"), ("files", "[{path: a, content: own}]")]).unwrap();
    assert_eq!(snapshot.paths(), ["a", "b", "secrets/db/.dot", "secrets/db/password"]);
    assert_eq!(snapshot.text("a"), "own");

    let problem = world.render(&[FROM, ("files", "[{path: ., configMap: app}]")]).unwrap_err();
    assert!(problem.to_string().contains("entry 1 (ConfigMap \"app\") and the from attribute"), "{problem}");

    let app = world.objects.get_mut(&ObjectName { kind: Kind::ConfigMap, name: "app".into() }).unwrap();
    std::sync::Arc::make_mut(app).annotations.insert("v".into(), Digest::of(b"2"));
    let problem = world.render(&[FROM, ("secrets", "db"), ("matchAnnotation", "v")]).unwrap_err();
    assert!(matches!(problem, Problem::Unmatched(_)), "{problem}");
}

#[test]
fn only_the_namespaces_limit_bounds_a_built_in_volume() {
    let mut world = projected(json!([{"configMap": {"name": "app"}}, {"secret": {"name": "db"}}]));
    let limits = &mut world.policy.limits;
    limits.objects = 0;
    limits.files = 1;
    limits.volume_bytes = 1;
    assert_eq!(world.render(&[FROM, ("files", "[{path: own, content: x}]")]).unwrap().paths().len(), 5);

    let limit = |result: Result<Snapshot, Problem>| {
        if let Err(Problem::Limit(over)) = result { Some(over.limit) } else { None }
    };
    let composed = "[{path: own, content: '${volume:src/a}${volume:src/a}'}]";
    assert_eq!(limit(world.render(&[("files", composed)])), Some(Limit::VolumeBytes));
    world.policy.limits.namespace_bytes = 1000;
    assert_eq!(limit(world.render(&[FROM])), Some(Limit::NamespaceBytes));

    let mut world = projected(Value::from_iter((0..9).map(|_| json!({"secret": {"name": "gone", "optional": true}}))));
    world.policy.limits.namespace_bytes = 1000;
    assert_eq!(limit(world.render(&[FROM])), Some(Limit::NamespaceBytes), "items that give no file count too");
}

#[test]
fn a_key_that_would_leave_the_volume_is_refused() {
    let mut world = with_source(json!({"secret": {"secretName": "bad"}}));
    for key in ["../x", "/x", "..data", "."] {
        world.put(Kind::Secret, "bad", &[(key, MARKER.as_bytes())]);
        let problem = world.render(&[FROM]).unwrap_err();
        assert!(matches!(&problem, Problem::Invalid(text) if !text.contains(MARKER)), "{key}: {problem}");
    }
}

#[test]
fn labels_annotations_and_resources_are_in_kubelets_formats() {
    let text = |field: &str, selector: Value| {
        let mut world = with_source(json!({"downwardAPI": {"items": [{"path": "f", field: selector}]}}));
        world.details.annotations.insert("Z".into(), Content::new("\"\\\n\x07\x1b\x7f é\u{a0}\u{1fae8}\u{1fae9}"));
        world.render(&[FROM]).unwrap().text("f").to_owned()
    };
    let annotations = format!("Z=\"\\\"\\\\\\n\\a\\x1b\\x7f é\\u00a0\u{1fae8}\\U0001fae9\"\nnote=\"{MARKER}\"");
    for (path, expected) in [
        ("name", "web-1-x"),
        ("namespace", "shop"),
        ("uid", "pod-uid"),
        ("labels", "app=\"web\""),
        ("labels['app']", "web"),
        ("labels['none']", ""),
        ("annotations", &annotations),
        ("annotations['note']", MARKER),
    ] {
        assert_eq!(text("fieldRef", json!({"fieldPath": format!("metadata.{path}")})), expected);
    }
    for (resource, divisor, expected) in [
        ("requests.cpu", "0", "1"),
        ("requests.cpu", "1m", "250"),
        ("limits.cpu", "1", "4"),
        ("limits.memory", "1M", "68"),
        ("requests.memory", "1", "0"),
        ("limits.hugepages-2Mi", "1", "0"),
    ] {
        let selector = json!({"containerName": "main", "resource": resource, "divisor": divisor});
        assert_eq!(text("resourceFieldRef", selector), expected, "{resource}");
    }
}

#[test]
fn a_sub_path_that_has_been_a_directory_stays_one() {
    let world = with_source(json!({"configMap": {"name": "app"}}));
    // Returns the files, the directories and the hidden files. `was_directory` is `None` for the first snapshot.
    let after = |path: &str, is_awaited, was_directory: Option<bool>| {
        let mut tree = world.render(&[FROM]).unwrap().tree;
        let directories = was_directory.map(|was| was.then(|| path.to_owned()).into_iter().collect());
        let sub_paths = [SubPath { path: path.to_owned(), is_awaited }];
        let hidden = add_sub_paths(&mut tree, &sub_paths, directories.as_ref());
        [Vec::from_iter(tree.files.into_keys()), Vec::from_iter(tree.directories), hidden].map(|paths| paths.join(" "))
    };
    assert_eq!(after("a", false, None), ["a b", "", ""]);
    assert_eq!(after("a/x", false, None), ["a b", "", ""]);
    assert_eq!(after("c/x", false, None), ["a b", "c c/x", ""]);
    assert_eq!(after("a", false, Some(true)), ["b", "a", "a"]);
    assert_eq!(after("a/x", false, Some(true)), ["b", "a a/x", "a"]);
    assert_eq!(after("c", false, Some(false)), ["a b", "", ""], "its file has gone, and may come back");
    assert_eq!(after("c", true, Some(false)), ["a b", "c", ""]);
}

#[test]
fn the_fuzz_seeds_for_built_in_volumes_make_snapshots() {
    let world = World::new();
    let pairs = include_str!("../../../../fuzz/seeds/attributes/from").split(';');
    assert!(world.assert_sound(&Vec::from_iter(pairs.map(|pair| pair.split_once('=').unwrap()))));
    assert!(world.assert_sound(&[("files", include_str!("../../../../fuzz/seeds/files/volume"))]));
    world.expand(include_str!("../../../../fuzz/seeds/references/volume")).unwrap();
}
