//! Follows single objects with the driver's own account: a pod's namespace, and its top owner.
//!
//! The node has one watch for each object. It opens when the first volume follows the object, and closes when the last
//! volume stops following it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use downward_csi_model::policy::FactPolicy;
use downward_csi_model::source::{Fact, Facts, Version};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::Pace;
use crate::kube::{Api, CommonMetadata, Failure, Feed, Sink};

/// Which object to follow, and for which facts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The namespace with this name, for its labels.
    Namespace(String),
    /// The owner with this name in the collection at this path, for its replicas.
    Owner { collection: String, name: String },
}

/// One state of a followed object.
#[derive(Clone, Debug)]
pub struct Observed {
    pub version: Version,
    /// The object's facts that pods may read.
    pub facts: Facts,
}

/// What a volume currently knows about a followed object.
#[derive(Clone, Debug)]
pub enum Reading {
    /// No read that is recent enough has finished yet.
    Pending,
    Absent,
    Present(Arc<Observed>),
    Failed(Failure),
}

impl Reading {
    /// True unless both readings would give a volume the same files. A change of only the `resourceVersion` is ignored.
    pub fn differs_from(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Pending, Self::Pending) | (Self::Absent, Self::Absent) => false,
            (Self::Present(a), Self::Present(b)) => (&a.version.uid, &a.facts) != (&b.version.uid, &b.facts),
            (Self::Failed(a), Self::Failed(b)) => a != b,
            _ => true,
        }
    }
}

#[derive(Default)]
struct State {
    object: Option<Arc<Observed>>,
    /// A time such that `object` includes every write made before it. `None` until the first list.
    read_since: Option<Instant>,
    /// Whether `object` is up to date. False from an interruption of the watch until the next list.
    is_current: bool,
    /// Why the last request failed, unless a list has succeeded since.
    failure: Option<Failure>,
}

/// The namespaces and owners that the node's volumes follow.
pub struct Followed {
    api: Arc<Api>,
    policy: FactPolicy,
    entries: Mutex<HashMap<Subject, Weak<Entry>>>,
}

struct Entry {
    state: watch::Receiver<State>,
    /// The latest `since` time of any follower. The object must be listed again if its last list started earlier.
    wanted_since: watch::Sender<Instant>,
    _task: AbortOnDropHandle<()>,
}

/// One volume's subscription to a followed object.
pub struct Follower {
    _entry: Arc<Entry>,
    state: watch::Receiver<State>,
    since: Option<Instant>,
}

impl Followed {
    pub fn new(api: Arc<Api>, policy: FactPolicy) -> Self {
        Self { api, policy, entries: Mutex::default() }
    }

    /// Starts following `subject`. If `since` is given, the follower only sees states that include every write made
    /// before that time. A pod that was created by a scale-up needs this, because the watch on its owner can lag behind
    /// the watch on the pods.
    pub fn follow(&self, subject: Subject, since: Option<Instant>) -> Follower {
        let mut entries = self.entries.lock();
        entries.retain(|_, entry| entry.strong_count() > 0);
        let entry = entries.get(&subject).and_then(Weak::upgrade).unwrap_or_else(|| self.start(subject.clone()));
        entries.insert(subject, Arc::downgrade(&entry));
        if let Some(since) = since {
            entry.wanted_since.send_modify(|wanted| *wanted = since.max(*wanted));
        }
        Follower { state: entry.state.clone(), _entry: entry, since }
    }

    fn start(&self, subject: Subject) -> Arc<Entry> {
        let (sender, state) = watch::channel(State::default());
        let (wanted_since, wanted) = watch::channel(Instant::now());
        let task = tokio::spawn(mirror(self.api.clone(), self.policy.clone(), subject, sender, wanted));
        Arc::new(Entry { state, wanted_since, _task: AbortOnDropHandle::new(task) })
    }
}

