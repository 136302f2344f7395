//! Tests of `holders` in short-lived states in which a real kubelet cannot be paused, and over ten minutes.
//!
//! The pod `web` has one container, `main`, and its volume's Nth snapshot is on the device `0:N`.

use std::time::Duration;

use downward_csi_model::protocol::Verdict;
use futures::FutureExt;
use serde_json::{Value, json};

use super::rig::{Node, Volume, db, seconds};
use crate::containers::tests::proc::{Fake, bind, id};
use crate::context::FILE_WORK;
use crate::volumes::Freshness;

fn running(pid: i32) -> Value {
    let state = json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}});
    json!({"name": "main", "containerID": format!("containerd://{}", id(pid)), "state": state})
}

fn waiting() -> Value {
    json!({"name": "main", "containerID": format!("containerd://{}", id(10)), "state": {"waiting": {}}})
}

impl Node {
    /// Creates a node with the pod `web`, whose container has the PID 10 and runs on the first snapshot.
    async fn with_web(refresh: &str, sub_path: &str) -> (Self, Volume) {
        let node = Self::new();
        let volume = node.pod("web", &[("secrets", "db"), ("refresh", refresh)]);
        node.world.lock().edit_pod("web", |pod| {
            let csi = json!({"driver": downward_csi_model::DRIVER_NAME, "volumeAttributes": {"secrets": "db", "refresh": refresh}});
            pod["spec"]["volumes"] = json!([{"name": "v", "csi": csi}]);
            let mounts = json!([{"name": "v", "mountPath": "/v/", "subPath": sub_path}]);
            pod["spec"]["containers"] = json!([{"name": "main", "volumeMounts": mounts}]);
        });
        node.publish(&volume).await.unwrap();
        node.start_main(10, 1, sub_path);
        node.set_status(running(10)).await;
        (node, volume)
    }

    fn start_main(&self, pid: i32, snapshot: u32, sub_path: &str) {
        self.proc.start(&self.proc.container(pid, "web", "main").with(&bind(
            snapshot,
            &format!("/1/{sub_path}"),
            "/v",
        )));
    }

    async fn set_status(&self, status: Value) {
        self.world.lock().edit_pod("web", |pod| pod["status"] = json!({"containerStatuses": [status]}));
        seconds(2).await;
    }

    /// Writes the Secret, and shows the volume's next snapshot at its target.
    async fn rotate(&self, value: &str, snapshot: u32) {
        self.world.lock().put(&db(), value, "");
        let target = format!("{}/web/volumes/kubernetes.io~csi/v/mount", self.proc.pods_dir());
        self.proc.set_own(7, &bind(snapshot, "/1", &target));
        seconds(1).await;
    }

    /// The container's state, with its cause if it has one.
    pub(super) async fn verdict(&self) -> String {
        let metadata = self.world.lock().current(&db()).unwrap().object["metadata"].clone();
        let object = json!({"kind": "Secret", "name": "db"});
        let versions = json!([{"namespace": "shop", "object": object, "version": metadata}]);
        let question = json!({"namespace": "shop", "objects": [object], "pods": ["web"], "versions": versions});
        match &self.volumes.holders(&serde_json::from_value(question).unwrap()).await.findings[0].verdict {
            Verdict::Unknown(doubt) => format!("unknown: {doubt}"),
            verdict => format!("{verdict:?}").to_lowercase(),
        }
    }

