//! Tests what `docs/guides/gitops.md` says about Helm, by running that page's own snippets.

use std::fs;
use std::path::Path;

use sanity_tests::*;

/// The page's code block that has these words.
fn snippet(words: &str) -> String {
    let page = fs::read_to_string(node::repository().join("docs/guides/gitops.md")).unwrap();
    let block = page.split("```").skip(1).step_by(2).find(|block| block.contains(words)).expect(words);
    block.split_once('\n').unwrap().1.to_owned()
}

/// Writes a chart that has this one template.
fn chart(directory: &Path, template: &str) {
    fs::create_dir_all(directory.join("chart/templates")).unwrap();
    fs::write(directory.join("chart/Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    fs::write(directory.join("chart/templates/web.yaml"), template).unwrap();
}

/// Runs a script in `directory`, with the binary on its path and with Helm's plugins kept there.
fn run(directory: &Path, script: &str) -> Result<String, String> {
    let binaries = Rig::binary().with_file_name("");
    let setup = format!("cd {directory:?}; export HELM_DATA_HOME=$PWD/helm PATH={binaries:?}:$PATH");
    node::try_run(&["bash", "-eo", "pipefail", "-c", &format!("{setup}\n{script}")], "")
}

#[test]
fn convert_works_as_a_post_renderer() {
    let (ns, directory) = (Namespace::new("post-renderer"), tempfile::tempdir().unwrap());
    ns.put(SECRET, "db", &[("key", "v1")]);
    let spec = PodSpec::new("web").with_spec(json!({"hostNetwork": false}));
    chart(
        directory.path(),
        &spec.any_volume("db", json!({"secret": {"secretName": "db"}})).workload("Deployment").to_string(),
    );
    let commands = snippet("postrenderer/v1").replace("CHART", "./chart").replace("shop", &ns.name);
    run(directory.path(), &commands).unwrap();
    let pod = eventually("there is a pod", || ns.pods("app=web").pop());
    pod.main();
    assert_eq!(pod.target("db").text("key"), "v1");
}

#[test]
fn a_mode_in_a_charts_values_needs_its_quotes() {
    let directory = tempfile::tempdir().unwrap();
    let mut pod = PodSpec::new("web").mount(json!({"name": "tls", "mountPath": "/tls"})).0;
    pod["spec"]["volumes"] = "HERE".into();
    chart(directory.path(), &pod.to_string().replace(r#""HERE""#, " {{ toJson .Values.extraVolumes }} "));
    let check = |values: String| {
        fs::write(directory.path().join("values.yaml"), values).unwrap();
        run(directory.path(), "helm template web ./chart -f values.yaml | downward-csi check")
    };
    let values = snippet("extraVolumes");
    assert!(check(values.clone()).unwrap().contains("0600"));
    let refusal = check(values.replace("\"0600\"", "0600")).unwrap_err();
    assert!(refusal.contains("mode") && refusal.contains("384"), "{refusal}");
}
