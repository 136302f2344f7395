//! A pod whose last Event is a warning gets `VolumeRecovered` when the cause has gone, even if the driver has restarted
//! since.

use sanity_tests::*;

fn recoveries(pod: &Pod) -> usize {
    pod.driver_events().iter().filter(|event| event["reason"] == "VolumeRecovered").count()
}

#[test]
fn a_volume_that_was_blocked_before_a_driver_restart_reports_its_recovery() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("recovered", &["db", "other"]));
    let [early, late, waiting, healthy] = ["early", "late", "waiting", "healthy"].map(|name| rig.pod(&ns, name));
    let volume = |pod: &RigPod, name| pod.volume("v", &[("secrets", name)]);
    let [early_volume, late_volume] = [volume(&early, "db"), volume(&late, "other")];
    let [waiting_volume, healthy_volume] = [volume(&waiting, "db"), healthy.volume("v", &[("configMaps", "db")])];
    [&early_volume, &late_volume, &healthy_volume].into_iter().for_each(|volume| rig.publish(volume));
    ["db", "other"].into_iter().for_each(|name| ns.delete(SECRET, name));
    std::thread::scope(|scope| {
        scope.spawn(|| rig.try_publish(&waiting_volume).unwrap_err());
        early.wait_for_event("RefreshBlocked", &["db"]);
        late.wait_for_event("RefreshBlocked", &["other"]);
        waiting.wait_for_event("VolumeWaiting", &["db"]);
        rig.restart();
    });

    // The first Secret is back before the new driver looks for it. The second is still missing at that time.
    ns.put(SECRET, "db", &[("key", "v2")]);
    [&healthy_volume, &early_volume, &late_volume, &waiting_volume].into_iter().for_each(|volume| rig.publish(volume));
    rig.wait_until_blocked(1, "missing");
    ns.put(SECRET, "other", &[("key", "v2")]);
    let counts = || [&early, &late, &waiting, &healthy].map(|pod| recoveries(pod));
    eventually_eq("each pod that was warned has one VolumeRecovered", [1, 1, 1, 0], counts);
    assert_eq!(early_volume.text("secrets/db/key"), "v2");
    assert_eq!(late_volume.text("secrets/other/key"), "v2");
}
