//! A revert does not wait for a crashed pod's long restart back-off. The soak runs this on a cluster with kubelet's
//! default back-off.

use std::time::Duration;

use sanity_tests::*;

use super::app::{databases, halt_one};

#[test]
fn soak_a_revert_replaces_a_crashed_pod_without_waiting_for_its_back_off() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("back-off");
    let apps = databases(&ns, ["db"]);
    let db = halt_one(&ns, &PodHistory::start(&ns), &apps);
    let crashed = Pod::from_object(&db.pods()[0]);
    // The default back-off doubles from 10 s, and reaches its limit of five minutes at the sixth restart.
    let enough = count(2, 6) as u64;
    within(Duration::from_secs(600), "the pod has kept crashing", || restarts(&crashed.object()) >= enough);
    if is_soak() {
        eventually("kubelet waits five minutes for the next restart", || {
            crashed.republish();
            crashed.object()["status"]["containerStatuses"].to_string().contains("back-off 5m0s")
        });
    }

    ns.write("v1");
    within(Duration::from_secs(90), "the workload is back", || db.serves("v1"));
}
