//! Follows every source of one volume, and gathers them whenever one changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::select_all;
use tokio::sync::watch;
use tokio::time::Instant;

use super::blocked::{Blocked, Cause};
use super::chain::ChainInput;
use super::context::Context;
use crate::backoff::Pace;
use crate::cluster::{Answer, Cached, Failure, Identity, NodeState, PodFacts, PodProblem, PodWatch, Subscription};
use crate::request::{PodIdentity, Spec, Token};
use crate::source::{Chain, Node, ObjectName};

/// One version of each source.
pub struct Gathered {
    pub pod: Arc<PodFacts>,
    pub node: Option<Arc<Node>>,
    pub chain: Option<Arc<Chain>>,
    pub is_chain_in_doubt: bool,
    pub objects: Objects,
    /// When the driver first had word of the change.
    pub noticed: Instant,
    /// For `Group::order`.
    pub order: u64,
}

/// Those of a volume's objects that exist.
pub type Objects = BTreeMap<ObjectName, Arc<Cached>>;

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
    chain: ChainInput,
    /// Whether to gather without waiting for a change.
    is_due: bool,
}

impl Inputs {
    /// `taken_back` is there for a volume that an earlier run mounted.
    pub fn new(
        context: Arc<Context>,
        pod: PodIdentity,
        spec: Arc<Spec>,
        token: Option<Token>,
        taken_back: Option<ChainInput>,
    ) -> Self {
        Self {
            pod_watch: context.cluster.pods.watch(&pod),
            node_watch: spec.needs_node().then(|| context.cluster.node.watch()),
            identity: Identity::of_pod(&pod, token),
            context,
            pod,
            spec,
            is_first_publish: taken_back.is_none(),
            objects: Vec::new(),
            last_pod: None,
            last_node: None,
            last_noticed: None,
            chain: taken_back.unwrap_or_default(),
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
        self.chain.read_again();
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
            let update = Box::pin(self.gather(pace)).await;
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
            Some(node.borrow().node.clone())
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
    async fn gather(&mut self, pace: Pace) -> Option<Update> {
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
        let chain = match self.spec.needs_chain() {
            true => self.chain.current(&self.context.cluster.owners, &pod).await.map(Some),
            false => Ok(None),
        };
        // Nothing below waits, so these are the newest of each.
        let ((node, objects), order) = self.context.clone().in_order(|| (self.node(pace), self.objects()));
        self.last_node = node.clone().ok().flatten();
        let (objects, noticed) = objects?;
        let is_chain_in_doubt = self.chain.is_in_doubt();
        // The chain comes first, because it is the one source that is read again only if it is the cause.
        let gathered = chain.and_then(|chain| {
            Ok(Gathered { pod, chain, is_chain_in_doubt, objects: objects?, node: node?, noticed, order })
        });
        Some(gathered.map_or_else(Update::Blocked, Update::Ready))
    }

    fn node(&mut self, pace: Pace) -> Result<Option<Arc<Node>>, Blocked> {
        let Some(watch) = &mut self.node_watch else { return Ok(None) };
        let NodeState { node, is_current } = watch.borrow_and_update().clone();
        let node = match node {
            // A mounted volume catches up later. A pod that is about to start would keep the old labels.
            Ok(_) if !is_current && pace == Pace::Urgent => {
                Err(Failure::Unavailable("its watch has broken".to_owned()))
            }
            other => other,
        };
        node.map(Some).map_err(|failure| Blocked::unread(Cause::NodeUnread, "the pod's Node", &failure))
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
                Answer::Present(cached) => drop(objects.insert(name.clone(), cached)),
                Answer::Absent => {}
                Answer::Forbidden => forbidden.push(name.clone()),
                Answer::TooLarge(exceeded) => {
                    blocked = Some(Blocked::new(Cause::ObjectTooLarge, format!("{name} is {exceeded}")))
                }
                Answer::Failed(Failure::Unauthorized) => {
                    blocked = Some(Blocked::token_refused(&self.pod, self.identity.is_expired()));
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
        PodProblem::Unreadable => Update::Blocked(Blocked::new(
            Cause::Invalid,
            "the pod has a field of a form that the driver cannot read: ask the administrator to upgrade the driver",
        )),
        PodProblem::Api(failure) => Update::Blocked(Blocked::unread(Cause::PodUnread, "the pod", &failure)),
    }
}
