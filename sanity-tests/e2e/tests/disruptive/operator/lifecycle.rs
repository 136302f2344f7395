//! Upgrades and removes the driver as `docs/guides/install.md` describes.

use std::os::unix::fs::MetadataExt;

use sanity_tests::node::Outage;
use sanity_tests::*;

const KEY: &str = "secrets/db/key";
const MODES: [&str; 3] = ["onRestart", "live", "never"];

/// Runs a pod with one volume for each refresh mode. Each volume is named after its mode.
fn pod_in_every_mode(ns: &Namespace) -> Pod {
    ns.put(SECRET, "db", &[("key", "v1")]);
    ns.allow(ACCOUNT, SECRET, &["db"]);
    ns.run(&MODES.iter().fold(PodSpec::new("web"), |spec, mode| {
        spec.volume(&mode.to_lowercase(), &[("secrets", "db"), ("owners", "direct"), ("refresh", mode)])
    }))
}

#[test]
fn an_upgrade_changes_no_mounted_file_and_rotations_resume() {
    let _alone = alone();
    let ns = Namespace::new("upgrade");
    let pod = pod_in_every_mode(&ns);
    let container = pod.main();
    let state = || {
        let views = MODES.map(str::to_lowercase).map(|name| [pod.target(&name), container.dir(&name)]);
        let describe = |files: &Files| {
            let key = files.metadata(KEY);
            (files.tree(), files.text("..meta/snapshot.json"), key.dev(), key.ino())
        };
        (views.as_flattened().iter().map(describe).collect::<Vec<_>>(), pod.mounts())
    };
    let (before, old_driver) = (state(), driver::pod());

    let _values = super::install(&["log.format=json"]);
    assert_ne!(driver::pod().uid, old_driver.uid);
    assert_eq!(state(), before);
    eventually("the new driver has taken the volumes back", || {
        pod.republish();
        let metrics = driver::metrics();
        MODES.iter().all(|mode| metrics.count("volumes", &[("refresh", mode)]) > 0)
            && metrics.count("volumes_awaiting_republish", &[]) == 0
    });
    assert_eq!(state(), before);

    ns.put(SECRET, "db", &[("key", "v2")]);
    container.dir("live").wait_for(KEY, "v2");
    pod.target("onrestart").wait_for(KEY, "v2");
    assert_eq!(container.dir("onrestart").text(KEY), "v1");
    let restarted = pod.restart();
    assert_eq!(["onrestart", "never"].map(|name| restarted.dir(name).text(KEY)), ["v2", "v1"]);
    assert_eq!(driver::metrics().count("snapshots_total", &[]), 2, "only the rotation makes snapshots");
}

/// The pods that need the driver.
fn users() -> String {
    Ran::of(std::process::Command::new(Rig::binary()).arg("unused")).out
}

/// Uses the installed driver, and then removes it with `uninstall`.
fn assert_removal_leaves_nothing(uninstall: &[&str]) {
    let ns = Namespace::new("uninstall");
    let pod = pod_in_every_mode(&ns);
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.target("onrestart").wait_for(KEY, "v2");
    assert!(users().contains(&format!("{}/web", ns.name)));
    pod.delete();
    eventually_eq("no pod uses the driver", "", users);

    let driver = driver::pod();
    node::run(uninstall);
    driver.wait_until_gone();
    pod.wait_until_gone();
    let left: Vec<_> = mounts(std::process::id(), "/").into_iter().filter(Mount::is_the_drivers).collect();
    assert_eq!(left, []);
    assert_eq!(node::run(&["find", node::KUBELET_DIR, "/run", "-xdev", "-name", "*downward.csi*"]), "");
    assert_eq!(api::find("/apis/storage.k8s.io/v1/csidrivers/downward.csi"), None);
    eventually("kubelet has forgotten the driver", || {
        !api::get("/apis/storage.k8s.io/v1/csinodes/node-1")["spec"].to_string().contains("downward.csi")
    });
}

#[test]
fn uninstalling_the_chart_or_the_plain_manifests_leaves_nothing() {
    let _alone = alone();
    let _restore = Outage::until_dropped(|| drop(node::cluster(&["install"])));
    assert_removal_leaves_nothing(&["helm", "uninstall", "downward-csi", "-n", driver::NAMESPACE, "--wait"]);

    let manifests = node::repository().join("deploy/install.yaml").display().to_string();
    node::run(&["kubectl", "apply", "-f", &manifests]);
    driver::wait_until_ready();
    assert_removal_leaves_nothing(&["kubectl", "delete", "-f", &manifests]);
}

#[test]
fn kustomize_installs_the_manifests_with_node_identity_and_another_image_needs_kubernetes_1_36() {
    let _alone = alone();
    let _restore = Outage::until_dropped(|| drop(node::cluster(&["install"])));
    eventually_eq("no pod uses the driver", "", users);
    node::run(&["helm", "uninstall", "downward-csi", "-n", driver::NAMESPACE, "--wait"]);
    let image = driver::IMAGE.replace("localhost", "example.com");
    node::run(&["ctr", "-n", "k8s.io", "images", "tag", "--force", driver::IMAGE, &image]);
    let (deploy, directory) = (Files::new(node::repository().join("deploy")), tempfile::tempdir().unwrap());
    let edited = deploy.text("kustomization.yaml").replace("- install.yaml", "- install-node-identity.yaml");
    std::fs::write(
        directory.path().join("kustomization.yaml"),
        edited.replace("newName: localhost", "newName: example.com"),
    )
    .unwrap();
    std::fs::copy(deploy.path("install-node-identity.yaml"), directory.path().join("install-node-identity.yaml"))
        .unwrap();
    let kubectl =
        |verb: &str| Ran::of(std::process::Command::new("kubectl").args([verb, "-k"]).arg(directory.path())).exits(0);

    let applied = kubectl("apply");
    let _remove = Outage::until_dropped({
        let manifests = deploy.path("install-node-identity.yaml").display().to_string();
        move || drop(node::run(&["kubectl", "delete", "-f", &manifests]))
    });
    // The only expected warning is about the namespace, which Helm had created.
    assert!(applied.err.lines().all(|line| line.contains("namespaces/downward-csi is missing")), "{applied:?}");
    driver::wait_until_ready();
    assert_eq!(driver::pod().object()["spec"]["containers"][0]["image"], image);

    let ns = Namespace::new("kustomized");
    ns.put(SECRET, "db", &[("key", "v1")]);
    let mut spec = PodSpec::new("web").any_volume("db", json!({"secret": {"secretName": "db"}}));
    spec.0["metadata"]["labels"]["downward.csi/adopt"] = "live".into();
    eventually("the policy applies", || {
        api::create(&ns.path("v1", "pods?dryRun=All"), &spec.0).to_string().contains("downward-0")
    });
    let pod = ns.run(&spec);
    assert_eq!(pod.target("db").text("key"), "v1");
    pod.delete();
    pod.wait_until_gone();
}
