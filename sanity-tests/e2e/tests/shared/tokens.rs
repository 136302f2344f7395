//! The API server stops accepting a pod's token, through no fault of the node.

use sanity_tests::*;

/// Rotates `db` until the pod has an Event with this reason, and returns the last value. One rotation is not enough,
/// because the API server goes on accepting a token for some seconds after its last good use.
fn rotate_until_event(ns: &Namespace, pod: &Pod, reason: &str) -> String {
    let mut version = 1;
    eventually(&format!("{} has a {reason} Event", pod.name), || {
        version += 1;
        ns.put(SECRET, "db", &[("key", format!("v{version}"))]);
        pod.driver_events().iter().any(|event| event["reason"] == reason)
    });
    format!("v{version}")
}

/// kubernetes#106049
#[test]
fn a_recreated_service_account_is_named_and_replacing_one_pod_mends_the_others() {
    let ns = Namespace::with_objects("recreated", &["db"]);
    let spec = |name| PodSpec::new(name).volume("v", &[("secrets", "db"), ("refresh", "live")]);
    let [stays, replaced] = ["stays", "replaced"].map(|name| ns.start(&spec(name)));
    let (container, _) = (stays.main(), replaced.main());

    api::delete(&ns.path("v1", &format!("serviceaccounts/{ACCOUNT}")));
    ns.account(ACCOUNT);
    let newest = rotate_until_event(&ns, &stays, "RefreshBlocked");
    stays.wait_for_event("RefreshBlocked", &["service account \"app\"", "created again", "replace one of its pods"]);
    assert_ne!(container.text("v/secrets/db/key"), newest);
    driver::metrics().assert_no_critical_alert();

    replaced.delete();
    assert_eq!(ns.run(&spec("replacement")).main().text("v/secrets/db/key"), newest);
    container.wait_for("v/secrets/db/key", &newest);
    stays.wait_for_event("VolumeRecovered", &[]);
    ns.put(SECRET, "db", &[("key", "later")]);
    container.wait_for("v/secrets/db/key", "later");
}

/// kubernetes#116481. No token can expire in under ten minutes, so the test uses a token that is bound to another pod,
/// and deletes that pod.
#[test]
fn a_terminating_pod_that_outlives_its_token_stops_refreshing_with_no_alert() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("outlives", &["db"]));
    let [pod, lender] = ["pod", "lender"].map(|name| rig.pod(&ns, name));
    let mut volume = pod.volume("v", &[("secrets", "db")]);
    volume.set_token(&lender.token);
    rig.publish(&volume);
    api::delete(&format!("{}?gracePeriodSeconds=3600", pod.path()));
    ns.put(SECRET, "db", &[("key", "terminating")]);
    volume.wait_for("secrets/db/key", "terminating");

    lender.delete();
    let newest = rotate_until_event(&ns, &pod, "RefreshStopped");
    assert_ne!(volume.text("secrets/db/key"), newest);
    let events = pod.driver_events();
    assert!(events.iter().all(|event| event["type"] == "Normal"), "{events:?}");
    rig.metrics().assert_no_critical_alert();
    assert_eq!(rig.metrics().count("blocked_volumes", &[]), 0);
    assert_eq!(rig.inspect()[0]["state"], "mounted");

    api::delete(&format!("{}?gracePeriodSeconds=0", pod.path()));
    rig.unpublish(&volume);
    rig.wait_until_empty();
}
