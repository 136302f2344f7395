//! Signals to containers are neither lost nor repeated when the driver is killed.

use sanity_tests::*;

#[test]
fn a_signal_that_a_killed_driver_owed_is_sent_by_the_next_and_no_other_is() {
    let _alone = alone();
    let ns = Namespace::with_objects("signal-kill", &["db"]);
    let spec = |name| {
        let spec = PodSpec::new(name).volume("v", &[("secrets", "db"), ("refresh", "live"), ("shared", "true")]);
        spec.listening().annotation("signal.downward.csi/main", "SIGHUP")
    };
    // The startup probe delays the signal, so that the driver is killed after it has updated the files and before it
    // signals.
    let probe = json!({"exec": {"command": ["test", "-e", "/go"]}, "periodSeconds": 1, "failureThreshold": 600});
    let pods = [spec("owed").with_container(json!({"startupProbe": probe})), spec("told")].map(|spec| ns.run(&spec));
    let [owed, told] = pods.each_ref().map(|pod| pod.listener("main"));
    ns.put(SECRET, "db", &[("key", "v2")]);
    eventually_eq("the started container is signalled", ["main HUP v2"], || told.signals());
    let mark = |pod: &Pod| {
        let mut name = [0; 64];
        let directory = pod.target("v").path("..");
        let length = rustix::fs::getxattr(directory, "trusted.downward.csi.signalled", &mut name).unwrap();
        name[..length].to_vec()
    };
    eventually("the driver has noted that", || mark(&pods[0]) != mark(&pods[1]));

    driver::crash();
    std::fs::write(owed.path("go"), "").unwrap();
    eventually_eq("the next driver sends what was owed", ["main HUP v2"], || {
        pods.iter().for_each(Pod::republish);
        owed.signals()
    });
    ns.put(SECRET, "db", &[("key", "v3")]);
    for container in [owed, told] {
        eventually_eq("each change has had one signal", ["main HUP v2", "main HUP v3"], || container.signals());
    }
}
