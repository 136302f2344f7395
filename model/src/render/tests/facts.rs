//! Tests facts about the node, the namespace, the cluster and the owner.

use std::collections::BTreeSet;

use super::world::{MARKER, World};
use crate::policy::{FactPolicy, LabelPolicy};
use crate::reference::{Allowed, FORMS};
use crate::render::sources::Problem;
use crate::source::{ChainBreak, Fact, Kind};

fn text(world: &World, content: &str) -> String {
    String::from_utf8(world.expand(content).unwrap()).unwrap()
}

/// Returns one reference for each form that must be listed in `facts.allow`.
fn listed_references() -> Vec<String> {
    let listed = FORMS.iter().filter(|form| form.allowed == Allowed::IfListed);
    listed.map(|form| form.to_string().replace("KEY", "corp.io/key").replace("NAME", "pods")).collect()
}

#[test]
fn the_manual_has_each_row_of_the_table_and_no_other() {
    let manual = include_str!("../../../../docs/reference/volumes.md");
    let table = manual.split_once("| source | value | allowed |\n|---|---|---|\n").unwrap().1;
    let mut documented = BTreeSet::new();
    for row in table.lines().take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        documented.extend(cells[1].split(", ").map(|form| (form.trim_matches('`').to_owned(), cells[3])));
    }
    let words = |allowed| if allowed == Allowed::IfListed { "if listed" } else { "by default" };
    assert_eq!(documented, FORMS.iter().map(|form| (form.to_string(), words(form.allowed))).collect());
}

#[test]
fn a_fact_is_a_value_like_any_other() {
    let world = World::new();
    let content =
        "${node:ip} ${ NODE:IP } ${cluster:name|json} ${cluster:uid} ${top:replicas} ${node:ips:-none} ${label:arch}";
    assert_eq!(text(&world, content), "10.0.0.1 10.0.0.1 \"eu, west\" c-uid 3 none arm64");
    for (content, words) in [
        ("${node:ips}", "${node:ips} does not exist on the node"),
        ("${namespaceLabel:team}", "${namespaceLabel:team} does not exist"),
    ] {
        assert!(matches!(world.expand(content), Err(Problem::Missing(it)) if it.contains(words)), "{content}");
    }
}

#[test]
fn a_fact_that_is_not_listed_is_refused_on_every_route_whether_or_not_it_is_present() {
    let references = listed_references();
    assert_eq!(references.len(), 7);
    for reference in references {
        let whole_scheme = reference.split(':').next().unwrap();
        let routes = [
            vec![("files", format!("[{{path: f, content: '${{{reference}}}'}}]"))],
            vec![("files", format!("[{{path: f, content: '${{{reference}:-a|trim}}', optional: true}}]"))],
            vec![("env", format!("A: ${{{reference}}}")), ("envVolume", "tmp".to_owned())],
            vec![("files", format!("[{{path: f, template: '${{configMap:conf/t}}', uses: '{reference}'}}]"))],
            vec![("files", format!("[{{path: f, template: '${{configMap:conf/t}}', uses: {whole_scheme}}}]"))],
        ];
        for attributes in routes.iter().filter(|route| !route[0].1.contains("uses: top}")) {
            let attributes = Vec::from_iter(attributes.iter().map(|(name, value)| (*name, &**value)));
            let [present, absent] = [true, false].map(|is_present| {
                let mut world = World::new();
                world.policy.facts = FactPolicy::default();
                world.node.facts.retain(|_, _| is_present);
                world.facts.values.retain(|_, _| is_present);
                world.put(Kind::ConfigMap, "conf", &[("t", format!("${{{reference}:-a}}").as_bytes())]);
                let spec = world.parse(&attributes).map_err(|refusal| refusal.to_string())?;
                world.render_spec(&spec).map_err(|problem| problem.to_string()).map(drop)
            });
            assert_eq!(present, absent);
            let message = present.expect_err(attributes[0].1);
            assert!(message.contains("facts.allow") && !message.contains(MARKER), "{message}");
        }
    }
}

#[test]
fn the_list_takes_facts_and_patterns_and_allows_no_more() {
    let listed = [" Node:providerid ", "", "namespaceLabel:example.com/*", "node:allocatable/*", "node:ip", "otel"];
    let policy = FactPolicy::new(&listed.map(String::from)).unwrap();
    let label = |key: &str| Fact::NamespaceLabel(key.to_owned());
    for fact in [Fact::NodeProviderId, label("example.com/a"), Fact::NodeAllocatable("nvidia.com/gpu".into())] {
        assert!(policy.allows(&fact) && !FactPolicy::default().allows(&fact), "{fact}");
    }
    let annotation = Fact::NodeAnnotation("example.com/a".into());
    for fact in [label("example.com"), label("example.community/a"), label("a.example.com/a"), annotation] {
        assert!(!policy.allows(&fact), "{fact}");
    }
    assert!(!FactPolicy::default().allows(&Fact::NodeAllocatable("CPU".into())));
    for (item, words) in [
        ("*", "is not one of"),
        ("node:*", "providerID"),
        ("namespaceLabel:team*", "not a label key"),
        ("label:example.com/rack", "topology.extraLabels"),
        ("secret:db/key", "is always allowed"),
    ] {
        let message = FactPolicy::new(&[item.to_owned()]).unwrap_err().to_string();
        assert!(message.contains(item) && message.contains(words), "{message}");
    }
}