impl Follower {
    /// Waits for any change of the object's state. The result of `reading` may still be the same afterwards.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Returns what is known about the object. During an outage, a mounted volume (`Pace::Relaxed`) keeps the last
    /// known state, but a pod that is about to start (`Pace::Urgent`) has to wait for a current state.
    pub fn reading(&self, pace: Pace) -> Reading {
        let state = self.state.borrow();
        let is_read = state.read_since.is_some_and(|read| self.since.is_none_or(|since| read >= since));
        let is_usable = is_read && (state.is_current || pace == Pace::Relaxed);
        match &state.failure {
            Some(failure) if !is_usable || *failure == Failure::Forbidden => Reading::Failed(failure.clone()),
            _ if !is_usable => Reading::Pending,
            _ => state.object.clone().map_or(Reading::Absent, Reading::Present),
        }
    }
}

/// Lists and watches the object. Starts again with a consistent list whenever a follower needs a more recent read.
async fn mirror(
    api: Arc<Api>,
    policy: FactPolicy,
    subject: Subject,
    state: watch::Sender<State>,
    mut wanted: watch::Receiver<Instant>,
) {
    let (resource, path, name) = match &subject {
        Subject::Namespace(name) => ("namespaces", "/api/v1/namespaces", name),
        Subject::Owner { collection, name } => ("owners", collection.as_str(), name),
    };
    loop {
        let began = Instant::now();
        let feed = Feed::new(resource, path, "metadata.name", name).with_own_account();
        let sink = ObjectSink { state: &state, policy: &policy, subject: &subject, began };
        // Let the list finish before checking for newer requests. Otherwise a steady stream of new pods could cancel
        // every list.
        let superseded = async {
            drop(state.subscribe().wait_for(|state| state.read_since == Some(began)).await);
            wanted.wait_for(|since| *since > began).await.is_ok()
        };
        tokio::select! {
            () = feed.mirror(&api, sink, watch::channel(String::new()).1) => {}
            has_followers = superseded => if !has_followers { return },
        }
    }
}

#[derive(Deserialize)]
struct WireObject {
    metadata: CommonMetadata,
    spec: Option<WireSpec>,
}

#[derive(Deserialize)]
struct WireSpec {
    /// The `replicas` field, which can have any type in a custom resource.
    #[serde(default)]
    replicas: Value,
}

struct ObjectSink<'a> {
    state: &'a watch::Sender<State>,
    policy: &'a FactPolicy,
    subject: &'a Subject,
    /// A time before the feed's first list.
    began: Instant,
}

impl ObjectSink<'_> {
    fn set(&self, found: Option<WireObject>) {
        let object = found.map(|WireObject { metadata, spec }| {
            let version = metadata.version();
            let mut facts: Facts = match self.subject {
                Subject::Namespace(_) => namespace_labels(metadata.labels),
                Subject::Owner { .. } => {
                    let replicas = spec.and_then(|spec| spec.replicas.as_u64());
                    replicas.map(|count| (Fact::TopReplicas, count.to_string())).into_iter().collect()
                }
            };
            facts.retain(|fact, _| self.policy.allows(fact));
            Arc::new(Observed { version, facts })
        });
        self.state.send_replace(State { object, read_since: Some(self.began), is_current: true, failure: None });
    }
}

fn namespace_labels(labels: BTreeMap<String, String>) -> Facts {
    labels.into_iter().map(|(key, value)| (Fact::NamespaceLabel(key), value)).collect()
}

impl Sink for ObjectSink<'_> {
    type Item = WireObject;
    const LIST_MAY_BE_STALE: bool = false;

    fn listed(&mut self, mut objects: Vec<WireObject>) -> Result<(), Failure> {
        self.set(objects.pop());
        Ok(())
    }

    fn changed(&mut self, object: WireObject, deleted: bool) -> Result<(), Failure> {
        self.set((!deleted).then_some(object));
        Ok(())
    }

    fn interrupted(&mut self) {
        self.state.send_if_modified(|state| std::mem::take(&mut state.is_current));
    }

    fn failed(&mut self, failure: &Failure) {
        self.state.send_if_modified(|state| state.failure.replace(failure.clone()).as_ref() != Some(failure));
    }
}
