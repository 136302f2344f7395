//! Follows every source of one volume, and gathers them whenever one changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::select_all;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Volumes;
use super::blocked::{Blocked, Reason};
use crate::backoff::{self, POLL, URGENT_POLL, at};
use crate::cluster::{Access, Credential, NodeState, PodFacts, PodProblem, PodWatch, Subscription};
use crate::request::{PodIdentity, Spec, Token};
use crate::source::{Chain, Digest, Digester, Node, Object, ObjectName};

/// One version of each source.
pub struct Gathered {
    pub pod: Arc<PodFacts>,
    pub node: Option<Arc<Node>>,
    pub chain: Option<Arc<Chain>>,
    pub objects: BTreeMap<ObjectName, Arc<Object>>,
    /// When the driver first had word of the change.
    pub noticed: Instant,
}

impl Gathered {
    /// Equal for volumes of one namespace whose objects hold the same data.
    pub fn pool(&self) -> Digest {
        let mut key = Digester::default();
        key.field(&self.pod.namespace);
        for (name, object) in &self.objects {
            key.field(name.kind.resource()).field(&name.name).field(object.data.len().to_le_bytes());
            for (name, value) in &object.data {
                key.field(name).digest(value.digest());
            }
        }
        key.finish()
    }
}

pub enum Update {
    Ready(Gathered),
    Blocked(Blocked),
    PodGone,
}

pub struct Sources {
    volumes: Arc<Volumes>,
    pod: PodIdentity,
    spec: Arc<Spec>,
    credential: Arc<Credential>,
    pod_watch: PodWatch,
    node: Option<watch::Receiver<NodeState>>,
    /// Empty until the pod is known to exist.
    objects: Vec<Subscription>,
    /// The chain, and the time from which its answers are fresh.
    chain: Option<(Arc<Chain>, Instant)>,
    chain_since: Option<Instant>,
    waiting: bool,
    deleting: bool,
    due: Due,
    /// Of the objects, when they were last gathered.
    last_noticed: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Due {
    Now,
    At(Instant),
    OnChange,
}

impl Sources {
    pub fn new(volumes: Arc<Volumes>, pod: PodIdentity, spec: Arc<Spec>, token: Option<Token>, waiting: bool) -> Self {
        Self {
            pod_watch: volumes.cluster.pods.watch(&pod),
            node: spec.needs_node().then(|| volumes.cluster.node.watch()),
            credential: Arc::new(Credential::new(token)),
            volumes,
            pod,
            spec,
            objects: Vec::new(),
            chain: None,
            chain_since: None,
            waiting,
            deleting: false,
            due: Due::Now,
            last_noticed: None,
        }
    }

    pub fn renew(&self, token: Token) {
        if self.credential.renew(token) {
            self.objects.iter().for_each(Subscription::token_renewed);
        }
    }

    pub fn stop_waiting(&mut self) {
        self.waiting = false;
        self.objects.iter_mut().for_each(|object| object.set_waiting(false));
    }

    pub fn is_pod_deleting(&self) -> bool {
        self.deleting
    }

    /// Gathers again at `time`, even if nothing has changed.
    pub fn retry_at(&mut self, time: Instant) {
        self.due = Due::At(time);
    }

    /// No watch reports on owners, so a broken chain that blocks the volume is read again.
    pub fn retry_broken_chain(&mut self) {
        if self.chain.as_ref().is_some_and(|(chain, _)| chain.broken.is_some()) {
            self.retry_chain(if self.waiting { URGENT_POLL } else { POLL });
        }
    }

    fn retry_chain(&mut self, delay: std::time::Duration) {
        self.chain_since = Some(Instant::now());
        self.retry_at(Instant::now() + delay.mul_f64(backoff::jitter()));
    }

    /// Waits for the next state of the sources. Dropping this loses no change.
    pub async fn next(&mut self) -> Update {
        // A `never` volume that is made from its first reads does not come back here, and so opens no watch.
        if self.last_noticed.is_some() {
            self.objects.iter().for_each(Subscription::follow);
        }
        loop {
            if self.due != Due::Now {
                self.changed().await;
                self.due = Due::Now;
            }
            // Boxed, so that an idle volume does not carry room for requests.
            let update = Box::pin(self.gather()).await;
            if self.due == Due::Now {
                self.due = Due::OnChange;
            }
            if let Some(update) = update {
                return update;
            }
        }
    }

