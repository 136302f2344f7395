//! The objects that the labelled pods of one namespace use, and the version at which each got its data.

use std::collections::{BTreeMap, BTreeSet};

use downward_csi_model::change::Revision;
use downward_csi_model::protocol::{Question, Seen};
use downward_csi_model::source::{Digest, ObjectName, Version};
use futures::future::{join_all, select_all};

use crate::cluster::{Answer, Fresh, Identity, PodFacts, Subscription};
use crate::context::Context;
use crate::holders::Volume;

/// An object, and the UID of the pod with whose token it is read. With none, the node reads it.
pub type Key = (ObjectName, Option<String>);

#[derive(Default)]
pub struct Followed(BTreeMap<Key, Following>);

struct Following {
    subscription: Subscription,
    /// `None` until the object has been read.
    state: Option<State>,
}

#[derive(Clone)]
struct State {
    /// Both are `None` if the object does not exist.
    version: Option<Version>,
    data: Option<Digest>,
    /// The first version that had this data. A new label is no change, and must not lift the halt of a bad value.
    revision: Revision,
}

impl Followed {
    /// Follows every object that the pod uses and does not ignore. `volumes` are the pod's own.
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

    /// Waits until each object has been read, or has failed to be.
    pub async fn first_answers(&mut self) {
        join_all(self.0.values_mut().map(|following| following.subscription.first_answer())).await;
    }

    /// Waits until `refresh` may have news.
    pub async fn changed(&mut self) {
        let changes: Vec<_> = self.0.values_mut().map(|it| Box::pin(it.subscription.changed())).collect();
        if changes.is_empty() {
            return std::future::pending().await;
        }
        select_all(changes).await;
    }

    /// Takes the newest state of each object, and names those that have been written. The same data is no reason to leave
    /// one out: the judge reads for itself, and may have met a passing state that this has skipped.
    pub fn refresh(&mut self) -> BTreeSet<Key> {
        let known = |(key, it): (&Key, &Following)| it.state.as_ref().map(|it| ((key.0.clone(), it.data), it.revision));
        let mut revisions: BTreeMap<_, _> = self.0.iter().filter_map(known).collect();
        let mut changed = BTreeSet::new();
        for (key, Following { subscription, state }) in &mut self.0 {
            let (version, data) = match subscription.reading().map(|reading| reading.answer) {
                Some(Answer::Present(cached)) => (Some(cached.object.version.clone()), Some(cached.digest)),
                Some(Answer::Absent) => (None, None),
                _ => continue,
            };
            let number = |version: &Version| Revision::Version(version.resource_version.parse().unwrap_or(0));
            let first = version.as_ref().map_or(Revision::Deleted, number);
            // A pod that arrives later takes the revision that the others have for this data.
            let revision = match &*state {
                Some(earlier) if earlier.data == data => earlier.revision,
                Some(_) => first,
                None => *revisions.entry((key.0.clone(), data)).or_insert(first),
            };
            if state.as_ref().is_none_or(|earlier| (&earlier.version, earlier.data) != (&version, data)) {
                changed.insert(key.clone());
            }
            *state = Some(State { version, data, revision });
        }
        changed
    }

    pub fn revision(&self, key: &Key) -> Option<Revision> {
        Some(self.0.get(key)?.state.as_ref()?.revision)
    }

    /// `None` if the object does not exist.
    pub fn data(&self, key: &Key) -> Option<Digest> {
        self.0.get(key)?.state.as_ref()?.data
    }

    /// For `Question::versions`.
    pub fn seen(&self, namespace: &str, key: &Key) -> Option<Seen> {
        let version = self.0.get(key)?.state.as_ref()?.version.clone();
        Some(Seen { namespace: namespace.to_owned(), object: key.0.clone(), version })
    }
}
