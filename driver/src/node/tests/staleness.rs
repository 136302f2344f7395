//! Tests of the cases in which a volume could silently become stale or report a wrong state.

use downward_csi_model::limits::Limits;
use downward_csi_model::policy::Policy;
use downward_csi_model::protocol::Reason;
use serde_json::json;

use super::rig::{Node, db, seconds};
use crate::fake_api::{OwnerFault, controller};
use crate::kube::NodeIdentity;
use crate::volumes::State;

const DB: &[(&str, &str)] = &[("secrets", "db")];
const VALUE: &str = "secrets/db/a";

#[tokio::test(start_paused = true)]
async fn a_restore_of_etcd_is_followed_and_announced() {
    let node = Node::new();
    let attributes = [("secrets", "db"), ("topology", "zone")];
    let old = node.mount("old", &attributes).await;
    let backup = node.world.lock().version;
    for value in ["v2", "v3", "v4"] {
        node.world.lock().put(&db(), value, "");
        node.world.lock().set_zone(value);
    }
    seconds(3).await;

    node.world.lock().restore(backup);
    let new = node.pod("new", &[("secrets", "db"), ("topology", "zone"), ("refresh", "never")]);
    node.publish(&new).await.unwrap();
    seconds(10).await;
    for volume in [&old, &new] {
        assert_eq!([VALUE, "topology/zone"].map(|path| node.text(volume, path)), ["v1", "z1"]);
    }
    assert!(node.events("reason").contains(&"VolumeRolledBack".to_owned()));
    node.world.lock().put(&db(), "v5", "");
    seconds(2).await;
    assert_eq!(node.text(&old, VALUE), "v5");
}