#[test]
fn topology_all_leaves_out_the_labels_that_must_be_named() {
    let mut world = World::new();
    let all = world.render(&[("topology", "all")]).unwrap();
    assert!(!format!("{:?} {}", all.paths(), all.text("topology/labels.json")).contains("arch"));
    let named = world.render(&[("topology", "all, arch")]).unwrap();
    assert_eq!(["topology/arch", "topology/labels/kubernetes.io/arch"].map(|path| named.text(path)), ["arm64"; 2]);
    assert_eq!(named.json("topology/labels.json")["kubernetes.io/arch"], "arm64");
    assert!(!world.render(&[("topology", "kubernetes.io/arch")]).unwrap().paths().contains(&"topology/arch"));
    assert!(world.parse(&[("topology", "topology.k8s.aws/zone-id, instance-type, os")]).is_ok());
    assert!(world.parse(&[("topology", "topology.example.org/zone")]).is_err());

    world.policy.labels = LabelPolicy::new(&["arch".to_owned()]).unwrap();
    world.node.labels.insert("arch".into(), "bare".into());
    world.put(Kind::ConfigMap, "conf", &[("t", b"${label:arch}")]);
    let files = "[{path: a, content: '${label:arch}'}, {path: b, template: '${configMap:conf/t}'}]";
    let bare = world.render(&[("files", files), ("topology", "arch")]).unwrap();
    assert_eq!(["a", "b", "topology/labels/arch"].map(|path| bare.text(path)), ["bare"; 3]);
    assert!(!bare.paths().contains(&"topology/arch"));
}

#[test]
fn otel_has_what_is_present_and_waits_for_nothing() {
    let mut world = World::new();
    let expected = "cloud.availability_zone=z1,k8s.cluster.name=eu%2C%20west,k8s.cluster.uid=c-uid,\
        k8s.deployment.name=web,k8s.deployment.uid=web-uid,k8s.namespace.name=shop,k8s.node.name=n1,\
        k8s.node.uid=node-uid,k8s.pod.name=web-1-x,k8s.pod.uid=pod-uid,k8s.replicaset.name=web-1,\
        k8s.replicaset.uid=web-1-uid";
    assert_eq!(text(&world, "${otel}"), expected);

    world.node.labels.clear();
    world.facts.values.remove(&Fact::ClusterName);
    world.chain.items[0].name = "a,k8s.pod.name=b'".into();
    world.chain.items[1].kind = "Rollout".into();
    world.chain.broken = Some(ChainBreak { reason: "it is forbidden".into(), forbidden: true, rule: None });
    let expected = "k8s.cluster.uid=c-uid,k8s.namespace.name=shop,k8s.node.name=n1,k8s.node.uid=node-uid,\
        k8s.pod.name=web-1-x,k8s.pod.uid=pod-uid,k8s.replicaset.name=a%2Ck8s.pod.name%3Db%27,k8s.replicaset.uid=web-1-uid";
    assert_eq!(text(&world, "${otel}"), expected);
}

#[test]
fn a_template_expands_a_fact_or_a_filter_only_under_its_uses_and_says_what_stays() {
    let fill = |text: &str, uses: &str, kind| {
        let mut world = World::new();
        world.put(kind, "conf", &[("t", text.as_bytes())]);
        let files = format!("[{{path: f, template: '${{{kind}:conf/t}}', uses: '{uses}'}}]");
        let rendered = world.render_spec(&world.parse(&[("files", &files)]).unwrap()).unwrap();
        (rendered.snapshot.text("f").to_owned(), String::from_iter(rendered.warnings.into_iter().map(|it| it.message)))
    };
    let spring =
        "${cluster:name} $${cluster:name} ${namespace:default} ${otel} ${node:ip} ${top:replicas} ${secret:db/a|trim}";
    assert_eq!(fill(spring, "owners, pod", Kind::ConfigMap).0, spring);
    for (text, uses, expected, words) in [
        ("${cluster:name} $${cluster:name} ${cluster:uid}", "cluster", "eu, west ${cluster:name} c-uid", ""),
        ("${node:ip} ${top:replicas}", "node, top:replicas", "10.0.0.1 3", ""),
        ("${node:ip} ${node:ips}", "node:ip", "10.0.0.1 ${node:ips}", "add \"node:ips\" to the entry's uses"),
        ("${namespace:default} ${PORT:80} $${otel}", "pod", "${namespace:default} ${PORT:80} $${otel}", ""),
        ("\n${pod:ip}", "pod", "\n${pod:ip}", "line 2 of its template: \"${pod:ip}\" stays as text: a pod gets its"),
    ] {
        let (file, warning) = fill(text, uses, Kind::ConfigMap);
        assert_eq!(file, expected);
        assert!(warning.contains(words) && warning.is_empty() == words.is_empty(), "{text}: {warning}");
    }
    let (_, warning) = fill(&format!("${{pod:{MARKER}}}"), "pod", Kind::Secret);
    assert!(warning.contains("line 1") && !warning.contains(MARKER), "{warning}");
}

#[test]
fn the_pods_address_is_refused_with_the_way_to_get_it() {
    let refusal = World::new().parse(&[("files", "[{path: f, content: '${pod:ip}'}]")]).unwrap_err();
    assert!(refusal.to_string().contains("status.podIP"), "{refusal}");
}
