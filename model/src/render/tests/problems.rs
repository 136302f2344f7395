use std::sync::Arc;

use jiff::Timestamp;

use super::world::{MARKER, World};
use crate::limits::Limit;
use crate::render::render;
use crate::render::sources::{Details, Problem, Sources};
use crate::source::{ChainBreak, Digest, Kind, ObjectName};
use crate::spec::Spec;

#[test]
fn one_problem_names_everything_that_is_missing() {
    let mut world = World::new();
    world.pod.owner_references[0].controller = Some(false);
    let files = "[{path: f, content: '${configMap:app/c}${secret:gone/k}${controller:name}'}]";
    let result = world.render(&[("secrets", "gone"), ("topology", "region"), ("files", files)]);
    let Err(Problem::Missing(message)) = result else { panic!("{result:?}") };
    let expected = "Secret \"gone\" does not exist; the key \"c\" of ConfigMap \"app\" does not exist; the label \
                    \"topology.kubernetes.io/region\" does not exist on the node; the pod's controller does not exist: \
                    create them";
    assert!(message.starts_with(expected), "{message}");
}

#[test]
fn a_default_covers_a_missing_owner_but_not_a_forbidden_one() {
    let mut world = World::new();
    world.chain.broken = Some(ChainBreak { reason: "it is gone".into(), forbidden: false, rule: None });
    assert_eq!(world.expand("${top:name:-none}").unwrap(), b"none");
    assert!(matches!(world.expand("${top:name}"), Err(Problem::Missing(text)) if text.contains("it is gone")));

    world.chain.broken = Some(ChainBreak { reason: "no rule".into(), forbidden: true, rule: None });
    assert!(matches!(world.expand("${top:name:-none}"), Err(Problem::Forbidden(text)) if text.contains("extraRules")));
    let optional = "[{path: f, content: '${secret:gone/k}${top:name}', optional: true}]";
    assert!(matches!(world.render(&[("files", optional)]), Err(Problem::Forbidden(_))));
    assert_eq!(world.expand("${controller:name}").unwrap(), b"web-1");
}

#[test]
fn no_default_stands_in_for_a_node_or_chain_that_was_not_read() {
    let world = World::new();
    for content in ["${label:zone:-x}", "${top:name:-x}"] {
        let files = format!("[{{path: f, content: '{content}'}}]");
        let spec = Spec::parse([("files", files.as_str())], &world.policy).unwrap();
        let sources = Sources { node: None, chain: None, ..world.sources() };
        let details = Details { pod: &world.details, allocatable: &world.allocatable };
        let rendered = render(&spec, &sources, details, &world.policy.limits, Timestamp::MIN);
        assert!(matches!(rendered, Err(Problem::Missing(_))));
    }
}

#[test]
fn objects_must_carry_the_same_annotation() {
    let render = |secret: Option<&str>, config_map: Option<&str>| {
        let mut world = World::new();
        for (kind, name, value) in [(Kind::Secret, "db", secret), (Kind::ConfigMap, "app", config_map)] {
            let object = Arc::make_mut(world.objects.get_mut(&ObjectName { kind, name: name.into() }).unwrap());
            object.annotations.extend(value.map(|value| ("set".to_owned(), Digest::of(value.as_bytes()))));
        }
        let files = "[{path: f, content: '${configMap:app/a}'}]";
        world.render(&[("matchAnnotation", "set"), ("secrets", "db, gone?"), ("files", files)]).map(drop)
    };
    let unmatched = |secret, config_map, words| {
        let result = render(secret, config_map);
        assert!(matches!(&result, Err(Problem::Unmatched(text)) if text.contains(words)), "{result:?}");
    };
    assert_eq!(render(Some("1"), Some("1")), Ok(()));
    unmatched(Some("1"), Some("2"), "differs between Secret \"db\", ConfigMap \"app\"");
    unmatched(Some("1"), None, "absent or empty on ConfigMap \"app\":");
    unmatched(None, None, "absent or empty on Secret \"db\", ConfigMap \"app\"");
    assert_eq!(render(Some("1"), Some("2")), render(Some("4"), Some("3")));
}

