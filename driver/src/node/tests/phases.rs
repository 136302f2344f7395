//! Tests of a worker's phases and retries.

use downward_csi_model::limits::{Exceeded, Limit};
use downward_csi_model::protocol::Reason;
use tokio::time::Instant;

use super::rig::{Node, WAIT, db, seconds};
use crate::fake_api::Key;
use crate::store;
use crate::volumes::{Error, State};

const DB: &[(&str, &str)] = &[("secrets", "db")];
const VALUE: &str = "secrets/db/a";

fn mount_fault() -> store::Error {
    store::Error::Io { action: "mount", cause: std::io::ErrorKind::Other.into() }
}

fn memory_fault() -> store::Error {
    Exceeded { limit: Limit::NamespaceBytes, max: 1 }.into()
}

#[tokio::test(start_paused = true)]
async fn a_publish_waits_for_its_object_and_the_volume_then_follows_it() {
    let node = Node::new();
    node.world.lock().delete(&db());
    let volume = node.pod("pod", DB);
    let publish = tokio::spawn(node.publish(&volume));
    seconds(30).await;
    assert_eq!(node.states(), [(State::Waiting, Some(Reason::Missing))]);

    for value in ["v2", "v3"] {
        node.world.lock().put(&db(), value, "");
        seconds(2).await;
        assert_eq!(node.text(&volume, VALUE), value);
    }
    publish.await.unwrap().unwrap();
    assert_eq!(node.states(), [(State::Mounted, None)]);
    assert_eq!(node.events("reason"), ["VolumeWaiting", "VolumeRecovered"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_runs_out_lingers_with_no_watch_and_does_not_repeat_its_event() {
    let node = Node::new();
    let volume = node.pod("pod", &[("secrets", "absent")]);
    for _ in 0..2 {
        let start = Instant::now();
        let error = node.publish(&volume).await.unwrap_err();
        assert!(matches!(&error, Error::Unavailable(cause) if cause.contains("does not exist")), "{error}");
        assert_eq!(start.elapsed().as_secs(), WAIT.as_secs());
        seconds(122).await;
        assert_eq!(node.states(), [(State::Waiting, Some(Reason::Missing))]);
        assert_eq!(node.world.lock().watched().len(), 0);
    }
    assert_eq!(node.events("reason"), ["VolumeWaiting"]);
    seconds(300).await;
    assert_eq!(node.states(), []);
}

#[tokio::test(start_paused = true)]
async fn a_fault_of_the_store_refuses_a_first_publish_and_only_delays_a_refresh() {
    for (fault, reason) in [(mount_fault as fn() -> _, Reason::Mount), (memory_fault, Reason::Limit)] {
        let node = Node::new();
        let mounted = node.mount("mounted", DB).await;
        node.store.0.lock().install_fault = Some(fault);
        let error = node.publish(&node.pod("new", DB)).await.unwrap_err();
        assert!(matches!((&error, reason), (Error::Internal(_), Reason::Mount) | (Error::Limit(_), Reason::Limit)));

        node.world.lock().put(&db(), "v2", "");
        seconds(600).await;
        assert_eq!(node.states(), [(State::Mounted, Some(reason))]);
        assert!(node.installs() < 250, "{} tries in ten minutes", node.installs());
        node.publish(&mounted).await.unwrap();

        node.store.0.lock().install_fault = None;
        seconds(16).await;
        assert_eq!(node.text(&mounted, VALUE), "v2");
        assert_eq!(node.events("reason"), ["RefreshBlocked", "VolumeRecovered"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_never_volume_is_frozen_and_still_retries_work_on_its_files() {
    let node = Node::new();
    let volume = node.mount("pod", &[("secrets", "db"), ("refresh", "never")]).await;
    node.world.lock().put(&db(), "v2", "");
    node.store.0.lock().cleanup_fault = Some(mount_fault);
    node.publish(&volume).await.unwrap();
    seconds(60).await;
    assert_eq!(node.states(), [(State::Mounted, Some(Reason::Mount))]);

    node.store.0.lock().cleanup_fault = None;
    seconds(16).await;
    assert_eq!(node.states(), [(State::Mounted, None)]);
    assert_eq!((node.text(&volume, VALUE), node.world.lock().watched().len()), ("v1".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn a_volume_freezes_when_its_pod_is_gone() {
    let node = Node::new();
    let volume = node.mount("pod", DB).await;
    node.world.lock().delete(&Key::new("pods", "", "pod"));
    seconds(2).await;
    node.world.lock().put(&db(), "v2", "");
    seconds(120).await;
    assert_eq!((node.text(&volume, VALUE), node.world.lock().watched().len()), ("v1".into(), 0));
    assert_eq!(node.states(), [(State::Mounted, None)]);
}

#[tokio::test(start_paused = true)]
async fn an_inherited_volume_waits_for_its_republish() {
    let node = Node::new();
    let volume = node.mount("pod", DB).await;
    let node = node.restart().await;
    node.world.lock().put(&db(), "v2", "");
    seconds(120).await;
    assert_eq!((node.states(), node.text(&volume, VALUE)), (vec![(State::AwaitingRepublish, None)], "v1".into()));

    node.publish(&volume).await.unwrap();
    seconds(2).await;
    assert_eq!((node.states(), node.text(&volume, VALUE)), (vec![(State::Mounted, None)], "v2".into()));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_the_pod_or_the_node_wakes_just_the_volumes_that_depend_on_it() {
    let relabel: fn(&Node) = |node| node.world.lock().set_zone("z2");
    let adopt: fn(&Node) = |node| {
        let owner = serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "uid": "1"});
        node.world.lock().edit_pod("pod", |pod| pod["metadata"]["ownerReferences"] = [owner].into());
    };
    let touch: fn(&Node) = |node| {
        node.world.lock().set_zone("z1");
        node.world.lock().edit_pod("pod", |pod| pod["status"]["phase"] = "Running".into());
    };
    for (attribute, expected) in [
        (("topology", "all"), [0, 1, 0]),
        (("topology", "zone"), [0, 1, 0]),
        (("topology", "region?"), [0, 0, 0]),
        (("files", "[{path: a, content: '${label:zone}'}]"), [0, 1, 0]),
        (("files", "[{path: a, content: '${node:name}${pod:name}'}]"), [0, 0, 0]),
        (("files", "[{path: a, content: '${controller:name:-none}'}]"), [0, 0, 1]),
        (("files", "[{path: a, content: '${top:name:-none}'}]"), [0, 0, 1]),
        (("owners", "direct"), [0, 0, 1]),
        (("secrets", "db"), [0, 0, 0]),
    ] {
        let node = Node::new();
        node.mount("pod", &[attribute]).await;
        for (change, expected) in [touch, relabel, adopt].into_iter().zip(expected) {
            let before = node.installs();
            change(&node);
            seconds(2).await;
            assert_eq!(node.installs() - before, expected, "{attribute:?}");
        }
    }
}