    async fn assert_unknown(&self, cause: &str) {
        let verdict = self.verdict().await;
        assert!(verdict.starts_with("unknown") && verdict.contains(cause), "{verdict}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_that_lags_never_clears_a_container() {
    let (node, _) = Node::with_web("onRestart", "").await;
    node.proc.end(10);
    node.start_main(11, 1, "");
    node.rotate("v2", 2).await;
    assert_eq!(node.verdict().await, "old", "the status names a dead container");
    node.set_status(waiting()).await;
    assert_eq!(node.verdict().await, "old", "the status says that none runs");

    node.proc.end(11);
    assert_eq!(node.verdict().await, "current", "it is between restarts");
    node.set_status(running(11)).await;
    node.assert_unknown("no process").await;
}

#[tokio::test(start_paused = true)]
async fn a_container_that_is_being_made_on_the_old_snapshot_is_not_current() {
    let (node, _) = Node::with_web("onRestart", "secrets/db/a").await;
    node.proc.end(10);
    node.set_status(waiting()).await;
    node.rotate("v2", 2).await;
    let bound = format!("{}/web/volume-subpaths/v/main/0", node.proc.pods_dir());
    node.proc.set_own(7, &bind(1, "/1/secrets/db/a", &bound));
    node.assert_unknown("start is already in progress").await;
    node.proc.set_own(7, &bind(2, "/1/secrets/db/a", &bound));
    assert_eq!(node.verdict().await, "current");

    let mounts = bind(1, "/1/secrets/db/a", "/run/containerd/task/rootfs/v");
    node.proc.start(&Fake { mounts, ..node.proc.container(11, "web", "main") });
    node.assert_unknown("start is already in progress").await;
}

#[tokio::test(start_paused = true)]
async fn a_container_of_another_runtime_is_unknown_unless_its_volume_never_refreshes() {
    for (refresh, expected) in [("onRestart", "unknown"), ("never", "current")] {
        let (node, _) = Node::with_web(refresh, "").await;
        node.proc.end(10);
        node.world.lock().edit_pod("web", |pod| pod["spec"]["runtimeClassName"] = "kata".into());
        node.set_status(waiting()).await;
        assert!(node.verdict().await.starts_with(expected), "{refresh}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_with_no_key_digests_is_current_only_at_its_own_version() {
    let (node, volume) = Node::with_web("onRestart", "").await;
    node.store.0.lock().records.get_mut(&volume.target).unwrap().snapshots.values_mut().for_each(|it| *it = None);
    assert_eq!(node.verdict().await, "current");
    node.rotate("v2", 2).await;
    node.assert_unknown("no record").await;
}

#[tokio::test(start_paused = true)]
async fn a_restarted_driver_repeats_its_answer_for_a_never_volume_and_needs_a_token_for_a_new_one() {
    let (node, volume) = Node::with_web("never", "").await;
    node.rotate("v2", 1).await;
    assert_eq!(node.verdict().await, "old");
    let node = node.restart().await;
    seconds(2).await;
    assert_eq!(node.verdict().await, "old");
    node.rotate("v1", 1).await;
    node.assert_unknown("no token").await;
    node.publish(&volume).await.unwrap();
    seconds(1).await;
    assert_eq!(node.verdict().await, "current");
}

#[tokio::test(start_paused = true)]
async fn a_pod_gets_one_event_after_ten_minutes_behind_and_none_for_an_ordinary_rotation() {
    let (node, _) = Node::with_web("onRestart", "").await;
    node.rotate("v2", 2).await;
    seconds(540).await;
    assert_eq!(node.volumes.containers_on_old_snapshot(), 1);
    node.proc.end(10);
    node.start_main(11, 2, "");
    seconds(3600).await;
    assert_eq!((node.volumes.containers_on_old_snapshot(), node.events("reason").len()), (0, 0));

    node.rotate("v3", 3).await;
    seconds(590).await;
    assert_eq!(node.events("reason"), [""; 0]);
    seconds(7200).await;
    assert_eq!(node.events("reason"), ["OldSnapshot"]);
}

#[tokio::test(start_paused = true)]
async fn a_never_volume_is_neither_counted_nor_warned_of() {
    let (node, _) = Node::with_web("never", "").await;
    node.rotate("v2", 1).await;
    let node = node.restart().await;
    seconds(3600).await;
    assert_eq!((node.volumes.containers_on_old_snapshot(), node.events("reason").len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_driver_whose_containers_have_caught_up_scans_no_process() {
    let (node, _) = Node::with_web("onRestart", "").await;
    node.proc.end(10);
    node.start_main(11, 2, "");
    node.rotate("v2", 2).await;
    seconds(120).await;
    // A real container cannot return to an old snapshot, so only an unnecessary scan would count this one.
    node.start_main(11, 1, "");
    seconds(3600).await;
    assert_eq!(node.volumes.containers_on_old_snapshot(), 0);
}

#[tokio::test(start_paused = true)]
async fn inspect_answers_while_no_thread_is_free_to_scan() {
    for refresh in ["onRestart", "never"] {
        let (node, _) = Node::with_web(refresh, "").await;
        node.rotate("v2", 2).await;
        let occupy = |_| {
            let (release, blocked) = std::sync::mpsc::channel::<()>();
            assert!(node.volumes.context.threads.run("shop", move || blocked.recv()).now_or_never().is_none());
            release
        };
        let _releases: Vec<_> = (0..FILE_WORK.per_namespace).map(occupy).collect();

        let mut inspect = Box::pin(node.volumes.inspect());
        assert!((&mut inspect).now_or_never().is_none());
        tokio::time::advance(Duration::from_secs(5)).await;
        let report = inspect.now_or_never().expect("an answer");
        assert_eq!(report.volumes[0].containers[0].snapshot, Freshness::Unsure, "{refresh}");
    }
}
