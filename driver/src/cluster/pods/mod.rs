//! Mirrors the pods on the driver's node, using a single watch.

pub(crate) mod facts;
pub(crate) mod inline;
mod nesting;
pub(crate) mod readers;
pub(crate) mod signal_requests;
pub(crate) mod status;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::call::PodIdentity;
use downward_csi_model::pod::Pod;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::facts::PodFacts;
use self::inline::InlineVolume;
use crate::budget::Budget;
use crate::kube::api::{collection, escape, parse};
use crate::kube::{Api, Failure, Feed, List, NodeIdentity, Query, Sink, Verb, Versioned};

/// How long the driver waits for a published pod to appear in its watch before it asks the API server directly.
const LAG: Duration = Duration::from_secs(1);
const RELIST_DEADLINE: Duration = Duration::from_secs(5);

pub struct Pods {
    mirror: Arc<Mirror>,
    first_list: Mutex<Option<oneshot::Receiver<Vec<InlineVolume>>>>,
    _task: AbortOnDropHandle<()>,
}

struct Mirror {
    api: Arc<Api>,
    budget: Arc<Budget>,
    node: String,
    /// The pods by UID. An entry is `Absent` only while a volume is watching a pod that is not in the pod watch.
    pods: Mutex<HashMap<String, watch::Sender<Seen>>>,
    /// The pods that were deleted before their containers had finished, as in a forced deletion, by UID.
    departed: Mutex<HashMap<String, Arc<PodFacts>>>,
    /// Notifies its receivers when any pod changes.
    changes: watch::Sender<()>,
    /// Sending a `resourceVersion` here requests a new list of the pods that is at least as recent as that version.
    relist: watch::Sender<String>,
    watch_state: Mutex<WatchState>,
    /// Sends this driver's volumes from the first list of pods. The mirror does not keep them, because their attributes
    /// can be large.
    first_list: Mutex<Option<oneshot::Sender<Vec<InlineVolume>>>>,
}

/// The state of the driver's watch on the node's pods.
#[derive(Clone, Copy, PartialEq)]
enum WatchState {
    NeverUp,
    Up,
    /// The watch was open earlier, and has since failed.
    Down,
    /// The API server responded with 403 under `NodeIdentity::On`, and the watch has not opened since.
    Refused,
}

const NEVER_UP: &str = "the driver has not yet been able to watch its node's pods at the API server: its log says why";

/// What the watch shows of one pod.
#[derive(Clone, Default)]
enum Seen {
    #[default]
    Absent,
    /// The pod has a field in a format that the driver cannot parse. Other pods are not affected.
    Unreadable,
    Known(Arc<PodFacts>),
}

impl Seen {
    fn exists(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    fn facts(&self) -> Option<Arc<PodFacts>> {
        if let Self::Known(facts) = self { Some(facts.clone()) } else { None }
    }
}

pub enum PodProblem {
    Gone,
    Unreadable,
    /// The publish request and the API server disagree about the pod's namespace, name, service account or node.
    Mismatch,
    Api(Failure),
}

impl Pods {
    pub fn start(api: Arc<Api>, budget: Arc<Budget>, node: &str) -> Self {
        let feed = Feed::new("pods", "/api/v1/pods", "spec.nodeName", node);
        let (relist, relists) = watch::channel(String::new());
        let (sender, first_list) = oneshot::channel();
        let mirror = Arc::new(Mirror {
            api,
            budget,
            node: node.to_owned(),
            pods: Mutex::default(),
            departed: Mutex::default(),
            changes: watch::Sender::new(()),
            relist,
            watch_state: Mutex::new(WatchState::NeverUp),
            first_list: Mutex::new(Some(sender)),
        });
        let own = mirror.clone();
        let task = tokio::spawn(async move { feed.mirror(&own.api, &*own, relists).await });
        Self { mirror, first_list: Mutex::new(Some(first_list)), _task: AbortOnDropHandle::new(task) }
    }

    pub fn get(&self, uid: &str) -> Option<Arc<PodFacts>> {
        self.mirror.pods.lock().get(uid)?.borrow().facts()
    }

    pub fn all(&self) -> Vec<Arc<PodFacts>> {
        self.mirror.pods.lock().values().filter_map(|entry| entry.borrow().facts()).collect()
    }

    /// Whether the API server has the pod, even if the driver cannot read it. `None` until the pods have been listed.
    pub fn exists(&self, uid: &str) -> Option<bool> {
        self.is_listed().then(|| self.mirror.pods.lock().get(uid).is_some_and(|entry| entry.borrow().exists()))
    }

    pub fn is_listed(&self) -> bool {
        self.mirror.first_list.lock().is_none()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.mirror.changes.subscribe()
    }

    /// Returns the last known state of each pod that was deleted before its containers had finished, by UID. A pod
    /// stays in the result until `forget_departed` is called for it.
    pub fn departed(&self) -> HashMap<String, Arc<PodFacts>> {
        self.mirror.departed.lock().clone()
    }

