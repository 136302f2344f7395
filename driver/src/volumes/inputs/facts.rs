//! Reads and follows the facts that one volume needs about its namespace, its cluster and its top owner.

use downward_csi_model::policy::Policy;
use downward_csi_model::render::{OtherFacts, SourceVersion};
use downward_csi_model::source::{Chain, Fact, Kind, Owner, Version};
use downward_csi_model::spec::FactNeeds;
use tokio::time::Instant;

use crate::backoff::Pace;
use crate::cluster::followed::{Follower, Reading, Subject};
use crate::cluster::{CLUSTER_NAMESPACE, Cluster, PodFacts};
use crate::kube::Failure;
use crate::volumes::blocked::{Blocked, Cause};

/// The built-in kinds of owner that have no `spec.replicas`. The chart does not allow the driver to watch them.
const WITHOUT_REPLICAS: [(&str, &str); 3] = [("apps/v1", "DaemonSet"), ("batch/v1", "CronJob"), ("batch/v1", "Job")];

#[derive(Default)]
pub struct FactInputs {
    cluster: Option<Version>,
    namespace: Option<Version>,
    namespace_labels: Option<Following>,
    /// The top owner, with its follower unless the owner is of a kind that has no replicas.
    top: Option<(Owner, Option<Following>)>,
}

struct Following {
    follower: Follower,
    /// The last reading that the volume gathered, or that woke it.
    last: Reading,
}

impl Following {
    fn new(follower: Follower) -> Self {
        Self { follower, last: Reading::Pending }
    }

    /// Waits until the reading differs from the last one. This is cancel-safe: dropping the future loses no change.
    async fn changed(&mut self, pace: Pace) {
        while !self.follower.reading(pace).differs_from(&self.last) {
            self.follower.changed().await;
        }
        // Take the reading now: a gather can end before it does so, and the same change must not wake the volume again.
        self.take(pace);
    }

    fn take(&mut self, pace: Pace) -> Reading {
        self.last = self.follower.reading(pace);
        self.last.clone()
    }
}

impl FactInputs {
    /// Reads the facts that never change, and starts following the others. `since` has the same meaning as in
    /// `Followed::follow`.
    pub async fn prepare(
        &mut self,
        cluster: &Cluster,
        needs: FactNeeds,
        pod: &PodFacts,
        chain: Option<&Chain>,
        since: Option<Instant>,
    ) -> Result<(), Blocked> {
        let unread = |what| move |failure: Failure| Blocked::unread(Cause::FactUnread, what, &failure);
        if needs.namespace_labels && self.namespace_labels.is_none() {
            let follower = cluster.followed.follow(Subject::Namespace(pod.namespace.clone()), since);
            self.namespace_labels = Some(Following::new(follower));
        }
        let complete = chain.filter(|chain| needs.top_replicas && chain.broken.is_none());
        let top = complete.and_then(|chain| chain.items.last());
        self.top.take_if(|(followed, _)| Some(&*followed) != top);
        if let Some(top) = top.filter(|_| self.top.is_none()) {
            let following = follow_owner(cluster, pod, top, since).await.map_err(unread("the pod's top owner"))?;
            self.top = Some((top.clone(), following));
        }
        if needs.cluster_uid && self.cluster.is_none() {
            self.cluster = Some(cluster.uids.of_cluster().await.map_err(unread("the namespace kube-system"))?);
        }
        if needs.namespace_uid && self.namespace.is_none() {
            self.namespace = Some(cluster.uids.of(&pod.namespace).await.map_err(unread("the pod's namespace"))?);
        }
        Ok(())
    }

    /// Waits until a followed fact differs from the value that the volume last saw. Returns `None` at once if no fact
    /// is followed.
    pub async fn changed(&mut self, pace: Pace) -> Option<()> {
        let top = self.top.as_mut().and_then(|(_, following)| following.as_mut());
        let labels = self.namespace_labels.as_mut();
        tokio::select! {
            Some(()) = async { top?.changed(pace).await; Some(()) } => Some(()),
            Some(()) = async { labels?.changed(pace).await; Some(()) } => Some(()),
            else => None,
        }
    }

    /// Returns the newest value of each fact, without waiting. Returns `None` while a read is in progress.
    pub fn take(&mut self, policy: &Policy, namespace: &str, pace: Pace) -> Option<Result<OtherFacts, Blocked>> {
        let labels = self.namespace_labels.as_mut().map(|following| following.take(pace));
        let top = self.top.as_mut().and_then(|(owner, following)| Some((&*owner, following.as_mut()?.take(pace))));

        let mut facts = OtherFacts::default();
        facts.values.extend(policy.cluster_name.clone().map(|name| (Fact::ClusterName, name)));
        let mut own_namespace = self.namespace.clone();
        match labels {
            Some(Reading::Pending) => return None,
            Some(Reading::Failed(failure)) => return Some(Err(unread("the pod's namespace", &failure))),
            Some(Reading::Present(observed)) => {
                facts.values.extend(observed.facts.clone());
                own_namespace = Some(observed.version.clone());
            }
            Some(Reading::Absent) | None => {}
        }
        if let Some(mut version) = own_namespace {
            // The pod can read `snapshot.json`, so that file must not show a UID that the administrator has not
            // allowed.
            match policy.facts.allows(&Fact::NamespaceUid) {
                true => drop(facts.values.insert(Fact::NamespaceUid, version.uid.clone())),
                false => version.uid.clear(),
            }
            facts.sources.push(SourceVersion::new("Namespace", namespace, &version));
        }
        if let Some(version) = &self.cluster {
            facts.values.insert(Fact::ClusterUid, version.uid.clone());
            if facts.sources.iter().all(|source| source.name != CLUSTER_NAMESPACE) {
                facts.sources.push(SourceVersion::new("Namespace", CLUSTER_NAMESPACE, version));
            }
        }
        match top {
            Some((_, Reading::Pending)) => return None,
            Some((_, Reading::Failed(failure))) => return Some(Err(unread("the pod's top owner", &failure))),
            Some((owner, Reading::Present(observed))) if observed.version.uid == owner.uid => {
                facts.values.extend(observed.facts.clone());
                // An owner of a custom kind called Secret must not be mistaken for one of the volume's objects.
                if Kind::parse(&owner.kind).is_none() {
                    facts.sources.push(SourceVersion::new(&owner.kind, &owner.name, &observed.version));
                }
            }
            Some((_, Reading::Present(_) | Reading::Absent)) | None => {}
        }
        Some(Ok(facts))
    }
}

/// The block for a followed fact that cannot be read. It needs no retry timer, because the watch reports when it
/// recovers.
fn unread(what: &str, failure: &Failure) -> Blocked {
    Blocked::unread(Cause::FactUnwatched, what, failure)
}

async fn follow_owner(
    cluster: &Cluster,
    pod: &PodFacts,
    owner: &Owner,
    since: Option<Instant>,
) -> Result<Option<Following>, Failure> {
    if WITHOUT_REPLICAS.contains(&(&owner.api_version, &owner.kind)) {
        return Ok(None);
    }
    let collection = cluster.owners.collection(&pod.namespace, owner, pod.references_seen).await?;
    let unserved = || Failure::Unavailable("the API server does not serve its kind".to_owned());
    let subject = Subject::Owner { collection: collection.ok_or_else(unserved)?, name: owner.name.clone() };
    Ok(Some(Following::new(cluster.followed.follow(subject, since))))
}
