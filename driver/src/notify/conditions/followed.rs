//! Follows the objects that the labelled pods of one namespace use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use downward_csi_model::protocol::{Question, Seen};
use downward_csi_model::source::{Digest, Object, ObjectName, Version};
use futures::future::{join_all, select_all};

use crate::cluster::{Answer, Fresh, Identity, PodFacts, Subscription};
use crate::context::Context;
use crate::holders::Volume;

/// An object, and the UID of the pod whose token is used to read it. The UID is `None` if it is read as the node.
pub type Key = (ObjectName, Option<String>);

#[derive(Default)]
pub struct Followed(BTreeMap<Key, Following>);

struct Following {
    subscription: Subscription,
    /// The object's last known state. `None` until the object has been read.
    state: Option<State>,
}

#[derive(PartialEq)]
struct State {
    /// The object's version. This field and `data` are `None` if the object does not exist.
    version: Option<Version>,
    data: Option<Digest>,
    /// Whether the object is opted out of rollouts. A deleted object stays opted out, because it may be about to be
    /// recreated.
    is_opted_out: bool,
}

/// The latest state of the followed objects. Callers hold it only briefly, because the objects' data counts against a
/// memory limit.
#[derive(Default)]
pub struct Latest {
    /// The objects that can currently be read. The value is `None` for an object that does not exist.
    pub objects: BTreeMap<Key, Option<Arc<Object>>>,
    /// The objects that have been written since the last refresh, except those that were and still are opted out.
    pub written: BTreeSet<Key>,
}

impl Followed {
    /// Follows every object that the pod uses and does not ignore, and returns their keys. `volumes` are the pod's
    /// volumes.
    pub fn add(&mut self, context: &Context, pod: &PodFacts, volumes: &[&Volume]) -> BTreeSet<Key> {
        let as_node = |name: &ObjectName| ((name.clone(), None), Identity::of_node());
        let mut wanted: BTreeMap<_, _> = pod.uses.objects().into_iter().map(as_node).collect();
        for plan in volumes.iter().filter_map(|volume| volume.status.plan.as_ref()) {
            let with_token = |name: &ObjectName| ((name.clone(), Some(plan.pod.uid.clone())), plan.identity.clone());
            wanted.extend(plan.spec.objects().iter().map(with_token));
            wanted
                .extend(plan.spec.with_volumes(&pod.volumes).iter().flat_map(|it| it.built_in_objects()).map(as_node));
        }
        wanted.retain(|(name, _), _| Question::default().is_about(name) && !pod.ignored.contains(name));
        for (key, identity) in &wanted {
            self.0.entry(key.clone()).or_insert_with(|| {
                let subscription = context.cluster.cache.subscribe(&pod.namespace, &key.0, identity, Fresh::ThisRun);
                subscription.follow();
                Following { subscription, state: None }
            });
        }
        wanted.into_keys().collect()
    }

    pub fn retain(&mut self, is_used: impl Fn(&Key) -> bool) {
        self.0.retain(|key, _| is_used(key));
    }

    /// Waits until the first read of each object has succeeded or failed.
    pub async fn first_answers(&mut self) {
        join_all(self.0.values_mut().map(|following| following.subscription.first_answer())).await;
    }

    /// Waits until any followed object may have changed.
    pub async fn changed(&mut self) {
        let changes: Vec<_> = self.0.values_mut().map(|it| Box::pin(it.subscription.changed())).collect();
        if changes.is_empty() {
            return std::future::pending().await;
        }
        select_all(changes).await;
    }

    /// Returns the latest state of each object. A write counts even if the data is the same as before. The evaluation
    /// in `holders` reads the objects itself, and may have seen an intermediate state that this method skipped.
    pub fn refresh(&mut self) -> Latest {
        let mut latest = Latest::default();
        for (key, Following { subscription, state }) in &mut self.0 {
            let (object, data) = match subscription.reading().map(|reading| reading.answer) {
                Some(Answer::Present(cached)) => (Some(cached.object.clone()), Some(cached.digest)),
                Some(Answer::Absent) => (None, None),
                _ => continue,
            };
            let was_opted_out = state.as_ref().is_some_and(|state| state.is_opted_out);
            let is_opted_out = object.as_ref().map_or(was_opted_out, |object| object.is_opted_out);
            let now = Some(State { version: object.as_ref().map(|object| object.version.clone()), data, is_opted_out });
            if *state != now && !(was_opted_out && is_opted_out) {
                latest.written.insert(key.clone());
            }
            *state = now;
            latest.objects.insert(key.clone(), object);
        }
        latest
    }

    /// The objects among `keys` that are opted out of rollouts.
    pub fn opted_out(&self, keys: &BTreeSet<Key>) -> BTreeSet<ObjectName> {
        // An object can be read both as the node and with the pod's token. The node's key sorts first, so iterating in
        // reverse gives it precedence.
        let states = keys.iter().rev().filter_map(|key| Some((&key.0, self.0.get(key)?.state.as_ref()?)));
        let states: BTreeMap<_, _> = states.collect();
        states.into_iter().filter(|(_, state)| state.is_opted_out).map(|(name, _)| name.clone()).collect()
    }

    /// Returns the version of the object that was last read, for use in `Question::versions`.
    pub fn seen(&self, namespace: &str, key: &Key) -> Option<Seen> {
        let version = self.0.get(key)?.state.as_ref()?.version.clone();
        Some(Seen { namespace: namespace.to_owned(), object: key.0.clone(), version })
    }
}