    pub fn forget_departed(&self, uid: &str) {
        self.mirror.departed.lock().remove(uid);
    }

    /// Whether the driver's watch on the node's pods is working. No tenant can affect the result.
    pub fn is_up(&self) -> bool {
        *self.mirror.watch_state.lock() == WatchState::Up
    }

    /// Returns the reason why the driver is not ready, if there is one. An outage after the watch has worked does not
    /// count, because a rollout must not stall during an outage.
    pub fn unreadiness(&self) -> Option<&'static str> {
        match *self.mirror.watch_state.lock() {
            WatchState::NeverUp => Some(NEVER_UP),
            WatchState::Refused => Some(self.mirror.api.impersonation.why_refused()),
            WatchState::Up | WatchState::Down => None,
        }
    }

    /// Waits for the first list of the node's pods, and returns this driver's volumes in it. Later calls return
    /// nothing.
    pub async fn first_list(&self) -> Vec<InlineVolume> {
        let Some(listed) = self.first_list.lock().take() else { return Vec::new() };
        listed.await.unwrap_or_default()
    }

    /// Fetches a pod from the API server, and returns its volumes of this driver with their attributes.
    pub async fn inline_volumes(&self, pod: &PodIdentity) -> Result<Vec<InlineVolume>, Failure> {
        Ok(inline_volumes(&self.mirror.fetch(pod).await?))
    }

    /// Waits until the node's pods have been listed.
    pub async fn listed(&self) {
        // This cannot fail, because the mirror keeps the sender alive.
        drop(self.changes().wait_for(|()| self.is_listed()).await);
    }

    pub fn watch(&self, pod: &PodIdentity) -> PodWatch {
        let facts = self.mirror.pods.lock().entry(pod.uid.clone()).or_default().subscribe();
        PodWatch { mirror: self.mirror.clone(), pod: pod.clone(), facts, seen: false }
    }
}

pub struct PodWatch {
    mirror: Arc<Mirror>,
    pod: PodIdentity,
    facts: watch::Receiver<Seen>,
    seen: bool,
}

impl PodWatch {
    /// Waits for any change of the pod, and returns the pod if it still exists.
    pub async fn changed(&mut self) -> Option<Arc<PodFacts>> {
        // This cannot fail, because the mirror keeps the sender for as long as it has a receiver.
        drop(self.facts.changed().await);
        self.facts.borrow().facts()
    }

    pub async fn current(&mut self) -> Result<Arc<PodFacts>, PodProblem> {
        let known = self.facts.borrow_and_update().clone();
        let found = match known {
            Seen::Absent if self.seen => return Err(PodProblem::Gone),
            Seen::Absent => Box::pin(self.search()).await?,
            Seen::Unreadable | Seen::Known(_) => known,
        };
        self.seen = true;
        let facts = found.facts().ok_or(PodProblem::Unreadable)?;
        let PodIdentity { namespace, name, service_account, .. } = &self.pod;
        let same = (&facts.namespace, &facts.source.name, &facts.service_account) == (namespace, name, service_account);
        if same { Ok(facts) } else { Err(PodProblem::Mismatch) }
    }

    async fn seen_within(&mut self, time: Duration) -> Option<Seen> {
        Some(timeout(time, self.facts.wait_for(Seen::exists)).await.ok()?.ok()?.clone())
    }

    /// Finds out whether a pod that is missing from the watch has been deleted, or whether the watch is lagging. The
    /// fetched pod is not stored, because the lagging watch could then overwrite it with an older version. This
    /// requests a new list instead.
    async fn search(&mut self) -> Result<Seen, PodProblem> {
        if let Some(facts) = self.seen_within(LAG).await {
            return Ok(facts);
        }
        match self.mirror.fetch(&self.pod).await.map(|json| parse::<Pod>(json.get().as_bytes())) {
            Ok(Err(_)) => return Err(PodProblem::Unreadable),
            Ok(Ok(pod)) if pod.metadata.uid != self.pod.uid => return Err(PodProblem::Gone),
            Ok(Ok(pod)) if pod.spec.node_name.as_ref() != Some(&self.mirror.node) => return Err(PodProblem::Mismatch),
            Ok(Ok(_)) if self.facts.borrow().exists() => {}
            Ok(Ok(pod)) => drop(self.mirror.relist.send_replace(pod.metadata.resource_version)),
            Err(Failure::NotFound) => return Err(PodProblem::Gone),
            Err(failure) => return Err(PodProblem::Api(failure)),
        }
        let unlisted = || PodProblem::Api(Failure::Unavailable("the node's pods cannot be listed".to_owned()));
        self.seen_within(RELIST_DEADLINE).await.ok_or_else(unlisted)
    }
}

