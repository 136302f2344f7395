//! Values and tokens stay out of the installed driver's log at the level `trace`, and off the node's disk.

use std::path::Path;

use sanity_tests::*;

#[test]
fn no_value_or_token_is_in_a_log_an_event_or_a_file() {
    let _alone = alone();
    node::cluster(&["install", "--set", "log.level=trace"]);
    let _restore = node::Outage::until_dropped(|| drop(node::cluster(&["install"])));
    let (ns, mut markers) = (Namespace::with_objects("leaks", &["db"]), Markers::default());
    ns.put_both("db", &markers.new_value());
    let pod = ns.run(&PodSpec::new("pod").cells("db", &[]));
    let refused = ns.start(&PodSpec::new("refused").volume("v", &[("secrets", "db"), ("mode", "420")]));
    let rotated = markers.new_value();
    ns.put_both("db", &rotated);
    pod.targets().wait_for("db", &rotated);
    KINDS.into_iter().for_each(|kind| ns.revoke(ACCOUNT, kind, "db"));
    ns.put_both("db", &markers.new_value());
    pod.wait_for_event("RefreshBlocked", &["forbidden"]);
    refused.wait_for_event("FailedMount", &["420"]);

    let logs = driver::logs();
    assert!(logs.contains("DEBUG") && logs.contains(&ns.name), "the log level had no effect");
    markers.assert_not_in("the driver's log", &logs);
    markers.assert_not_in("the Events", &format!("{:?}", api::list(&ns.path("v1", "events"))));
    markers.assert_not_in("the metrics", &driver::metrics().0);
    markers.assert_not_in("inspect", &format!("{:?}", driver::inspect(&pod)));
    markers.assert_not_in("the mount table", &format!("{:?}", mounts(driver::container().pid, "/")));
    for directory in [Path::new(node::KUBELET_DIR), Path::new("/var/log"), &node::state().join("log")] {
        markers.assert_not_on_disk(directory);
    }
    let write = std::fs::write(driver::container().path("planted"), "").map_err(|error| error.kind());
    assert_eq!(write, Err(std::io::ErrorKind::ReadOnlyFilesystem), "the driver can write to its own root");
}
