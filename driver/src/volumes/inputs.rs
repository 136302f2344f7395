//! Follows every source of one volume, and gathers them whenever one changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::select_all;
use tokio::sync::watch;
use tokio::time::Instant;

use super::blocked::{Blocked, Cause};
use super::context::Context;
use crate::backoff::Pace;
use crate::cluster::{Answer, Identity, NodeState, PodFacts, PodProblem, PodWatch, Subscription};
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

/// It sets no timer: `phase::retry` decides when to call `gather_again`.
pub struct Inputs {
    context: Arc<Context>,
    pod: PodIdentity,
    spec: Arc<Spec>,
    identity: Identity,
    is_first_publish: bool,
    pod_watch: PodWatch,
    node_watch: Option<watch::Receiver<NodeState>>,
    /// Empty until the pod is known to exist.
    objects: Vec<Subscription>,
    /// The pod and the Node as they were last gathered, which their changes are compared with.
    last_pod: Option<Arc<PodFacts>>,
    last_node: Option<Arc<Node>>,
    /// When the newest change among the objects was noticed. `None` until all of them have been read once.
    last_noticed: Option<Instant>,
    /// The chain, and the time from which its answers are fresh.
    chain: Option<(Arc<Chain>, Instant)>,
    /// When the chain was last found broken or unreadable and is wanted again.
    chain_since: Option<Instant>,
    /// Whether to gather without waiting for a change.
    is_due: bool,
}

impl Inputs {
    pub fn new(
        context: Arc<Context>,
        pod: PodIdentity,
        spec: Arc<Spec>,
        token: Option<Token>,
        is_first_publish: bool,
    ) -> Self {
        Self {
            pod_watch: context.cluster.pods.watch(&pod),
            node_watch: spec.needs_node().then(|| context.cluster.node.watch()),
            identity: Identity::of_pod(&pod, token),
            context,
            pod,
            spec,
            is_first_publish,
            objects: Vec::new(),
            last_pod: None,
            last_node: None,
            last_noticed: None,
            chain: None,
            chain_since: None,
            is_due: true,
        }
    }

    pub fn renew(&self, token: Token) {
        if self.identity.renew(token) {
            self.objects.iter().for_each(Subscription::token_renewed);
        }
    }

    pub fn is_pod_deleting(&self) -> bool {
        self.last_pod.as_ref().is_some_and(|pod| pod.deleting)
    }

    /// Makes `next` gather even if nothing has changed, and read the owners again unless their chain is complete.
    pub fn gather_again(&mut self) {
        self.is_due = true;
        if self.chain.as_ref().is_none_or(|(chain, _)| chain.broken.is_some()) {
            self.chain_since = Some(Instant::now());
        }
    }

    /// Waits for the next state of the sources. Dropping this loses no change.
    pub async fn next(&mut self, pace: Pace) -> Update {
        // A `never` volume that is made from its first reads does not come back here, and so opens no watch.
        if self.last_noticed.is_some() {
            self.objects.iter().for_each(Subscription::follow);
        }
        loop {
            self.objects.iter_mut().for_each(|object| object.set_pace(pace));
            while !self.is_due {
                self.is_due = self.changed().await;
            }
            // Boxed, so that an idle volume does not carry room for requests.
            let update = Box::pin(self.gather()).await;
            self.is_due = false;
            if let Some(update) = update {
                return update;
            }
        }
    }

    /// Waits for a change of any source, and says whether the volume depends on what has changed.
    async fn changed(&mut self) -> bool {
        let Self { spec, pod_watch, node_watch, objects, last_pod, last_node, .. } = self;
        let node_changed = async {
            let node = node_watch.as_mut()?;
            node.changed().await.ok()?;
            Some(node.borrow().clone())
        };
        let object_changed = async {
            let changes: Vec<_> = objects.iter_mut().map(|object| Box::pin(object.changed())).collect();
            if changes.is_empty() { None } else { Some(select_all(changes).await.1) }
        };
        tokio::select! {
            pod = pod_watch.changed() => last_pod.as_ref().zip(pod).is_none_or(|(old, new)| {
                old.deleting != new.deleting || spec.dependencies().pod_differs(&old.source, &new.source)
            }),
            Some(node) = node_changed => {
                last_node.as_ref().zip(node.ok()).is_none_or(|(old, new)| spec.dependencies().node_differs(old, &new))
            }
            Some(_) = object_changed => true,
        }
    }

