//! The rows and exit statuses of `holders`, on a cluster without `nodeIdentity`.

use std::process::Command;

use super::*;

fn every_route_is_listed_with_its_state(kind: Kind) {
    let ns = Namespace::with_objects("routes", &["db", "other"]);
    let built_in = match kind {
        SECRET => json!({"secret": {"secretName": "db"}}),
        _ => json!({"configMap": {"name": "db"}}),
    };
    let spec = PodSpec::new("web")
        .volume("direct", &[(kind.attribute, "db, other")])
        .volume("never", &[(kind.attribute, "db"), ("refresh", "never")])
        .any_volume("adopted", built_in.clone())
        .behind_from("adopted", &[("refresh", "live")])
        .volume("entry", &[("files", "- {path: dir, volume: downward-source-2}"), ("refresh", "live")])
        .volume("reference", &[("files", "- {path: url, content: '${volume:downward-source-2/key}'}")])
        .any_volume("built-in", built_in)
        .sub_path("built-in", "key", "/key")
        .any_volume("projected", json!({"projected": {"sources": [{kind.reference: {"name": "db"}}]}}))
        .with_container(json!({
            "env": [{"name": "A", "valueFrom": {format!("{}KeyRef", kind.reference): {"name": "db", "key": "key"}}}],
            "envFrom": [{format!("{}Ref", kind.reference): {"name": "db"}}],
        }));
    wait_until_a_write_is_later(&ns.run(&spec));
    let ask = |name: &str, flags: &str| answered(|| ns.cli(&format!("holders {}/{name} -o json{flags}", kind.name)));
    let expected = |live: &str, on_restart: &str, by_timestamp: &str| {
        [
            format!("builtInSubPath built-in {by_timestamp}"),
            "builtInVolume built-in untracked".to_owned(),
            "builtInVolume projected untracked".to_owned(),
            format!("env {by_timestamp}"),
            format!("envFrom {by_timestamp}"),
            format!("volume adopted {live}"),
            format!("volume direct {on_restart}"),
            format!("volume entry {live}"),
            format!("volume never {on_restart}"),
            format!("volume reference {on_restart}"),
        ]
    };
    let fields = ["through", "volume", "state"];
    assert_eq!(
        ask("db", "").exits(3).says("nodeIdentity").columns(&fields),
        expected("current", "current", "untracked")
    );
    ask("db", " --allow-untracked").exits(0);

    ns.put(kind, "db", &[("key", "v2")]);
    eventually_eq("the live volumes follow", expected("delivered", "old", "old"), || {
        ask("db", "").exits(1).columns(&fields)
    });
    ask("db", " --allow-untracked").exits(1);
    assert_eq!(ask("other", "").exits(0).columns(&fields), ["volume direct current"]);
}

test_each_kind!(every_route_is_listed_with_its_state);

#[test]
fn a_finished_pod_is_left_out_and_neither_an_init_container_nor_a_pull_secret_is() {
    let ns = Namespace::with_objects("finished", &["db"]);
    let exits = json!({"command": ["true"]});
    let job = with_env(PodSpec::new("job")).with_container(exits.clone()).with_spec(json!({"restartPolicy": "Never"}));
    let job = ns.start(&job);
    let init = with_volume(PodSpec::new("init"), "never").with_container(exits).with_container(json!({"name": "init"}));
    let spec = with_volume(PodSpec::new("web"), "never")
        .with_spec(json!({"initContainers": init.0["spec"]["containers"], "imagePullSecrets": [{"name": "db"}]}));
    wait_until_a_write_is_later(&ns.run(&spec));
    eventually_eq("the job has finished", "Succeeded", || job.object()["status"]["phase"].take());
    let rows =
        answered(|| ns.cli("holders secret/db -o json")).exits(3).columns(&["pod", "container", "through", "state"]);
    assert_eq!(rows, ["web init volume current", "web main imagePullSecrets untracked", "web main volume current"]);
}

#[test]
fn a_wait_ends_when_the_last_container_has_restarted() {
    let ns = Namespace::with_objects("wait", &["db"]);
    let pod = ns.run(&with_volume(PodSpec::new("web"), "onRestart"));
    ns.put(SECRET, "db", &[("key", "v2")]);
    answered(|| ns.cli("holders secret/db --wait --timeout 1s")).exits(1).says("volume (onRestart)  old");

    let mut command = Command::new(Rig::binary());
    command.args(["holders", "secret/db", "--wait", "-n", &ns.name]).stderr(std::process::Stdio::piped());
    let mut waiting = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut progress = std::io::BufRead::lines(std::io::BufReader::new(waiting.stderr.take().unwrap()));
    assert!(progress.any(|line| line.unwrap() == "waiting: 1 old"));
    assert_eq!(pod.restart().text("/v/secrets/db/key"), "v2");
    assert_eq!(waiting.wait().unwrap().code(), Some(0));
}

#[test]
fn an_object_that_was_deleted_is_still_held() {
    let ns = Namespace::with_objects("deleted", &["db"]);
    ns.run(&with_volume(PodSpec::new("web"), "live"));
    ns.delete(SECRET, "db");
    ns.cli("holders secret/db").exits(1).says("secret/db does not exist");
    ns.cli("holders secret/bd").exits(2).says("there is no secret/bd");
    ns.cli("holders cm/db").exits(0).says("No container");
}

#[test]
fn kubectl_runs_the_binary_as_its_plugin() {
    let ns = Namespace::with_objects("plugin", &["db"]);
    ns.run(&with_volume(PodSpec::new("web"), "live"));
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(Rig::binary(), directory.path().join("kubectl-downward")).unwrap();
    let path = format!("{}:{}", directory.path().display(), std::env::var("PATH").unwrap());
    let kubectl = |line: &str| answered(|| Ran::of(Command::new("kubectl").args(line.split(' ')).env("PATH", &path)));
    let table = "WORKLOAD  POD  CONTAINER  THROUGH        STATE\npod/web   web  main       volume (live)  current\n";
    assert_eq!(kubectl(&format!("downward holders secret db -n {}", ns.name)).exits(0).out, table);
    assert_eq!(kubectl(&format!("downward -n {} restart secrets/db", ns.name)).exits(0).out, table);
    kubectl("downward restart").exits(2).says("Usage: kubectl downward restart");
}