impl Drop for PodWatch {
    fn drop(&mut self) {
        let mut pods = self.mirror.pods.lock();
        // Drop the receiver while holding the lock. If two watches are dropped at the same time, the second then sees
        // that no receiver is left.
        self.facts = watch::channel(Seen::Absent).1;
        if pods.get(&self.pod.uid).is_some_and(is_unused) {
            pods.remove(&self.pod.uid);
        }
    }
}

fn is_unused(entry: &watch::Sender<Seen>) -> bool {
    entry.receiver_count() == 0 && !entry.borrow().exists()
}

impl Mirror {
    /// Reads one pod by its name.
    async fn fetch(&self, pod: &PodIdentity) -> Result<Box<RawValue>, Failure> {
        let auth = self.api.auth_for_node().await?;
        let (pods, name) = (collection(&pod.namespace, "pods"), escape(&pod.name));
        if self.api.node_identity == NodeIdentity::Off {
            return parse(&self.api.fetch(&Query::new(Verb::Get, "pods", format!("{pods}/{name}")), &auth).await?);
        }
        // As the node, a `get` returns 403 both for a deleted pod and for a very new pod. A list that selects the name
        // distinguishes the two cases, and costs the server no more.
        let uri = format!("{pods}?fieldSelector=metadata.name%3D{name},spec.nodeName%3D{}", escape(&self.node));
        let list: List<Box<RawValue>> = parse(&self.api.fetch(&Query::new(Verb::List, "pods", uri), &auth).await?)?;
        list.items.unwrap_or_default().pop().ok_or(Failure::NotFound)
    }

    /// Stores a new or updated pod in the mirror, and returns its UID.
    fn set(&self, json: &RawValue) -> Result<String, Failure> {
        let facts = parse::<Pod>(json.get().as_bytes()).map(|pod| {
            let previous = self.pods.lock().get(&pod.metadata.uid).and_then(|entry| entry.borrow().facts());
            let mut facts = PodFacts::new(&pod, previous.as_deref(), &self.budget);
            facts.has_ignored_variables &= self.first_list.lock().is_none();
            facts
        });
        let (uid, seen) = match facts {
            Ok(facts) => (facts.source.version.uid.clone(), Seen::Known(Arc::new(facts))),
            Err(_) => (uid_of(json)?, Seen::Unreadable),
        };
        self.pods.lock().entry(uid.clone()).or_default().send_replace(seen);
        self.changes.send_replace(());
        Ok(uid)
    }

    fn forget(&self, uid: &str) {
        let mut pods = self.pods.lock();
        let Some(entry) = pods.get(uid) else { return };
        let unfinished = entry.borrow().facts().filter(|pod| !pod.uses.containers.is_empty());
        self.departed.lock().extend(unfinished.map(|pod| (uid.to_owned(), pod)));
        entry.send_if_modified(|seen| std::mem::take(seen).exists());
        self.changes.send_replace(());
        if is_unused(entry) {
            pods.remove(uid);
        }
    }
}

/// Returns this driver's volumes in the pod, or an empty list if the pod cannot be parsed.
fn inline_volumes(json: &RawValue) -> Vec<InlineVolume> {
    parse(json.get().as_bytes()).map(inline::of).unwrap_or_default()
}

fn uid_of(json: &RawValue) -> Result<String, Failure> {
    Ok(parse::<Versioned>(json.get().as_bytes())?.metadata.uid)
}

impl Sink for &Mirror {
    /// Each pod is parsed separately, so that one pod that cannot be parsed does not fail the whole list.
    type Item = Box<RawValue>;
    const LIST_MAY_BE_STALE: bool = false;

    fn listed(&mut self, pods: Vec<Self::Item>) -> Result<(), Failure> {
        let mut gone: HashSet<_> = self.pods.lock().keys().cloned().collect();
        for pod in &pods {
            gone.remove(&self.set(pod)?);
        }
        let first = self.first_list.lock().take();
        if let Some(sender) = first {
            drop(sender.send(pods.iter().flat_map(|pod| inline_volumes(pod)).collect()));
        }
        gone.iter().for_each(|uid| self.forget(uid));
        self.changes.send_replace(());
        Ok(())
    }

    fn changed(&mut self, pod: Self::Item, deleted: bool) -> Result<(), Failure> {
        if deleted { uid_of(&pod).map(|uid| self.forget(&uid)) } else { self.set(&pod).map(drop) }
    }

    fn opened(&mut self) {
        *self.watch_state.lock() = WatchState::Up;
    }

    fn failed(&mut self, failure: &Failure) {
        let mut watch_state = self.watch_state.lock();
        if *failure == Failure::Forbidden && self.api.node_identity == NodeIdentity::On {
            if *watch_state != WatchState::Refused {
                tracing::error!("{}", self.api.impersonation.why_refused());
            }
            *watch_state = WatchState::Refused;
        } else if *watch_state == WatchState::Up {
            *watch_state = WatchState::Down;
        }
    }
}
