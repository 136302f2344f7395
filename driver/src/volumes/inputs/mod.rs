//! Follows every source of one volume, and gathers their current versions whenever one of them changes.

mod chain;
mod facts;
mod immutable;

use std::collections::BTreeMap;
use std::sync::Arc;

use downward_csi_model::call::{PodIdentity, Target};
use downward_csi_model::render::{OtherFacts, Problem};
use downward_csi_model::source::{Chain, Digest, Digester, ObjectName};
use downward_csi_model::spec::Spec;
use futures::future::select_all;
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) use self::chain::ChainInput;
use self::facts::FactInputs;
pub(crate) use self::immutable::Kept;
use super::admission::{Ticket, admit, unmounted};
use super::blocked::{Blocked, Cause};
use crate::backoff::Pace;
use crate::budget::{Charge, Holder};
use crate::cluster::{
    Answer, Cached, Fresh, Identity, NodeFacts, NodeState, PodFacts, PodProblem, PodWatch, Subscription,
};
use crate::context::Context;
use crate::kube::Failure;

/// The approximate memory that the driver uses for each object that a volume reads. The object itself is counted by the
/// cache, once for all volumes.
pub const SUBSCRIPTION_OVERHEAD: u64 = 1 << 10;

/// The first minor version of Kubernetes in which kubelet supports `fileKeyRef` by default.
const FIRST_WITH_ENV_FILES: u32 = 35;

/// One version of each source.
#[derive(Clone)]
pub struct Gathered {
    /// The volume's spec, with its built-in sources looked up in the pod.
    pub spec: Arc<Spec>,
    /// A digest of the principals that read the objects.
    pub readers: Digest,
    pub pod: Arc<PodFacts>,
    pub node: Option<Arc<NodeFacts>>,
    pub chain: Option<Arc<Chain>>,
    pub is_chain_in_doubt: bool,
    pub facts: OtherFacts,
    pub objects: Objects,
    /// The objects that the volume keeps because they are immutable.
    pub kept: Vec<ObjectName>,
    /// When the driver first learned of the change.
    pub noticed: Instant,
    /// The sequence number from `Context::in_order`, which orders snapshots by when their sources were read.
    pub order: u64,
}

/// A volume's objects, without those that do not exist.
pub type Objects = BTreeMap<ObjectName, Arc<Cached>>;

pub enum Update {
    Ready(Gathered),
    Blocked(Blocked),
    /// The pod has been deleted, or has finished.
    PodGone,
    /// No source of the mounted files can ever change again.
    Final,
}

/// Why a volume's inputs are being created.
pub enum Start {
    FirstPublish,
    /// A dry run of a first publish. Nothing will be written, so no memory is reserved for the pod.
    Trial,
    /// An earlier run mounted the volume.
    TakenBack(ChainInput, Kept),
}

/// The sources of one volume. This sets no retry timer: `phase::retry` decides when to call `gather_again`.
pub struct Inputs {
    context: Arc<Context>,
    pod: PodIdentity,
    target: Target,
    /// The volume's spec. Its built-in sources are resolved only once `readers` is set.
    spec: Arc<Spec>,
    identity: Identity,
    /// The value of `Gathered::readers`. `None` until the pod is known to exist and the volume has subscribed to its
    /// sources.
    readers: Option<Digest>,
    /// The memory charge for the built-in sources and their subscriptions, which cannot be worked out from the
    /// attributes.
    charge: Charge,
    is_first_publish: bool,
    needs_admission: bool,
    /// Held from the pod's admission until this volume's first attempt at a snapshot is over.
    ticket: Option<Ticket>,
    kept: Kept,
    pod_watch: PodWatch,
    node_watch: Option<watch::Receiver<NodeState>>,
    objects: Vec<Subscription>,
    /// The pod and the Node as they were last gathered, for detecting relevant changes.
    last_pod: Option<Arc<PodFacts>>,
    last_node: Option<Arc<NodeFacts>>,
    /// When the newest change among the objects was noticed. `None` until all of them have been read once.
    last_noticed: Option<Instant>,
    chain: ChainInput,
    facts: FactInputs,
    /// Whether any unmounted volume of the pod has a `${top:...}` reference. `None` until the answer is first needed.
    pod_needs_top: Option<bool>,
    /// Whether to gather without waiting for a change.
    is_due: bool,
}

