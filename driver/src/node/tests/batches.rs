//! Tests that volumes which refresh together share a rendering only if their own renderings would be identical.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::RwLock;
use tokio::time::advance;

use super::rig::{Node, db, seconds};
use crate::context::FILE_WORK;

/// The number of volumes. It exceeds a namespace's threads, so most volumes find a rendering in their batch.
const COPIES: usize = 8;

/// Writes `v2`, and keeps the namespace's threads busy until every volume is waiting for one of them.
async fn rotate_together(node: &Node) {
    let gate = Arc::new(RwLock::new(()));
    let closed = gate.write().await;
    for _ in 0..FILE_WORK.per_namespace {
        let (context, gate) = (node.volumes.context.clone(), gate.clone());
        tokio::spawn(async move { context.threads.run("shop", move || drop(gate.blocking_read())).await });
    }
    let gathers = || *node.volumes.context.gathers.lock();
    let expected = gathers() + node.store.0.lock().mounted.len() as u64;
    node.world.lock().put(&db(), "v2", "");
    for _ in 0..1000 {
        advance(Duration::from_millis(1)).await;
    }
    assert!(gathers() >= expected, "not every volume has noticed the write");
    drop(closed);
    seconds(2).await;
}

#[tokio::test(start_paused = true)]
async fn volumes_that_are_alike_share_one_rendering() {
    let node = Node::new();
    let mut volumes = Vec::new();
    for n in 0..COPIES {
        volumes.push(node.mount(&format!("p{n}"), &[("files", "- {path: f, content: 'a ${secret:db/a}'}")]).await);
    }
    rotate_together(&node).await;
    assert!(volumes.iter().all(|volume| node.text(volume, "f") == "a v2"));
    let store = node.store.0.lock();
    let buffers = store.mounted.values().map(|snapshot| snapshot.tree.files["f"].content.bytes().as_ptr());
    let distinct = buffers.collect::<std::collections::HashSet<_>>().len();
    assert!(distinct <= FILE_WORK.per_namespace, "the file was rendered {distinct} times");
}

#[tokio::test(start_paused = true)]
async fn volumes_that_differ_only_in_their_pod_or_their_user_keep_their_own_files() {
    let node = Node::new();
    let users: [fn(&mut Value); 2] = [
        |spec| spec["securityContext"] = json!({"runAsUser": 1000}),
        |spec| spec["securityContext"] = json!({"runAsUser": 1001}),
    ];
    let of_user = [("files", "- {path: f, content: '${secret:db/a}', mode: '0400'}")];
    let of_pod = [("files", "- {path: f, content: '${pod:name} ${secret:db/a}'}")];
    let mut volumes = Vec::new();
    for n in 0..COPIES {
        let pod = |name, attributes| node.pod_with(&format!("{name}{n}"), attributes, json!({}), users[n % 2]);
        volumes.push([pod("user", &of_user), pod("pod", &of_pod)]);
    }
    seconds(3).await;
    for volume in volumes.iter().flatten() {
        node.publish(volume).await.unwrap();
    }
    seconds(3).await;
    rotate_together(&node).await;
    for (n, [of_user, of_pod]) in volumes.iter().enumerate() {
        assert_eq!([node.text(of_user, "f"), node.text(of_pod, "f")], ["v2".to_owned(), format!("pod{n} v2")]);
        assert_eq!(node.store.0.lock().mounted[&of_user.target].tree.files["f"].uid as usize, 1000 + n % 2);
    }
}
