//! Mirrors the pods of the driver's node, with one watch for all of them.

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

/// How far the watch may lag behind kubelet's before the driver asks the API server directly.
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
    /// By UID. An entry is `Absent` only while a volume asks for a pod that the watch does not show.
    pods: Mutex<HashMap<String, watch::Sender<Seen>>>,
    /// By UID, the pods that were deleted before they had ended, as by force.
    departed: Mutex<HashMap<String, Arc<PodFacts>>>,
    /// Tells of a change of any pod.
    changes: watch::Sender<()>,
    /// Asks for a list that is no older than this version.
    relist: watch::Sender<String>,
    link: Mutex<Link>,
    /// Takes the driver's volumes in the first list. Their attributes can be large, so the mirror keeps none.
    first_list: Mutex<Option<oneshot::Sender<Vec<InlineVolume>>>>,
}

/// How the API server last answered for the node's pods.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    NeverUp,
    Up,
    /// It has failed since it was up.
    Down,
    /// It has answered 403 to a driver that must act as its node, and has not been up since.
    Refused,
}

const NEVER_UP: &str = "the driver has not yet been able to watch its node's pods at the API server: its log says why";

/// What the watch shows of one pod.
#[derive(Clone, Default)]
enum Seen {
    #[default]
    Absent,
    /// The pod has a field of a form that the driver does not expect. That concerns no other pod.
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
    /// The publish describes the pod otherwise than the API server does.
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
            link: Mutex::new(Link::NeverUp),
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

    /// The pods that were deleted before they had ended, as they last were, until `forget_departed`.
    pub fn departed(&self) -> HashMap<String, Arc<PodFacts>> {
        self.mirror.departed.lock().clone()
    }

    pub fn forget_departed(&self, uid: &str) {
        self.mirror.departed.lock().remove(uid);
    }

    /// Whether the API server answers the driver's own account. No tenant has a say in that.
    pub fn is_up(&self) -> bool {
        *self.mirror.link.lock() == Link::Up
    }

    /// Why the driver is not ready. An outage after it has worked is no such cause: a rollout must not stall on one.
    pub fn unreadiness(&self) -> Option<&'static str> {
        match *self.mirror.link.lock() {
            Link::NeverUp => Some(NEVER_UP),
            Link::Refused => Some(self.mirror.api.impersonation.why_refused()),
            Link::Up | Link::Down => None,
        }
    }

    /// This driver's volumes in the first list of the node's pods, once there is one. A second call gets none.
    pub async fn first_list(&self) -> Vec<InlineVolume> {
        let Some(listed) = self.first_list.lock().take() else { return Vec::new() };
        listed.await.unwrap_or_default()
    }

    /// This driver's volumes in one pod, with their attributes. It takes a read from the API server.
    pub async fn inline_volumes(&self, pod: &PodIdentity) -> Result<Vec<InlineVolume>, Failure> {
        Ok(inline_volumes(&self.mirror.fetch(pod).await?))
    }

    /// Waits until the node's pods have been listed.
    pub async fn listed(&self) {
        // The mirror holds the sender.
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
    /// Waits for any change of the pod, and gives the pod if it still exists.
    pub async fn changed(&mut self) -> Option<Arc<PodFacts>> {
        // The sender stays for as long as this receiver does.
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

    /// Tells a pod that is gone from a watch that is behind. The answer is not kept: the watch could then undo it.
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
        // Let go under the lock, so that of two watches that end together the second sees no receiver.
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
        // The node's `get` is answered 403 both for a pod that is gone and for one that is very new. A list for one
        // name tells them apart, and costs the server no more.
        let uri = format!("{pods}?fieldSelector=metadata.name%3D{name},spec.nodeName%3D{}", escape(&self.node));
        let list: List<Box<RawValue>> = parse(&self.api.fetch(&Query::new(Verb::List, "pods", uri), &auth).await?)?;
        list.items.unwrap_or_default().pop().ok_or(Failure::NotFound)
    }

    /// Gives the pod's UID.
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

/// Gives none for a pod that cannot be read.
fn inline_volumes(json: &RawValue) -> Vec<InlineVolume> {
    parse(json.get().as_bytes()).map(inline::of).unwrap_or_default()
}

fn uid_of(json: &RawValue) -> Result<String, Failure> {
    Ok(parse::<Versioned>(json.get().as_bytes())?.metadata.uid)
}

impl Sink for &Mirror {
    /// Each pod is parsed by itself, so that one that cannot be read does not fail the list.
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
        *self.link.lock() = Link::Up;
    }

    fn failed(&mut self, failure: &Failure) {
        let mut link = self.link.lock();
        if *failure == Failure::Forbidden && self.api.node_identity == NodeIdentity::On {
            if *link != Link::Refused {
                tracing::error!("{}", self.api.impersonation.why_refused());
            }
            *link = Link::Refused;
        } else if *link == Link::Up {
            *link = Link::Down;
        }
    }
}
