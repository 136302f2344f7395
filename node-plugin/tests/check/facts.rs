//! Facts, `--allow-facts`, and references that would not be expanded.

use super::*;

#[test]
fn a_restricted_fact_passes_only_with_allow_facts() {
    let files = "files: \"[{path: a, content: '${node:ip} ${otel} ${node:providerID} ${namespaceLabel:a.io/b}'}]\"";
    let pod = pod_with(&[("secrets: db, tls?", files)]);
    let outcome = check(&["--allow-facts", "node:providerID"], &pod);
    let line = "add \"namespaceLabel:a.io/b\" to the chart's facts.allow (--allow-facts)";
    assert!(outcome.code == 1 && outcome.err.contains(line) && outcome.err.lines().count() == 1, "{outcome:?}");
    assert!(clean(&["--allow-facts", "node:providerID, namespaceLabel:a.io/*"], &pod).contains("  a\n"));

    let outcome = check(&["--allow-facts", "providerID"], "");
    assert!(outcome.code == 2 && outcome.err.contains("such as node:providerID"), "{outcome:?}");
}

#[test]
fn a_template_that_asks_for_the_pods_address_draws_a_warning() {
    let files = "files: \"[{path: a, template: '${configMap:app/a}', uses: pod}]\"";
    let config_map = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {a: 'bind ${pod:ip}'}}\n";
    let outcome = check(&[], pod_with(&[("secrets: db, tls?", files)]) + config_map);
    let is_explained = ["warning: ", "stays as text", "status.podIP"].iter().all(|words| outcome.err.contains(words));
    assert!(outcome.code == 0 && is_explained, "{outcome:?}");
}

#[test]
fn appending_to_an_annotations_variable_draws_a_warning_whose_fix_passes() {
    let pod = |annotated: &str| {
        let metadata = format!("name: web\n  annotations: {{env.downward.csi/{annotated}: '${{otel}}'}}");
        let container = format!("- name: main\n      env: [{{name: ATTRIBUTES, value: '$({annotated}),team=a'}}]");
        pod_with(&[("name: web", &metadata), ("- name: main", &container)])
    };
    let outcome = check(&[], pod("ATTRIBUTES"));
    let fix = "rename the annotation to env.downward.csi/BASE_ATTRIBUTES, and write $(BASE_ATTRIBUTES) here";
    assert!(outcome.code == 0 && outcome.err.contains(fix), "{outcome:?}");
    variables::noted(&[], &pod("BASE_ATTRIBUTES"));
}
