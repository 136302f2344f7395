//! Mirrors the driver's own Node, keeping only the labels that may leave it.

use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::api::{Api, Failure};
use super::feed::{Feed, Sink};
use super::wire::Partial;
use crate::request::LabelPolicy;
use crate::source::Node;

/// The Node, or why it is not known.
pub type NodeState = Result<Arc<Node>, Failure>;

pub struct NodeMirror {
    state: watch::Receiver<NodeState>,
    _task: AbortOnDropHandle<()>,
}

impl NodeMirror {
    pub fn start(api: Arc<Api>, name: &str, labels: LabelPolicy) -> Self {
        let (sender, state) = watch::channel(Err(Failure::Unavailable("the API server has not answered yet".into())));
        let feed = Feed::new("nodes", "/api/v1/nodes", "metadata.name", name);
        let task = async move { feed.mirror(&api, NodeSink { state: sender, labels }, &Notify::new()).await };
        Self { state, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    /// Tells of every change. A volume's dependencies decide which of them matter to it.
    pub fn watch(&self) -> watch::Receiver<NodeState> {
        self.state.clone()
    }
}

struct NodeSink {
    state: watch::Sender<NodeState>,
    labels: LabelPolicy,
}

impl NodeSink {
    fn set(&self, found: Option<Partial>) {
        let next = found.ok_or(Failure::NotFound).map(|Partial { mut metadata }| {
            metadata.labels.retain(|key, _| self.labels.allows(key));
            Arc::new(Node { version: metadata.version(), name: metadata.name, labels: metadata.labels })
        });
        drop(self.state.send_replace(next));
    }
}

impl Sink for NodeSink {
    type Listed = Partial;
    type Watched = Partial;
    const LIST_METADATA_ONLY: bool = true;
    const WATCH_METADATA_ONLY: bool = true;
    const LIST_MAY_BE_STALE: bool = false;

    fn listed(&mut self, mut nodes: Vec<Partial>) {
        self.set(nodes.pop());
    }

    fn changed(&mut self, node: Partial, deleted: bool) -> Result<(), Failure> {
        self.set((!deleted).then_some(node));
        Ok(())
    }

    fn failed(&mut self, failure: &Failure) {
        // A Node that is known stays so through an outage.
        if self.state.borrow().as_ref().is_err_and(|known| known != failure) {
            drop(self.state.send_replace(Err(failure.clone())));
        }
    }
}
