//! Mirrors the fields that the driver needs from its own Node. Labels and facts are kept only if pods may read them.

use std::collections::BTreeMap;
use std::sync::Arc;

use downward_csi_model::policy::Policy;
use downward_csi_model::source::{Amounts, Fact, Facts, Node, Quantity};
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::kube::{Api, CommonMetadata, Failure, Feed, Sink};

/// The fields that the driver keeps from its Node.
pub struct NodeFacts {
    pub source: Node,
    /// The node's allocatable resources. The downward API reports these when a container sets no limit.
    pub allocatable: Amounts,
    /// Kubelet's minor version, such as 35 for v1.35, if the Node's status reports it.
    pub kubelet_minor: Option<u32>,
    /// The keys of the Node's taints, in the order of `spec.taints`.
    pub taints: Vec<String>,
}

#[derive(Deserialize)]
struct WireNode {
    metadata: NodeMetadata,
    #[serde(default)]
    spec: WireSpec,
    #[serde(default)]
    status: WireStatus,
}

#[derive(Deserialize)]
struct NodeMetadata {
    #[serde(flatten)]
    common: CommonMetadata,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<Taint>,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WireStatus {
    allocatable: BTreeMap<String, String>,
    addresses: Vec<Address>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeInfo {
    /// Kubelet's version, such as `v1.35.2-eks-1`.
    kubelet_version: String,
}

#[derive(Clone)]
pub struct NodeState {
    /// The Node, or the reason why it is unknown. The last known Node is kept during an outage.
    pub node: Result<Arc<NodeFacts>, Failure>,
    /// Whether `node` is up to date. False from an interruption of the watch until the next list.
    pub is_current: bool,
}

pub struct NodeMirror {
    state: watch::Receiver<NodeState>,
    _task: AbortOnDropHandle<()>,
}

impl NodeMirror {
    pub fn start(api: Arc<Api>, name: &str, policy: Policy) -> Self {
        let unanswered = Failure::Unavailable("the API server has not answered yet".into());
        let (sender, state) = watch::channel(NodeState { node: Err(unanswered), is_current: false });
        let feed = Feed::new("nodes", "/api/v1/nodes", "metadata.name", name);
        let (_, no_relists) = watch::channel(String::new());
        let task = async move { feed.mirror(&api, NodeSink { state: sender, policy }, no_relists).await };
        Self { state, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    /// Returns a receiver that is notified of every change of the Node. Each volume decides which changes affect it.
    pub fn watch(&self) -> watch::Receiver<NodeState> {
        self.state.clone()
    }
}

struct NodeSink {
    state: watch::Sender<NodeState>,
    policy: Policy,
}

impl NodeSink {
    fn set(&self, found: Option<WireNode>) {
        let node = found.ok_or(Failure::NotFound).map(|node| {
            let allocatable = Quantity::amounts(&node.status.allocatable);
            let mut facts = facts_of(&node, &allocatable);
            facts.retain(|fact, _| self.policy.facts.allows(fact));
            let WireNode { metadata: NodeMetadata { common: metadata, .. }, spec, status } = node;
            let version = metadata.version();
            let allowed = metadata.labels.into_iter().filter(|(key, _)| self.policy.labels.allows(key));
            let (labels, named_labels) = allowed.partition(|(key, _)| self.policy.labels.is_in_all(key));
            let source = Node { version, name: metadata.name, labels, named_labels, facts };
            let after_major = status.node_info.kubelet_version.strip_prefix("v1.");
            let kubelet_minor = after_major.and_then(|rest| rest.split('.').next()?.parse().ok());
            let taints = spec.taints.into_iter().map(|taint| taint.key).collect();
            Arc::new(NodeFacts { source, allocatable, kubelet_minor, taints })
        });
        drop(self.state.send_replace(NodeState { node, is_current: true }));
    }
}

/// Returns every fact about the Node, including facts that pods may not read.
fn facts_of(node: &WireNode, allocatable: &Amounts) -> Facts {
    let addresses = |kind: &str| -> Vec<&str> {
        node.status.addresses.iter().filter(|it| it.r#type == kind).map(|it| it.address.as_str()).collect()
    };
    let (internal, external) = (addresses("InternalIP"), addresses("ExternalIP"));
    let single = [
        (Fact::NodeIp, internal.first().copied().unwrap_or_default().to_owned()),
        (Fact::NodeIps, internal.join(",")),
        (Fact::NodeExternalIp, external.first().copied().unwrap_or_default().to_owned()),
        (Fact::NodeProviderId, node.spec.provider_id.clone()),
    ];
    let amounts = allocatable.iter().map(|(name, it)| (Fact::NodeAllocatable(name.clone()), it.units().to_string()));
    let annotations = node.metadata.annotations.iter().map(|(key, it)| (Fact::NodeAnnotation(key.clone()), it.clone()));
    single.into_iter().filter(|(_, value)| !value.is_empty()).chain(amounts).chain(annotations).collect()
}

impl Sink for NodeSink {
    type Item = WireNode;
    const LIST_MAY_BE_STALE: bool = false;

    fn listed(&mut self, mut nodes: Vec<WireNode>) -> Result<(), Failure> {
        self.set(nodes.pop());
        Ok(())
    }

    fn changed(&mut self, node: WireNode, deleted: bool) -> Result<(), Failure> {
        self.set((!deleted).then_some(node));
        Ok(())
    }

    fn interrupted(&mut self) {
        self.state.send_if_modified(|state| std::mem::take(&mut state.is_current));
    }

    fn failed(&mut self, failure: &Failure) {
        if self.state.borrow().node.as_ref().is_err_and(|known| known != failure) {
            self.state.send_modify(|state| state.node = Err(failure.clone()));
        }
    }
}