impl Inputs {
    pub fn new(
        context: Arc<Context>,
        pod: PodIdentity,
        target: Target,
        spec: Arc<Spec>,
        identity: Identity,
        start: Start,
    ) -> Self {
        let needs_admission = matches!(start, Start::FirstPublish);
        let (is_first_publish, chain, kept) = match start {
            Start::FirstPublish | Start::Trial => (true, ChainInput::default(), Kept::default()),
            Start::TakenBack(chain, kept) => (false, chain, kept),
        };
        Self {
            pod_watch: context.cluster.pods.watch(&pod),
            node_watch: None,
            identity,
            readers: None,
            charge: context.budget.charge(&pod.namespace, Holder::Cache),
            context,
            pod,
            target,
            spec,
            is_first_publish,
            needs_admission,
            ticket: None,
            kept,
            objects: Vec::new(),
            last_pod: None,
            last_node: None,
            last_noticed: None,
            chain,
            facts: FactInputs::default(),
            pod_needs_top: None,
            is_due: true,
        }
    }

    /// Tells the subscriptions that the identity has a new token.
    pub fn token_renewed(&self) {
        self.objects.iter().for_each(Subscription::token_renewed);
    }

    /// Releases the volume's memory reservation. Call this when the volume is blocked by something other than memory.
    pub fn release_room(&mut self) {
        self.ticket.take().into_iter().for_each(Ticket::release);
    }

    /// Releases the reservation, and stops following the immutable objects. Call this when the first snapshot is
    /// mounted.
    pub fn published(&mut self) {
        self.release_room();
        self.objects.retain(|subscription| !self.kept.objects.contains_key(subscription.object()));
    }

    pub fn is_pod_deleting(&self) -> bool {
        self.last_pod.as_ref().is_some_and(|pod| pod.deleting)
    }

    /// Makes `next` gather even if nothing has changed, and read the owners again unless their chain is complete.
    pub fn gather_again(&mut self) {
        self.is_due = true;
        self.chain.read_again();
    }

    /// Waits for the next state of the sources. This is cancel-safe: dropping the future loses no change.
    pub async fn next(&mut self, pace: Pace) -> Update {
        // Start watching only after the first reads. A `never` volume that mounts from those reads never opens a watch.
        if self.last_noticed.is_some() {
            self.objects.iter().for_each(Subscription::follow);
        }
        loop {
            self.objects.iter_mut().for_each(|object| object.set_pace(pace));
            while !self.is_due {
                self.is_due = self.changed(pace).await;
            }
            // Boxed, so that an idle volume's future does not reserve memory for requests.
            let update = Box::pin(self.gather(pace)).await;
            self.is_due = false;
            if let Some(update) = update {
                return update;
            }
        }
    }

