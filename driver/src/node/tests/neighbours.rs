//! Tests of how a problem in one namespace affects other namespaces and the API server.

use std::time::Duration;

use downward_csi_model::protocol::Reason;
use futures::FutureExt;
use tokio::time::{Instant, timeout};

use super::rig::{Node, db, seconds};
use crate::fake_api::{Key, Role};

fn names(count: usize) -> String {
    (0..count).map(|n| format!("s{n}? ")).collect()
}

#[tokio::test(start_paused = true)]
async fn events_are_not_queued_behind_those_of_another_namespace() {
    let node = Node::new();
    for n in 0..300 {
        tokio::spawn(node.publish(&node.pod_in("noisy", &format!("p{n}"), &[("secrets", "absent")])));
    }
    seconds(3).await;
    tokio::spawn(node.publish(&node.pod("quiet", &[("secrets", "its-own")])));
    seconds(3).await;
    let messages = node.events("message");
    assert!(messages.len() < 100, "the queue is too short to show anything");
    assert!(messages.iter().any(|message| message.contains("its-own")));
}

#[tokio::test(start_paused = true)]
async fn reads_go_ahead_while_other_namespaces_wait_for_theirs() {
    let node = Node::new();
    let mounted = node.mount("mounted", &[("secrets", "db")]).await;
    node.world.lock().slow = Some("slow");
    for n in 0..200 {
        let objects: String = (0..64).map(|object| format!("s{n}-{object} ")).collect();
        tokio::spawn(node.publish(&node.pod_in("slow", &format!("p{n}"), &[("secrets", &objects)])));
    }
    node.world.lock().roles.insert(("slow".into(), "web".into()), Role::Revoked);
    seconds(15).await;

    node.world.lock().put(&db(), "v2", "");
    timeout(Duration::from_secs(2), node.publish(&node.pod("new", &[("secrets", "db")]))).await.unwrap().unwrap();
    seconds(1).await;
    assert_eq!(node.text(&mounted, "secrets/db/a"), "v2");
}

#[tokio::test(start_paused = true)]
async fn a_refused_token_is_not_tried_for_every_object() {
    let node = Node::new();
    let objects = names(64);
    node.mount("pod", &[("secrets", &objects)]).await;
    seconds(10).await;
    let account = node.world.lock().tokens.remove("pod").unwrap();
    node.world.lock().break_watches(false);
    seconds(2).await;
    node.world.lock().requests.clear();
    seconds(120).await;
    let tries = node.world.lock().requests.iter().filter(|(_, uri)| uri.contains("/secrets")).count();
    assert!((1..=6).contains(&tries), "{tries} requests with a refused token");

    let [message] = &node.events("message")[..] else { panic!("{:?}", node.events("message")) };
    assert!(message.contains("service account \"web\"") && message.contains("replace one of its pods"), "{message}");
    assert!(node.volumes.is_api_up(), "the critical alert would fire");

    node.world.lock().tokens.insert("pod".into(), account);
    seconds(130).await;
    assert_eq!(node.events("reason"), ["RefreshBlocked", "VolumeRecovered"]);
}

#[tokio::test]
async fn a_republish_is_answered_while_every_thread_is_taken() {
    let node = Node::new();
    let volume = node.pod("pod", &[("secrets", "db")]);
    node.publish(&volume).await.unwrap();
    let mut releases = Vec::new();
    for namespace in ["shop", "a", "b", "c", "d"].repeat(2) {
        let (release, blocked) = std::sync::mpsc::channel::<()>();
        releases.push(release);
        assert!(node.volumes.context.threads.run(namespace, move || blocked.recv()).now_or_never().is_none());
    }
    // In the second iteration, the worker itself is already waiting for a thread.
    for _ in 0..2 {
        assert!(matches!(node.publish(&volume).now_or_never(), Some(Ok(()))));
        tokio::task::yield_now().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_read_waits_as_it_is_told() {
    let node = Node::new();
    node.world.lock().throttled = Some(("/secrets/db", 7));
    let publish = tokio::spawn(node.publish(&node.pod("pod", &[("secrets", "db")])));
    seconds(30).await;
    assert_eq!(node.states()[0].1, Some(Reason::Api));
    let requests = node.world.lock().requests.clone().into_iter();
    let times: Vec<Instant> = requests.filter(|(_, uri)| uri.contains("/secrets/db")).map(|(at, _)| at).collect();
    assert!(times.len() > 2 && times.windows(2).all(|pair| (pair[1] - pair[0]).as_secs() >= 7), "{times:?}");

    node.world.lock().throttled = None;
    publish.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_cannot_be_read_fails_alone() {
    let node = Node::new();
    let odd = node.pod("odd", &[]);
    node.world.lock().edit_pod("odd", |pod| pod["spec"]["securityContext"]["runAsUser"] = "root".into());
    // The restarted driver gets the unreadable pod from a list, and the change below from a watch.
    let node = node.restart().await;
    node.mount("first", &[]).await;
    node.world.lock().edit_pod("odd", |pod| pod["metadata"]["labels"] = 7.into());
    node.mount("second", &[]).await;
    assert!(node.publish(&odd).await.unwrap_err().to_string().contains("cannot read"));

    node.world.lock().delete(&Key::new("pods", "", "odd"));
    seconds(2).await;
    assert!(node.publish(&odd).await.unwrap_err().to_string().contains("does not exist"));
}