    async fn changed(&mut self) {
        let Self { pod_watch, node, objects, due, .. } = self;
        let time = if let Due::At(time) = *due { Some(time) } else { None };
        tokio::select! {
            () = pod_watch.changed() => {}
            Some(()) = async { node.as_mut()?.changed().await.ok() } => {}
            Some(()) = at(time) => {}
            Some(_) = async {
                let changes: Vec<_> = objects.iter_mut().map(|object| Box::pin(object.changed())).collect();
                if changes.is_empty() { None } else { Some(select_all(changes).await.1) }
            } => {}
        }
    }

    /// `None` while a first read is under way.
    async fn gather(&mut self) -> Option<Update> {
        let pod = match self.pod_watch.current().await {
            Ok(pod) => pod,
            Err(problem) => return Some(self.without_pod(problem)),
        };
        self.deleting = pod.deleting;
        if self.objects.is_empty() {
            let cache = &self.volumes.cluster.cache;
            self.objects = self
                .spec
                .objects()
                .iter()
                .map(|name| cache.subscribe(&self.pod, name, &self.credential, self.waiting))
                .collect();
        }
        let chain = self.chain(&pod).await;
        // Nothing below waits, so these are the newest of each.
        let node = self.node.as_mut().map(|node| node.borrow_and_update().clone()).transpose();
        let node = node.map_err(|failure| Blocked::unread("the pod's Node", &failure));
        let (objects, noticed) = self.objects()?;
        let gathered = objects.and_then(|objects| Ok(Gathered { pod, node: node?, chain: chain?, objects, noticed }));
        Some(gathered.map_or_else(Update::Blocked, Update::Ready))
    }

    fn without_pod(&mut self, problem: PodProblem) -> Update {
        match problem {
            PodProblem::Gone => Update::PodGone,
            PodProblem::Mismatch => Update::Blocked(Blocked::new(
                Reason::Invalid,
                "the pod with this UID has another name, namespace, service account or node: check that the CSIDriver \
                 has podInfoOnMount, and the driver's --node-name",
            )),
            PodProblem::Api(failure) => {
                // The watch of the node's pods also ends this, as soon as it is back.
                self.retry_at(
                    Instant::now() + if self.waiting { URGENT_POLL } else { POLL }.mul_f64(backoff::jitter()),
                );
                Update::Blocked(Blocked::unread("the pod", &failure))
            }
        }
    }

    async fn chain(&mut self, pod: &PodFacts) -> Result<Option<Arc<Chain>>, Blocked> {
        if !self.spec.needs_chain() {
            return Ok(None);
        }
        let since = self.chain_since.map_or(pod.references_seen, |since| since.max(pod.references_seen));
        if self.chain.as_ref().is_none_or(|(_, fresh_from)| *fresh_from != since) {
            match self.volumes.cluster.owners.chain(&pod.namespace, &pod.source, since).await {
                Ok(chain) => self.chain = Some((Arc::new(chain), since)),
                Err(failure) => {
                    self.retry_chain(if self.waiting { URGENT_POLL } else { backoff::OUTAGE });
                    return Err(Blocked::unread("the pod's owners", &failure));
                }
            }
        }
        Ok(self.chain.as_ref().map(|(chain, _)| chain.clone()))
    }

    /// The objects that exist, and when the newest change among them was noticed.
    fn objects(&mut self) -> Option<(Result<Objects, Blocked>, Instant)> {
        // Each is looked at before any is given up on, or the next `changed` would return at once.
        let readings: Vec<_> = self.objects.iter_mut().map(Subscription::reading).collect();
        let readings: Vec<_> = readings.into_iter().collect::<Option<_>>()?;
        let newest = readings.iter().map(|reading| reading.noticed).max();
        let is_news = std::mem::replace(&mut self.last_noticed, newest) != newest;
        let noticed = newest.filter(|_| is_news).unwrap_or_else(Instant::now);

        let (mut objects, mut forbidden, mut blocked) = (Objects::new(), Vec::new(), None);
        for (name, reading) in self.objects.iter().map(Subscription::object).zip(readings) {
            match reading.access {
                Access::Present(cached) => drop(objects.insert(name.clone(), cached.object.clone())),
                Access::Absent => {}
                Access::Forbidden => forbidden.push(name.clone()),
                Access::TooLarge(exceeded) => {
                    blocked = Some(Blocked::new(Reason::Limit, format!("{name} is {exceeded}")))
                }
                Access::Failed(failure) => blocked = blocked.or_else(|| Some(Blocked::unread(name, &failure))),
            }
        }
        if !forbidden.is_empty() {
            blocked = Some(Blocked::forbidden(&self.pod, &forbidden));
        }
        Some((blocked.map_or(Ok(objects), Err), noticed))
    }
}

type Objects = BTreeMap<ObjectName, Arc<Object>>;
