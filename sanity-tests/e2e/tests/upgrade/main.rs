//! The upgrade from each released commit to this build, under running pods. `make compat` runs it, on a cluster that
//! has no driver yet.
#![cfg(test)]

mod adopted;
mod freeing;
mod rollouts;
mod templates;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use sanity_tests::*;

/// The attributes of three more volumes, one for each refresh mode, which have every kind of source that the six cells
/// lack.
const OTHER_SOURCES: [(&str, &str); 3] = [
    ("owners", "chain"),
    ("topology", "zone, example.com/rack"),
    ("files", "[{path: url, mode: '0400', uid: 1000, content: '${secret:fixed/key}@${label:zone}'}]"),
];

fn spec(name: &str) -> PodSpec {
    MODES.iter().fold(PodSpec::new(name).cells("db", &[]), |spec, mode| {
        spec.volume(&mode.to_lowercase(), &[&OTHER_SOURCES[..], &[("refresh", mode)]].concat())
    })
}

/// Each file of each volume, on the node and in the container, with its text and with the metadata that would change if
/// the file were replaced.
fn files(pod: &Pod) -> BTreeMap<String, String> {
    let container = pod.main();
    let mut found = BTreeMap::new();
    for volume in CELLS.map(Cell::name).into_iter().chain(MODES.map(str::to_lowercase)) {
        for (place, files) in [("node", pod.target(&volume)), ("container", container.dir(&volume))] {
            for path in files.tree().into_keys().chain(["..meta/snapshot.json".to_owned()]) {
                let file = files.metadata(&path);
                let identity = (file.dev(), file.ino(), file.mode(), file.uid(), file.gid(), file.modified().unwrap());
                found.insert(format!("{place}: {volume}/{path}"), format!("{identity:?} {}", files.text(&path)));
            }
        }
    }
    found
}

/// Asserts that the running driver has the binary from this image archive. Both images have the same tag, so only the
/// binary tells them apart.
fn assert_driver_is_from(archive: &str) {
    let compare = r#"layer=$(tar -xOf "$0" manifest.json | jq -r '.[0].Layers[0]')
        tar -xOf "$0" "$layer" | tar -xO ./usr/local/bin/downward-csi | cmp - "/proc/$1/exe""#;
    node::run(&["sh", "-ec", compare, archive, &driver::container().pid.to_string()]);
}

/// The values that the operator gave, without the checksum by which `cluster install` restarts the driver.
fn given_values() -> Value {
    let values = node::run(&["helm", "get", "values", "downward-csi", "-n", driver::NAMESPACE, "-o", "json"]);
    let mut values: Value = serde_json::from_str(&values).unwrap();
    values["podAnnotations"]["image-checksum"].take();
    values
}

/// The directory that has the `chart`, the `image.tar` and the command `downward-csi` of a released commit.
fn released(commit: &str) -> PathBuf {
    let script = node::repository().join("sanity-tests/lab/released");
    node::run(&[&script.to_string_lossy(), commit]).trim_end().into()
}

/// Installs the released chart and image. Every value is given, as by an operator who edited a copy of values.yaml.
fn install_the_release(commit: &str, values: &str) {
    let cluster = node::repository().join("sanity-tests/cluster").display().to_string();
    let [image, chart] = ["image.tar", "chart"].map(|name| released(commit).join(name).display().to_string());
    let install = ["env", &format!("DRIVER_IMAGE={image}"), &format!("DRIVER_CHART={chart}"), &cluster, "install"];
    node::run(&[&install[..], &["--values", &format!("{chart}/values.yaml"), "--set", values]].concat());
    assert_driver_is_from(&image);
}

fn uninstall() {
    let flags = ["--no-hooks", "--wait", "--ignore-not-found"];
    node::run(&[&["helm", "uninstall", "downward-csi", "-n", driver::NAMESPACE], &flags[..]].concat());
}

#[test]
fn an_upgrade_from_the_release_changes_no_file_and_rotations_arrive() {
    let _alone = alone();
    install_the_release("a82bb54", "log.format=json");
    node::label("example.com/rack", Some("a"));
    let ns = Namespace::with_objects("upgrade", &["db", "fixed"]);
    ns.create(&spec("web").workload("Deployment"));
    let pod = eventually("the pod exists", || ns.pods("app=web").pop());
    let container = pod.main();
    // After a rotation, the container holds snapshots that the node no longer has mounted.
    ns.put_both("db", "v2");
    pod.targets().wait_for("db", "v2");
    eventually_eq("every swap is finished", 9, || pod.mounts().len());
    let before = (files(&pod), pod.mounts());
    let (old_driver, old_values) = (driver::pod(), given_values());

    // docs/guides/install.md gives this flag. The annotation replaces the pod even if the two images are the same.
    node::cluster(&["install", "--reset-then-reuse-values", "--set-string", "podAnnotations.image-checksum=new"]);
    assert_ne!(driver::pod().uid, old_driver.uid);
    assert_driver_is_from(&std::env::var("DRIVER_IMAGE").expect("`cluster run` sets DRIVER_IMAGE"));
    assert_eq!(given_values(), old_values);
    assert_eq!((files(&pod), pod.mounts()), before);

    eventually("the new driver has taken every volume back", || {
        pod.republish();
        let metrics = driver::metrics();
        metrics.count("volumes", &[]) == 9 && metrics.count("volumes_awaiting_republish", &[]) == 0
    });
    assert_eq!((files(&pod), pod.mounts()), before);

    // The released driver wrote no key digests. The new driver has added them to the snapshots that were still mounted
    // when it took over.
    let of_fixed = ["main live current", "main never current", "main onrestart current"];
    assert_eq!(driver::holders(&pod, "fixed"), of_fixed);
    let states = |state: &str| driver::holders(&pod, "db").iter().filter(|row| row.ends_with(state)).count();
    assert_eq!(["delivered", "unknown"].map(states), [1, 2], "only the live Secret is known");

    ns.put_both("db", "v3");
    pod.targets().wait_for("db", "v3");
    node::label("example.com/rack", Some("b"));
    for volume in ["onrestart", "live"] {
        pod.target(volume).wait_for("topology/labels/example.com/rack", "b");
    }
    assert_eq!(driver::holders(&pod, "fixed"), of_fixed);
    assert_eq!(pod.main().id, container.id);
    assert_eq!(container.cells().values("db"), by_mode("v1", "v3", "v1"));
    assert_eq!(pod.restart().cells().values("db"), by_mode("v3", "v3", "v1"));
    // A needless snapshot at the takeover could have come after the comparisons above, but not after these changes.
    assert_eq!(driver::metrics().count("snapshots_total", &[]), 6, "only the two changes make snapshots");
    assert_eq!(ns.run(&spec("new")).main().cells().values("db"), ["v3"; 6]);

    pod.delete();
    pod.wait_until_gone();
    assert_eq!(pod.mounts(), []);
}