#[test]
fn keys_that_collide_name_both_sources() {
    let rows = [
        (
            "[{path: ., configMap: app}, {path: ., secret: twin}]",
            "\"a\" comes from both files entry 1 (ConfigMap \"app\") and files entry 2 (Secret \"twin\")",
        ),
        (
            "[{path: ., secret: twin}, {path: ., volume: mixed}]",
            "files entry 2 (the volume \"mixed\", Secret \"raw\", ConfigMap \"app\")",
        ),
        (
            "[{path: ., configMap: app}, {path: a/b, content: x}]",
            "a file for files entry 1 (ConfigMap \"app\") but a directory for files entry 2",
        ),
        (
            "[{path: ., configMap: app}, {path: b, directory: true}]",
            "a file for files entry 1 (ConfigMap \"app\") but a directory for files entry 2",
        ),
        ("[{path: secrets/db/password, content: x}]", "both files entry 1 and the secrets attribute"),
        ("[{path: topology/labels/example.com/rack, content: x}]", "both files entry 1 and the topology attribute"),
    ];
    let mut world = World::new();
    world.put(Kind::Secret, "twin", &[("a", b"")]);
    for (files, words) in rows {
        let result = world.render(&[("secrets", "db"), ("topology", "all"), ("files", files)]);
        assert!(matches!(&result, Err(Problem::Invalid(text)) if text.contains(words)), "{files}: {result:?}");
    }
}

#[test]
fn keys_from_the_api_are_not_trusted_as_paths() {
    let mut world = World::new();
    for key in ["..data", "..", ".", "", "a/b", "../a", "/a", "a\0", &"k".repeat(254)] {
        world.put(Kind::Secret, "evil", &[(key, b"")]);
        for attribute in [("secrets", "evil"), ("files", "[{path: ., secret: evil}]")] {
            assert!(matches!(world.render(&[attribute]), Err(Problem::Invalid(_))), "{key:?}");
        }
    }
    let deepest = format!("[{{path: {}, secret: db}}]", ["a"; 32].join("/"));
    assert!(
        matches!(world.render(&[("files", &deepest)]), Err(Problem::Invalid(text)) if text.contains("levels deep"))
    );
    world.node.labels.insert("../../../escape".into(), String::new());
    assert!(world.assert_sound(&[("topology", "all")]));
}

#[test]
fn a_value_that_an_encoding_cannot_carry_is_refused_unseen() {
    for (encoding, words) in [("json", "is not UTF-8"), ("shell", "has a NUL")] {
        let result = World::new().expand(&format!("${{secret:raw/bytes|{encoding}}}"));
        let Err(Problem::Invalid(message)) = result else { panic!("{result:?}") };
        assert!(message.contains(&format!("the key \"bytes\" of Secret \"raw\" {words}")), "{message}");
        assert!(!message.contains(MARKER));
    }
}

fn limit<T>(result: Result<T, Problem>) -> Option<Limit> {
    result.err().map(|problem| if let Problem::Limit(over) = problem { over.limit } else { panic!("{problem}") })
}

#[test]
fn a_template_that_repeats_a_large_value_is_refused_before_it_is_built() {
    let mut world = World::new();
    world.put(Kind::Secret, "b", &[("k", &vec![b'x'; 1 << 20])]);
    assert_eq!(world.expand(&"${secret:b/k}".repeat(16)).unwrap().len(), 16 << 20);
    assert_eq!(limit(world.expand(&("${secret:b/k}".repeat(16) + "x"))), Some(Limit::VolumeBytes));
    // If the file were built before its size was checked, it would take 19 GiB.
    assert_eq!(limit(world.expand(&"${secret:b/k}".repeat(19_500))), Some(Limit::VolumeBytes));
    let copies: String = (0..17).map(|n| format!("- {{path: d{n}, secret: b}}\n")).collect();
    assert_eq!(limit(world.render(&[("files", &copies)])), Some(Limit::VolumeBytes));
}

#[test]
fn the_limits_count_encoded_bytes_files_and_directories() {
    let mut world = World::new();
    world.policy.limits.volume_bytes = 3;
    world.policy.limits.files = 2;
    let rows = [
        ("[{path: a, content: '${configMap:app/a|json}'}]", None),
        ("[{path: a, content: '${configMap:app/a|base64}'}]", Some(Limit::VolumeBytes)),
        ("[{path: ., secret: db}, {path: password, content: abc}]", None),
        ("[{path: x/y, configMap: app}]", None),
        ("[{path: x, configMap: app}, {path: y, content: ''}]", Some(Limit::Files)),
        ("[{path: x/y/z, directory: true}]", Some(Limit::Files)),
    ];
    for (files, expected) in rows {
        assert_eq!(limit(world.render(&[("files", files)])), expected, "{files}");
    }
}