#[tokio::test(start_paused = true)]
async fn a_version_that_a_restore_has_reused_is_not_taken_from_the_cache() {
    for role in [crate::fake_api::Role::Full, crate::fake_api::Role::GetOnly] {
        let node = Node::new();
        let new = node.pod("new", DB);
        node.world.lock().roles.insert(("shop".into(), "web".into()), role);
        let old = node.mount("old", DB).await;
        let backup = node.world.lock().version;
        node.world.lock().put(&db(), "undone", "");
        seconds(65).await;
        assert_eq!(node.text(&old, VALUE), "undone");

        node.world.lock().restore(backup);
        node.world.lock().put(&db(), "redone", "");
        node.publish(&new).await.unwrap();
        assert_eq!(node.text(&new, VALUE), "redone");
        seconds(3).await;
        assert_eq!((node.text(&old, VALUE), node.events("reason")), ("redone".into(), vec!["VolumeRolledBack".into()]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_chain_in_doubt_is_read_again_and_never_replaces_a_complete_one() {
    let top = ("files", "[{path: top, content: '${top:name:-none}'}]");
    for (fault, attribute, path) in [
        (OwnerFault::Forbidden, ("owners", "chain"), "owners/top.json"),
        (OwnerFault::Unserved, ("owners", "chain"), "owners/top.json"),
        (OwnerFault::Unserved, top, "top"),
    ] {
        let node = Node::new();
        let volume = node.pod("pod", &[attribute, ("secrets", "db")]);
        let owners = json!([controller("ReplicaSet", "rs")]);
        node.world.lock().edit_pod("pod", |pod| pod["metadata"]["ownerReferences"] = owners);
        node.world.lock().owner_fault = Some(fault);
        node.publish(&volume).await.unwrap();
        seconds(300).await;
        assert!(!node.text(&volume, path).contains("web"));
        node.world.lock().owner_fault = None;
        seconds(62).await;
        assert!(node.text(&volume, path).contains("web"), "{fault:?}");

        node.world.lock().owner_fault = Some(fault);
        let node = node.restart().await;
        node.world.lock().put(&db(), "v2", "");
        node.publish(&volume).await.unwrap();
        seconds(30).await;
        assert!(node.text(&volume, path).contains("web"), "{fault:?}");
        // Without `chain.json` the driver has no earlier owner chain to reuse, so the whole volume waits.
        assert_eq!(node.text(&volume, VALUE), if attribute == top { "v1" } else { "v2" });
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_pod_watch_is_replaced_by_a_list_from_the_servers_cache() {
    let node = Node::new();
    seconds(20).await;
    node.world.lock().stall_watches();
    node.world.lock().requests.clear();
    let volume = node.pod("pod", DB);
    let version = node.world.lock().version;
    node.publish(&volume).await.unwrap();
    let requests = node.world.lock().requests.clone().into_iter().map(|(_, uri)| uri);
    let lists: Vec<_> = requests.filter(|uri| uri.contains("/pods?") && !uri.contains("watch")).collect();
    assert_eq!(lists, [format!("/api/v1/pods?fieldSelector=spec.nodeName%3Dnode&resourceVersion={version}")]);
}

#[tokio::test(start_paused = true)]
async fn a_volume_over_its_own_limit_is_rendered_again_only_when_a_source_changes() {
    let limits = Limits { volume_bytes: 10, ..Limits::DEFAULT };
    let node = Node::with(Policy { limits, ..Policy::default() }, NodeIdentity::Off);
    let volume = node.mount("pod", DB).await;
    node.world.lock().put(&db(), "far too long", "");
    seconds(10).await;
    assert_eq!(node.states(), [(State::Mounted, Some(Reason::Limit))]);
    let gathers = *node.volumes.context.gathers.lock();
    seconds(240).await;
    assert_eq!(*node.volumes.context.gathers.lock(), gathers);

    node.world.lock().put(&db(), "v2", "");
    seconds(2).await;
    assert_eq!(node.text(&volume, VALUE), "v2");
}

#[tokio::test(start_paused = true)]
async fn a_recovery_is_announced_once_although_the_driver_has_restarted() {
    let mut node = Node::new();
    let volume = node.mount("pod", DB).await;
    node.world.lock().delete(&db());
    seconds(5).await;
    for value in ["v2", "v3"] {
        node = node.restart().await;
        node.world.lock().put(&db(), value, "");
        node.publish(&volume).await.unwrap();
        seconds(5).await;
        assert_eq!(node.events("reason"), ["RefreshBlocked", "VolumeRecovered"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_terminating_pod_stops_refreshing_and_raises_no_alert() {
    let node = Node::new();
    node.mount("pod", DB).await;
    node.world.lock().edit_pod("pod", |pod| pod["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into());
    node.world.lock().tokens.remove("pod");
    seconds(2).await;
    node.world.lock().put(&db(), "v2", "");
    seconds(10).await;
    assert_eq!((node.states(), node.events("reason")), (vec![(State::Mounted, None)], vec!["RefreshStopped".into()]));

    let node = node.restart().await;
    seconds(2).await;
    assert_eq!(node.states(), [(State::Mounted, None)]);
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_needs_no_token_resumes_without_kubelet() {
    let node = Node::new();
    let mut volumes = Vec::new();
    for (name, attribute, value) in [("a", "topology", "zone"), ("b", "secrets", "db")] {
        volumes.push(node.mount(name, &[(attribute, value)]).await);
        let csi = json!({"driver": downward_csi_model::DRIVER_NAME, "volumeAttributes": {attribute: value}});
        node.world.lock().edit_pod(name, |pod| pod["spec"]["volumes"] = json!([{"name": "v", "csi": csi}]));
    }
    let node = node.restart().await;
    node.world.lock().set_zone("z2");
    seconds(2).await;
    assert_eq!(node.text(&volumes[0], "topology/zone"), "z2");
    assert_eq!(node.states(), [(State::Mounted, None), (State::AwaitingRepublish, None)]);
}

#[tokio::test(start_paused = true)]
async fn only_a_driver_that_must_act_as_its_node_is_unready_when_it_may_not() {
    for (identity, is_unready) in [(NodeIdentity::On, true), (NodeIdentity::Transition, false)] {
        let node = Node::with(Policy::default(), identity);
        node.world.lock().refuses_node = true;
        seconds(5).await;
        assert_eq!(node.volumes.unreadiness().is_some_and(|why| why.contains("act as its node")), is_unready);
        assert_eq!(node.volumes.is_api_up(), !is_unready);

        node.world.lock().refuses_node = false;
        node.mount("pod", &[]).await;
        node.world.lock().down = true;
        node.world.lock().break_watches(false);
        seconds(20).await;
        assert_eq!((node.volumes.unreadiness(), node.volumes.is_api_up()), (None, false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_driver_is_not_ready_until_it_has_once_reached_the_api_server() {
    for identity in [NodeIdentity::Off, NodeIdentity::Transition, NodeIdentity::On] {
        let node = Node::with(Policy::default(), identity);
        node.world.lock().down = true;
        seconds(600).await;
        assert!(node.volumes.unreadiness().is_some_and(|why| why.contains("API server")), "{identity:?}");
        node.world.lock().down = false;
        seconds(20).await;
        assert_eq!(node.volumes.unreadiness(), None);
    }
}
