//! Mirrors the pods of the driver's node, with one watch for all of them.

mod facts;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::facts::Pod;
pub use self::facts::PodFacts;
use super::api::{Api, Failure, Query, Verb, collection, escape, parse};
use super::feed::{Feed, Sink};
use crate::request::PodIdentity;

/// How far the watch may lag behind kubelet's before the driver asks the API server directly.
const LAG: Duration = Duration::from_secs(1);
const RELIST_DEADLINE: Duration = Duration::from_secs(5);

pub struct Pods {
    mirror: Arc<Mirror>,
    _task: AbortOnDropHandle<()>,
}

struct Mirror {
    api: Arc<Api>,
    node: String,
    /// By UID. An entry is `None` while a volume waits for a pod that the watch does not show.
    pods: Mutex<HashMap<String, watch::Sender<Option<Arc<PodFacts>>>>>,
    relist: Notify,
}

pub enum PodProblem {
    Gone,
    /// The publish describes the pod otherwise than the API server does.
    Mismatch,
    Api(Failure),
}

impl Pods {
    pub fn start(api: Arc<Api>, node: &str) -> Self {
        let feed = Feed::new("pods", "/api/v1/pods", "spec.nodeName", node);
        let mirror = Arc::new(Mirror { api, node: node.to_owned(), pods: Mutex::default(), relist: Notify::new() });
        let own = mirror.clone();
        let task = tokio::spawn(async move { feed.mirror(&own.api, &*own, &own.relist).await });
        Self { mirror, _task: AbortOnDropHandle::new(task) }
    }

    pub fn get(&self, uid: &str) -> Option<Arc<PodFacts>> {
        self.mirror.pods.lock().get(uid)?.borrow().clone()
    }

    pub fn watch(&self, pod: &PodIdentity) -> PodWatch {
        let facts = self.mirror.pods.lock().entry(pod.uid.clone()).or_default().subscribe();
        PodWatch { mirror: self.mirror.clone(), pod: pod.clone(), facts, seen: false }
    }
}

pub struct PodWatch {
    mirror: Arc<Mirror>,
    pod: PodIdentity,
    facts: watch::Receiver<Option<Arc<PodFacts>>>,
    seen: bool,
}

impl PodWatch {
    /// Waits for any change of the pod, and gives the pod if it still exists.
    pub async fn changed(&mut self) -> Option<Arc<PodFacts>> {
        // The sender stays for as long as this receiver does.
        drop(self.facts.changed().await);
        self.facts.borrow().clone()
    }

    pub async fn current(&mut self) -> Result<Arc<PodFacts>, PodProblem> {
        let known = self.facts.borrow_and_update().clone();
        let facts = match known {
            Some(facts) => facts,
            None if self.seen => return Err(PodProblem::Gone),
            None => Box::pin(self.search()).await?,
        };
        self.seen = true;
        let PodIdentity { namespace, name, service_account, .. } = &self.pod;
        let same = (&facts.namespace, &facts.source.name, &facts.service_account) == (namespace, name, service_account);
        if same { Ok(facts) } else { Err(PodProblem::Mismatch) }
    }

    async fn seen_within(&mut self, time: Duration) -> Option<Arc<PodFacts>> {
        timeout(time, self.facts.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }

    /// Tells a pod that is gone from a watch that is behind. The answer is not kept: the watch could then undo it.
    async fn search(&mut self) -> Result<Arc<PodFacts>, PodProblem> {
        if let Some(facts) = self.seen_within(LAG).await {
            return Ok(facts);
        }
        let uri = format!("{}/{}", collection(&self.pod.namespace, "pods"), escape(&self.pod.name));
        match self.mirror.api.fetch_own(&Query::new(Verb::Get, "pods", uri)).await.and_then(|body| parse::<Pod>(&body))
        {
            Ok(pod) if pod.metadata.uid != self.pod.uid => return Err(PodProblem::Gone),
            Ok(pod) if pod.spec.node_name != self.mirror.node => return Err(PodProblem::Mismatch),
            Ok(_) if self.facts.borrow().is_some() => {}
            Ok(_) => self.mirror.relist.notify_waiters(),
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
        self.facts = watch::channel(None).1;
        if pods.get(&self.pod.uid).is_some_and(is_unused) {
            pods.remove(&self.pod.uid);
        }
    }
}

fn is_unused(entry: &watch::Sender<Option<Arc<PodFacts>>>) -> bool {
    entry.receiver_count() == 0 && entry.borrow().is_none()
}

impl Mirror {
    fn set(&self, pod: Pod) {
        let mut pods = self.pods.lock();
        let entry = pods.entry(pod.metadata.uid.clone()).or_default();
        entry.send_modify(|facts| *facts = Some(Arc::new(PodFacts::new(pod, facts.as_deref()))));
    }

    fn forget(&self, uid: &str) {
        let mut pods = self.pods.lock();
        let Some(entry) = pods.get(uid) else { return };
        entry.send_if_modified(|facts| facts.take().is_some());
        if is_unused(entry) {
            pods.remove(uid);
        }
    }
}

impl Sink for &Mirror {
    type Listed = Pod;
    type Watched = Pod;
    const LIST_METADATA_ONLY: bool = false;
    const WATCH_METADATA_ONLY: bool = false;
    const LIST_MAY_BE_STALE: bool = false;

    fn listed(&mut self, pods: Vec<Pod>) {
        let mut gone: HashSet<_> = self.pods.lock().keys().cloned().collect();
        for pod in pods {
            gone.remove(&pod.metadata.uid);
            self.set(pod);
        }
        gone.iter().for_each(|uid| self.forget(uid));
    }

    fn changed(&mut self, pod: Pod, deleted: bool) -> Result<(), Failure> {
        if deleted {
            self.forget(&pod.metadata.uid)
        } else {
            self.set(pod)
        }
        Ok(())
    }
}