    /// Waits until any source changes. Returns true if the volume depends on what changed.
    async fn changed(&mut self, pace: Pace) -> bool {
        let Self { target, spec, pod_watch, node_watch, objects, last_pod, last_node, chain, facts, .. } = self;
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
                (old.deleting, old.is_finished) != (new.deleting, new.is_finished)
                    || spec.dependencies().pod_differs((&old.source, &old.details), (&new.source, &new.details))
                    || (spec.has_from() && old.sub_paths(target.volume()) != new.sub_paths(target.volume()))
            }),
            Some(node) = node_changed => last_node.as_ref().zip(node.ok()).is_none_or(|(old, new)| {
                spec.dependencies().node_differs((&old.source, &old.allocatable), (&new.source, &new.allocatable))
            }),
            Some(_) = object_changed => true,
            Some(()) = facts.changed(pace) => true,
            Some(()) = chain.completed_elsewhere(target.pod_uid()) => true,
        }
    }

    /// Collects the current version of every source. Returns `None` while the first read of a source is in progress.
    async fn gather(&mut self, pace: Pace) -> Option<Update> {
        let pod = self.pod_watch.current().await;
        self.last_pod = pod.as_ref().ok().cloned();
        let pod = match pod {
            Ok(pod) if pod.is_finished => return Some(Update::PodGone),
            Ok(pod) => pod,
            Err(problem) => return Some(without_pod(problem)),
        };
        if self.needs_admission {
            match admit(&self.context, &pod, &self.target, &self.identity).await {
                Ok(ticket) => (self.ticket, self.needs_admission) = (Some(ticket), false),
                Err(exceeded) => return Some(Update::Blocked(Blocked::no_room_for_pod(exceeded))),
            }
        }
        let readers = match self.readers.map_or_else(|| self.subscribe(&pod), Ok) {
            Ok(readers) => *self.readers.insert(readers),
            Err(blocked) => return Some(Update::Blocked(blocked)),
        };
        let chain = match self.spec.needs_chain() {
            true => self.chain.current(&self.context.cluster.owners, &pod).await.map(Some),
            false => Ok(None),
        };
        let chain = match chain {
            Ok(chain) => self.follow_facts(&pod, chain.as_deref(), pace).await.map(|()| chain),
            unread => unread,
        };
        // Nothing below awaits, so these are the newest versions of all the sources at one moment.
        let context = self.context.clone();
        let ((node, objects, facts), order) = context
            .in_order(|| (self.node(pace), self.objects(pace), self.facts.take(&context.policy, &pod.namespace, pace)));
        self.last_node = node.clone().ok().flatten();
        let ((objects, noticed), facts) = objects.zip(facts)?;
        if let Some(loss) = self.kept.loss() {
            return Some(if self.kept.is_everything(&self.spec) { Update::Final } else { Update::Blocked(loss) });
        }
        let is_chain_in_doubt = self.chain.is_in_doubt();
        // Report the chain's error first, because the chain and the UIDs of namespaces are read again only if they are
        // the reported cause.
        let gathered = chain.and_then(|chain| {
            let spec = self.spec.clone();
            Ok(Gathered {
                spec,
                readers,
                pod,
                chain,
                is_chain_in_doubt,
                objects: objects?,
                kept: self.kept.names(),
                node: node?,
                facts: facts?,
                noticed,
                order,
            })
        });
        Some(gathered.map_or_else(Update::Blocked, Update::Ready))
    }

    /// Starts following the facts that the volume needs, once its chain of owners is good enough for a snapshot.
    async fn follow_facts(&mut self, pod: &Arc<PodFacts>, chain: Option<&Chain>, pace: Pace) -> Result<(), Blocked> {
        // A pod that waits for its top owner in one volume must not start with `null` for that owner in another.
        if let Some(broken) = chain.and_then(|chain| chain.broken.as_ref()).filter(|broken| broken.forbidden)
            && pace == Pace::Urgent
        {
            if self.pod_needs_top.is_none() {
                let volumes = unmounted(&self.context, pod, &self.target).await;
                self.pod_needs_top = Some(volumes.iter().any(|(_, spec)| spec.names_top()));
            }
            if self.pod_needs_top == Some(true) {
                return Err(Blocked::unrendered(Problem::top_forbidden(broken), chain));
            }
        }
        let since = self.is_first_publish.then_some(pod.first_seen);
        self.facts.prepare(&self.context.cluster, self.spec.fact_needs(), pod, chain, since).await
    }

    /// Resolves the built-in sources, and subscribes to the objects and the Node that the volume needs. Returns
    /// `Gathered::readers`.
    fn subscribe(&mut self, pod: &PodFacts) -> Result<Digest, Blocked> {
        let cluster = &self.context.cluster;
        let spec = match self.spec.has_built_in_sources() {
            true => Arc::new(self.spec.with_volumes(&pod.volumes).map_err(|why| Blocked::new(Cause::Invalid, why))?),
            false => self.spec.clone(),
        };
        if let Some(name) = spec.env_volume() {
            pod.empty_dirs.check(name).map_err(|why| Blocked::new(Cause::Invalid, why))?;
        }
        let for_built_in = cluster.identity_for_built_in(&self.identity);
        let bytes = spec.built_in_objects().len() as u64 * SUBSCRIPTION_OVERHEAD + spec.built_in_bytes();
        if !self.is_first_publish {
            self.charge.set(bytes);
        } else if !spec.built_in_objects().is_empty() && for_built_in.lacks_token() {
            return Err(Blocked::no_token_for_built_in());
        } else if bytes > 0 {
            self.charge.grow(bytes).map_err(|exceeded| Blocked::new(Cause::Memory, exceeded))?;
        }

        let fresh = if self.is_first_publish { Fresh::Since(pod.first_seen) } else { Fresh::ThisRun };
        let mut readers = Digester::default();
        // An object that is also named directly is only in the first set, so it is never read with the node's
        // permissions.
        for (names, identity) in [(spec.objects(), &self.identity), (spec.built_in_objects(), &for_built_in)] {
            let subscribe = |name| cluster.cache.subscribe(&self.pod.namespace, name, identity, fresh);
            self.objects.extend(names.iter().map(subscribe));
            if !names.is_empty() {
                identity.add_to(&mut readers);
            }
        }
        self.node_watch = (spec.needs_node() || spec.env_volume().is_some()).then(|| cluster.node.watch());
        self.spec = spec;
        Ok(readers.finish())
    }

    fn node(&mut self, pace: Pace) -> Result<Option<Arc<NodeFacts>>, Blocked> {
        let Some(watch) = &mut self.node_watch else { return Ok(None) };
        let NodeState { node, is_current } = watch.borrow_and_update().clone();
        let node = match node {
            // A mounted volume can catch up later, but a pod that is about to start would keep the stale labels.
            Ok(_) if !is_current && pace == Pace::Urgent => {
                Err(Failure::Unavailable("the driver's watch on the Node has failed".to_owned()))
            }
            other => other,
        };
        let node = node.map_err(|failure| Blocked::unread(Cause::NodeUnread, "the pod's Node", &failure))?;
        match node.kubelet_minor {
            Some(minor @ ..FIRST_WITH_ENV_FILES) if self.spec.env_volume().is_some() => {
                Err(Blocked::kubelet_too_old(minor))
            }
            _ => Ok(Some(node)),
        }
    }

    /// Returns the objects that exist, and when the newest change among them was noticed. Returns `None` until every
    /// object has been read.
    fn objects(&mut self, pace: Pace) -> Option<(Result<Objects, Blocked>, Instant)> {
        // Taking a reading marks it as seen, and an unseen reading would end the next wait for a change at once. So
        // take all the readings, even if the first is not ready yet.
        let readings: Vec<_> = self.objects.iter_mut().map(Subscription::reading).collect();
        let readings: Vec<_> = readings.into_iter().collect::<Option<_>>()?;
        let newest = readings.iter().map(|reading| reading.noticed).max();
        let is_news = std::mem::replace(&mut self.last_noticed, newest) != newest;
        let noticed = newest.filter(|_| is_news).unwrap_or_else(Instant::now);

        let (mut objects, mut forbidden, mut blocked) = (Objects::new(), Vec::new(), None);
        // Do not keep immutable objects before the volume is mounted: its pod may be waiting for one to be replaced.
        let is_mounted = pace == Pace::Relaxed;
        self.kept.objects.retain(|_, _| is_mounted);
        for (subscription, reading) in std::mem::take(&mut self.objects).into_iter().zip(readings) {
            let name = &subscription.object().clone();
            let is_kept =
                self.kept.take(&self.spec, name, &reading.answer, |read| self.context.cluster.cache.keep(read));
            if is_kept && is_mounted {
                continue;
            }
            self.objects.push(subscription);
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
                // A service account's 403 is `Answer::Forbidden`, so this 403 is for the node, and no Role for the pod
                // would help.
                Answer::Failed(Failure::Forbidden) => blocked = Some(Blocked::node_forbidden(name)),
                Answer::Failed(failure) => {
                    blocked = blocked.or_else(|| Some(Blocked::unread(Cause::ObjectUnread, name, &failure)))
                }
            }
        }
        self.objects.shrink_to_fit();
        objects.extend(self.kept.objects.clone());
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
            "the pod with this UID has a different name, namespace, service account or node than the driver expects: \
             check that the CSIDriver has podInfoOnMount, and that the driver's --node-name is correct",
        )),
        PodProblem::Unreadable => Update::Blocked(Blocked::new(
            Cause::Invalid,
            "the pod has a field in a format that the driver cannot read: ask the administrator to upgrade the driver",
        )),
        PodProblem::Api(failure) => Update::Blocked(Blocked::unread(Cause::PodUnread, "the pod", &failure)),
    }
}
