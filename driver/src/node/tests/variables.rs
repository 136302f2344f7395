//! Which variables a container holds, when its start and a change of them come close together.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::rig::{Node, db, seconds};
use crate::containers::tests::proc::{Fake, UPTIME, id};
use crate::store::{Place, VariablesVersion};

/// Returns the state of a container that started `started` seconds ago, and whose previous run ended `finished` seconds
/// ago. The Secret changed 1,000 seconds ago, and kubelet last read the old value 10 seconds before that. `step` is how
/// far the clock has been set forward since.
async fn verdict(started: Option<i64>, finished: Option<i64>, has_old_key_digests: bool, step: u64) -> String {
    let ago = |seconds| Timestamp::now() - SignedDuration::from_secs(seconds);
    let node = Node::new();
    let attributes = [("env", "KEY: ${secret:db/a}"), ("envVolume", "e")];
    let volume = node.pod("web", &attributes);
    node.world.lock().edit_pod("web", |pod| {
        let csi = json!({"driver": downward_csi_model::DRIVER_NAME, "volumeAttributes": serde_json::Value::from_iter(attributes)});
        pod["spec"]["volumes"] = json!([{"name": "v", "csi": csi}, {"name": "e", "emptyDir": {"medium": "Memory"}}]);
        let env = json!([{"valueFrom": {"fileKeyRef": {"volumeName": "e", "key": "KEY"}}}]);
        pod["spec"]["containers"] =
            json!([{"name": "main", "env": env, "volumeMounts": [{"name": "e", "readOnly": true}]}]);
        let state = started.map_or(json!({"waiting": {}}), |started| json!({"running": {"startedAt": ago(started)}}));
        let last_state = finished.map_or(json!({}), |finished| json!({"terminated": {"finishedAt": ago(finished)}}));
        let status =
            json!({"name": "main", "containerID": format!("c://{}", id(10)), "state": state, "lastState": last_state});
        pod["status"] = json!({"containerStatuses": [status]});
    });
    node.publish(&volume).await.unwrap();
    node.world.lock().put(&db(), "v2", "");
    seconds(2).await;
    {
        let store = &mut *node.store.0.lock();
        let key_digests =
            |pool| store.records[&volume.target].snapshots[&Place::Pool(rustix::fs::makedev(0, pool))].clone();
        store.variables_versions = vec![
            VariablesVersion {
                key_digests: key_digests(1).filter(|_| has_old_key_digests),
                written: ago(2000),
                last_read: Some(ago(1010)),
                unchanged: Vec::new(),
            },
            VariablesVersion {
                key_digests: key_digests(2),
                written: ago(1000),
                last_read: None,
                unchanged: Vec::new(),
            },
        ];
    }
    if let Some(started) = started {
        node.proc.start(&Fake {
            started: UPTIME + step - started.cast_unsigned(),
            ..node.proc.container(10, "web", "main")
        });
    }
    node.verdict().await
}

#[tokio::test(start_paused = true)]
async fn a_container_is_current_only_if_it_cannot_have_read_the_old_value() {
    for (started, finished, expected) in [
        (Some(1005), None, "old"),
        (Some(995), None, "unknown"),
        (Some(995), Some(1015), "unknown"),
        (Some(995), Some(1005), "current"),
        (Some(720), None, "unknown"),
        (Some(700), None, "current"),
        (Some(3000), None, "unknown"),
        (None, Some(1005), "current"),
    ] {
        let verdict = verdict(started, finished, true, 0).await;
        assert!(verdict.starts_with(expected), "started {started:?}, finished {finished:?}: {verdict}");
    }
    assert!(verdict(Some(1005), None, false, 0).await.contains("no record"));
    assert!(verdict(Some(1005), None, true, 900).await.starts_with("unknown"));
}
