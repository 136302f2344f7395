//! Kubelet never publishes the volumes of a terminating pod again, so a restarted driver must not wait for that.

use sanity_tests::*;

/// kubernetes#116481
#[test]
fn a_pod_that_terminates_across_a_driver_restart_awaits_no_republish() {
    let _alone = alone();
    let ns = Namespace::with_objects("terminating", &["db"]);
    let spec = PodSpec::new("pod").cells("db", &[]).script("trap 'touch /tmp/asked' TERM; while :; do sleep 1; done");
    let pod = ns.run(&spec.with_spec(json!({"terminationGracePeriodSeconds": 600})));
    let container = pod.main();
    // Otherwise a failure would leave the pod to the tests that follow.
    let doomed = container.clone();
    let ending = node::Outage::until_dropped(move || doomed.kill());
    pod.delete();
    eventually("kubelet has asked the container to stop", || container.exists("/tmp/asked"));

    driver::crash();
    eventually_eq("the volumes count as mounted", ["mounted"; 6], || {
        driver::inspect(&pod).iter().map(|volume| api::text(&volume["state"])).collect::<Vec<_>>()
    });
    eventually_eq("no volume awaits a republish", 0, || driver::metrics().count("volumes_awaiting_republish", &[]));
    driver::metrics().assert_no_critical_alert();
    assert_eq!(container.cells().values("db"), ["v1"; 6]);

    drop(ending);
    pod.wait_until_gone();
    assert_eq!(pod.mounts(), []);
}
