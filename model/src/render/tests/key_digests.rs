use super::world::World;
use crate::render::key_digests::KeyDigests;
use crate::source::{Kind, ObjectName};

fn app() -> ObjectName {
    ObjectName { kind: Kind::ConfigMap, name: "app".into() }
}

fn key_digests(world: &World, attributes: &[(&str, &str)], views: &[&str]) -> KeyDigests {
    let spec = world.parse(attributes).unwrap();
    let objects = spec.all_objects().map(|name| (name, world.objects.get(name).map(|object| &**object)));
    KeyDigests::of(&spec, views.iter().map(|view| (*view).to_owned()).collect(), objects)
}

#[test]
fn a_view_differs_exactly_when_the_files_in_it_do() {
    let files = "[{path: d/a, content: '${configMap:app/a:-none}'}, {path: d/b, content: 'x${volume:mixed/b:-none}'},
                  {path: key, content: '${volume:mixed/dir/key}'}, {path: all, volume: mixed}]";
    let layouts = [
        (("configMaps", "app?"), vec!["configmaps", "configmaps/app/a", "configmaps/app/c"]),
        (("from", "mixed"), vec!["a", "b", "c", "dir"]),
        (("files", files), vec!["d", "d/a", "d/b", "key", "all/c", "all/dir"]),
    ];
    let changes: [&[(&str, &[u8])]; 5] = [
        &[("a", b"1"), ("b", b"2")],
        &[("a", b"9"), ("b", b"2")],
        &[("a", b"2"), ("b", b"1")],
        &[("a", b"1")],
        &[("a", b"1"), ("b", b"2"), ("c", b"")],
    ];
    for (attribute, views) in layouts {
        for data in changes {
            let (before, mut after) = (World::new(), World::new());
            after.put(Kind::ConfigMap, "app", data);
            for view in views.iter().chain(&[""]) {
                let files = |world: &World| {
                    let mut files = world.render(&[attribute]).unwrap().tree.files;
                    files.retain(|path, _| std::path::Path::new(path).starts_with(view));
                    files
                };
                let [old, new] = [&before, &after].map(|world| key_digests(world, &[attribute], &views));
                let expected = Some(files(&before) == files(&after));
                assert_eq!(old.shows_the_same(&new, &app(), view), expected, "{attribute:?} {view:?} {data:?}");
            }
        }
    }
}

#[test]
fn one_objects_change_leaves_anothers_digests_even_in_the_same_file() {
    let attributes = [("files", "[{path: f, content: '${configMap:app/a}${secret:db/password}'}]")];
    let (before, mut after) = (World::new(), World::new());
    after.put(Kind::Secret, "db", &[("password", b"new")]);
    let [old, new] = [&before, &after].map(|world| key_digests(world, &attributes, &[]));
    let secret = |name: &str| ObjectName { kind: Kind::Secret, name: name.into() };
    let verdicts = [app(), secret("db"), secret("app")].map(|name| old.shows_the_same(&new, &name, ""));
    assert_eq!(verdicts, [Some(true), Some(false), None]);
}

#[test]
fn a_path_that_is_no_view_counts_as_the_nearest_that_is() {
    let (before, mut after) = (World::new(), World::new());
    after.put(Kind::ConfigMap, "app", &[("a", b"1"), ("b", b"9")]);
    let [old, new] = [&before, &after].map(|world| key_digests(world, &[("from", "mixed")], &["a", "dir"]));
    assert_eq!(["a", "dir/key", "b"].map(|path| old.shows_the_same(&new, &app(), path)), [true, true, false].map(Some));
    assert_eq!(old.without_sub_paths().shows_the_same(&new, &app(), "a"), Some(false));
}