    /// `None` while a first read is under way.
    async fn gather(&mut self) -> Option<Update> {
        let pod = self.pod_watch.current().await;
        self.last_pod = pod.as_ref().ok().cloned();
        let pod = match pod {
            Ok(pod) => pod,
            Err(problem) => return Some(without_pod(problem)),
        };
        if self.objects.is_empty() {
            let cache = &self.context.cluster.cache;
            let subscribe = |name| cache.subscribe(&self.pod.namespace, name, &self.identity, self.is_first_publish);
            self.objects = self.spec.objects().iter().map(subscribe).collect();
        }
        let chain = self.chain(&pod).await;
        // Nothing below waits, so these are the newest of each.
        let node = self.node_watch.as_mut().map(|node| node.borrow_and_update().clone()).transpose();
        self.last_node = node.clone().ok().flatten();
        let node = node.map_err(|failure| Blocked::unread(Cause::NodeUnread, "the pod's Node", &failure));
        let (objects, noticed) = self.objects()?;
        // The chain comes first, because it is the one source that is read again only if it is the cause.
        let gathered = chain.and_then(|chain| Ok(Gathered { pod, chain, objects: objects?, node: node?, noticed }));
        Some(gathered.map_or_else(Update::Blocked, Update::Ready))
    }

    async fn chain(&mut self, pod: &PodFacts) -> Result<Option<Arc<Chain>>, Blocked> {
        if !self.spec.needs_chain() {
            return Ok(None);
        }
        let since = self.chain_since.map_or(pod.references_seen, |since| since.max(pod.references_seen));
        if self.chain.take_if(|(_, fresh_from)| *fresh_from != since).is_some() || self.chain.is_none() {
            let chain = self.context.cluster.owners.chain(&pod.namespace, &pod.source, since).await;
            let chain = chain.map_err(|failure| Blocked::unread(Cause::OwnersUnread, "the pod's owners", &failure))?;
            self.chain = Some((Arc::new(chain), since));
        }
        Ok(self.chain.as_ref().map(|(chain, _)| chain.clone()))
    }

    /// The objects that exist, and when the newest change among them was noticed.
    fn objects(&mut self) -> Option<(Result<Objects, Blocked>, Instant)> {
        // Taking a reading marks it as seen. One that is left unseen would end the next wait for a change at once, so
        // all are taken even if the first is not there yet.
        let readings: Vec<_> = self.objects.iter_mut().map(Subscription::reading).collect();
        let readings: Vec<_> = readings.into_iter().collect::<Option<_>>()?;
        let newest = readings.iter().map(|reading| reading.noticed).max();
        let is_news = std::mem::replace(&mut self.last_noticed, newest) != newest;
        let noticed = newest.filter(|_| is_news).unwrap_or_else(Instant::now);

        let (mut objects, mut forbidden, mut blocked) = (Objects::new(), Vec::new(), None);
        for (name, reading) in self.objects.iter().map(Subscription::object).zip(readings) {
            match reading.answer {
                Answer::Present(cached) => drop(objects.insert(name.clone(), cached.object.clone())),
                Answer::Absent => {}
                Answer::Forbidden => forbidden.push(name.clone()),
                Answer::TooLarge(exceeded) => {
                    blocked = Some(Blocked::new(Cause::ObjectTooLarge, format!("{name} is {exceeded}")))
                }
                Answer::Failed(failure) => {
                    blocked = blocked.or_else(|| Some(Blocked::unread(Cause::ObjectUnread, name, &failure)))
                }
            }
        }
        if !forbidden.is_empty() {
            blocked = Some(Blocked::forbidden(&self.pod, &forbidden));
        }
        Some((blocked.map_or(Ok(objects), Err), noticed))
    }
}

fn without_pod(problem: PodProblem) -> Update {
    match problem {
        PodProblem::Gone => Update::PodGone,
        PodProblem::Mismatch => Update::Blocked(Blocked::new(
            Cause::Invalid,
            "the pod with this UID has another name, namespace, service account or node: check that the CSIDriver has \
             podInfoOnMount, and the driver's --node-name",
        )),
        PodProblem::Api(failure) => Update::Blocked(Blocked::unread(Cause::PodUnread, "the pod", &failure)),
    }
}

type Objects = BTreeMap<ObjectName, Arc<Object>>;
