//! Tests which of a pod's volumes `from`, `volume` and `${volume:...}` accept.

use serde_json::{Value, json};

use super::{assert_cause, parse};
use crate::spec::built_in::PodVolumes;
use crate::spec::volume::Spec;
use crate::syntax::Refusal;

fn ours(name: &str, attributes: Value) -> Value {
    json!({"name": name, "csi": {"driver": crate::DRIVER_NAME, "volumeAttributes": attributes}})
}

/// Parses a volume with these attributes, in a pod whose volume `src` is defined by `source`.
fn in_pod(attributes: &[(&str, &str)], mut source: Value) -> Result<Spec, Refusal> {
    source["name"] = "src".into();
    let others = [
        ours("alias", json!({" FROM": "src "})),
        ours("far", json!({"from": "alias"})),
        ours("loop", json!({"from": "loop"})),
        ours("plain", json!({"secrets": "db"})),
    ];
    parse(attributes)?.with_volumes(&PodVolumes::new(&[&[source][..], &others].concat(), &["main"]))
}

fn db() -> Value {
    json!({"secret": {"secretName": "db"}})
}

fn downward(field: &str, selector: Value) -> Value {
    json!({"downwardAPI": {"items": [{"path": "f", field: selector}]}})
}

#[test]
fn meta_has_a_default_that_follows_from_and_every_volume_may_share() {
    let rows: [(&[_], _); 6] = [
        (&[], (true, true)),
        (&[("refresh", "live")], (true, true)),
        (&[("from", "src"), ("refresh", "live")], (false, true)),
        (&[("files", "[{path: a, volume: src}]"), ("refresh", "live")], (true, true)),
        (&[("From", "src"), ("META", "True"), ("shared", "no")], (true, false)),
        (&[("meta", "false"), ("shared", "true"), ("refresh", "live")], (false, true)),
    ];
    for (attributes, expected) in rows {
        let spec = parse(attributes).unwrap();
        assert_eq!((spec.has_meta(), spec.is_shared()), expected, "{attributes:?}");
    }
    assert_eq!(parse(&[("from", "src")]).unwrap().entries().len(), 1, "no default owners or topology");
}

#[test]
fn bad_attributes_are_refused_before_the_pod_is_known() {
    for (name, value, words) in [
        ("from", "", "is not the name of a volume"),
        ("from", "a, b", "is not the name of a volume"),
        ("meta", "0", "is not one of true, false"),
        ("files", "[{path: a, volume: A}]", "is not the name of a volume"),
        ("files", "[{path: a, volume: a, secret: b}]", "exactly one of"),
        ("files", "[{path: a, volume: v}, {path: a, volume: v}]", "comes from both"),
        ("files", "[{path: a, content: '${volume:src}'}]", "write NAME/PATH"),
        ("files", "[{path: a, content: '${volume:src/.}'}]", "names no file"),
        ("files", "[{path: a, content: '${volume:src/../x}'}]", "stay inside"),
    ] {
        assert_cause(value, parse(&[(name, value)]), words);
    }
}

#[test]
fn a_source_that_would_not_give_kubelets_files_is_refused_by_name() {
    let projected = |source| json!({"projected": {"sources": [{"secret": {"name": "db"}}, source]}});
    let item = |item| json!({"configMap": {"name": "app", "items": [item]}});
    let resource = |container, resource| json!({"containerName": container, "resource": resource});
    for (source, words) in [
        (json!({"emptyDir": {}}), "\"emptyDir\""),
        (json!({}), "not exactly one of"),
        (projected(json!({"serviceAccountToken": {"path": "t"}})), "\"serviceAccountToken\""),
        (projected(json!({"clusterTrustBundle": {}})), "\"clusterTrustBundle\""),
        (projected(json!({"podCertificate": {}})), "\"podCertificate\""),
        (projected(json!({"secret": {"name": "db", "defaultMode": 1}})), "'defaultMode'"),
        (json!({"secret": {"secretName": "db", "defaultUser": 1}}), "'defaultUser'"),
        (json!({"secret": {"name": "db"}}), "secretName"),
        (json!({"secret": {"secretName": "../db"}}), "not the name of a Secret"),
        (json!({"secret": {"secretName": "db", "defaultMode": 644}}), "at most 0777"),
        (item(json!({"key": "a", "path": "a", "user": 1})), "'user'"),
        (item(json!({"key": "a", "path": "./..data"})), "reserved for the driver"),
        (item(json!({"key": "a", "path": "a/../../b"})), "stay inside"),
        (downward("fieldRef", json!({"fieldPath": "spec.nodeName"})), "\"spec.nodeName\""),
        (downward("resourceFieldRef", resource("other", "limits.cpu")), "no container \"other\""),
        (downward("resourceFieldRef", resource("main", "limits.gpu")), "\"limits.gpu\""),
    ] {
        assert_cause(&source.to_string(), in_pod(&[("from", "src")], source.clone()), words);
        in_pod(&[("secrets", "db")], source).expect("a volume that nothing names does no harm");
    }
    for (name, words) in [("gone", "has no volume \"gone\""), ("loop", "form a cycle"), ("plain", "that has from")] {
        assert_cause(name, in_pod(&[("from", name)], db()), words);
    }
}

#[test]
fn a_volume_that_has_from_stands_for_its_source() {
    let digest = |name| in_pod(&[("from", name)], db()).unwrap().digest();
    assert_eq!([digest("alias"), digest("far")], [digest("src"); 2]);
    assert_ne!(digest("src"), in_pod(&[("from", "src")], json!({"configMap": {"name": "db"}})).unwrap().digest());
}

#[test]
fn an_object_that_is_also_named_directly_counts_as_direct() {
    let source = json!({"projected": {"sources": [{"secret": {"name": "db"}}, {"secret": {"name": "tls"}}]}});
    let spec = in_pod(&[("from", "src"), ("files", "[{path: p, content: '${secret:db/a}'}]")], source).unwrap();
    let names = [spec.objects(), spec.built_in_objects()].map(|set| Vec::from_iter(set.iter().map(|one| &*one.name)));
    assert_eq!(names, [["db"], ["tls"]]);
}

#[test]
fn a_volume_needs_the_pod_and_the_node_only_if_its_source_reads_them() {
    let field = |path| downward("fieldRef", json!({"fieldPath": path}));
    let resource = |name| downward("resourceFieldRef", json!({"containerName": "main", "resource": name}));
    for (source, expected) in [
        (db(), (false, false)),
        (field("metadata.namespace"), (false, false)),
        (field("metadata.name"), (true, false)),
        (field("metadata.labels['a']"), (true, false)),
        (field("metadata.annotations"), (true, false)),
        (resource("requests.cpu"), (true, false)),
        (resource("limits.hugepages-2Mi"), (true, false)),
        (resource("limits.memory"), (true, true)),
    ] {
        let spec = in_pod(&[("files", "[{path: a, content: '${volume:src/f}'}]")], source.clone()).unwrap();
        assert_eq!((spec.needs_pod(), spec.needs_node()), expected, "{source}");
    }
}
