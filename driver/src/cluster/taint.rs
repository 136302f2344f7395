//! Removes the startup taint from the driver's own Node, so that pods are scheduled there only once the driver runs.

use std::convert::Infallible;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::node::{NodeFacts, NodeState};
use crate::backoff::{Backoff, OUTAGE};
use crate::kube::api::escape;
use crate::kube::{Api, Failure, Query, Verb};

/// Watches the Node, and removes every taint with this key while `registered` is true.
pub async fn remove_while_registered(
    api: &Api,
    mut node: watch::Receiver<NodeState>,
    key: &str,
    mut registered: watch::Receiver<bool>,
) -> Infallible {
    let mut backoff = Backoff::default();
    loop {
        let is_registered = *registered.borrow_and_update();
        let facts = node.borrow_and_update().node.clone().ok().filter(|_| is_registered);
        if let Some((facts, index)) =
            facts.and_then(|it| Some((it.clone(), it.taints.iter().position(|own| own == key)?)))
        {
            if let Err(failure) = remove(api, &facts, index).await {
                tracing::warn!(key, %failure, "cannot remove the startup taint from the node; retrying");
                sleep(backoff.next(OUTAGE)).await;
                continue;
            }
            tracing::info!(key, "removed the startup taint from the node");
            backoff = Backoff::default();
        }
        tokio::select! {
            Ok(()) = node.changed() => {}
            Ok(()) = registered.changed() => {}
            else => std::future::pending().await,
        }
    }
}

async fn remove(api: &Api, node: &NodeFacts, index: usize) -> Result<(), Failure> {
    // Other components edit a new node's taints at the same time. The `test` operation makes the patch fail if a
    // different taint has moved to this index.
    let patch = json!([
        {"op": "test", "path": format!("/spec/taints/{index}/key"), "value": node.taints[index]},
        {"op": "remove", "path": format!("/spec/taints/{index}")},
    ]);
    let query = Query::new(Verb::Patch, "nodes", format!("/api/v1/nodes/{}", escape(&node.source.name)));
    api.fetch_own(&Query { body: patch.to_string().into(), ..query }).await.map(drop)
}
