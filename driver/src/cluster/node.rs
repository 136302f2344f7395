//! Mirrors the few fields that the driver needs of its own Node. Of the labels and the facts, it keeps only those
//! that pods may read.

use std::collections::BTreeMap;
use std::sync::Arc;

use downward_csi_model::policy::Policy;
use downward_csi_model::source::{Amounts, Fact, Facts, Node, Quantity};
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::kube::{Api, CommonMetadata, Failure, Feed, Sink};

/// What the driver keeps of its Node.
pub struct NodeFacts {
    pub source: Node,
    /// What the node can give to pods, which the downward API shows for a limit that a container does not set.
    pub allocatable: Amounts,
    /// The N of kubelet's version 1.N, if the Node's status has it.
    pub kubelet_minor: Option<u32>,
    /// The key of each of its taints, in order.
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
    /// Such as `v1.35.2-eks-1`.
    kubelet_version: String,
}

#[derive(Clone)]
pub struct NodeState {
    /// The Node, or why it is not known. One that is known stays so through an outage.
    pub node: Result<Arc<NodeFacts>, Failure>,
    /// False from a break in the watch until the next list.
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

    /// Tells of every change. A volume's dependencies decide which of them matter to it.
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

/// Every fact that the Node has, whether or not pods may read it.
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
