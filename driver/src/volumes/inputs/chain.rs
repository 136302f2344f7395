//! Tracks one volume's chain of owners. Owners are not watched, so the chain is read when the pod's owner references
//! change. It is read again for as long as it is in doubt, which means that the last read failed or was incomplete for
//! a reason that may be temporary.

use std::sync::Arc;

use downward_csi_model::source::{Chain, controller};
use tokio::sync::broadcast;
use tokio::time::Instant;

use crate::backoff::POLL;
use crate::cluster::{ChainReading, Owners, PodFacts};
use crate::kube::Failure;
use crate::volumes::blocked::{Blocked, Cause};

#[derive(Default)]
pub struct ChainInput {
    /// The chain that the volume's files are made from.
    known: Option<Arc<Chain>>,
    /// True when the last read failed, or was incomplete for a reason that may be temporary.
    in_doubt: bool,
    /// The `references_seen` of the pod at the last read, which identifies its owner references. `None` if another read
    /// is due.
    read_for: Option<Instant>,
    /// When the last read ended. The next read accepts any answer received since then, so that pods with the same owner
    /// share requests.
    last_read: Option<Instant>,
    /// Until this time, a chain in doubt blocks the volume, because the mounted files may come from a complete chain.
    protect_until: Option<Instant>,
    /// Announces the pods for which a complete chain has been read. Present only while this chain is in doubt.
    completions: Option<broadcast::Receiver<String>>,
}

impl ChainInput {
    /// Creates the input for a volume that an earlier run mounted. `mounted` is the chain that its files show, if any.
    pub fn taken_back(mounted: Option<Chain>) -> Self {
        Self { known: mounted.map(Arc::new), protect_until: Some(Instant::now() + POLL), ..Self::default() }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Makes the next call of `current` read the chain again, unless the chain is known to be complete.
    pub fn read_again(&mut self) {
        if self.in_doubt || self.known.as_ref().is_none_or(|chain| chain.broken.is_some()) {
            self.read_for = None;
        }
    }

    /// Waits until another volume of the same pod has read the complete chain, so that the pod's volumes agree. Returns
    /// `None` at once if this volume's chain is not in doubt.
    pub async fn completed_elsewhere(&mut self, pod_uid: &str) -> Option<()> {
        let completions = self.completions.as_mut()?;
        while completions.recv().await.is_ok_and(|uid| uid != pod_uid) {}
        self.read_again();
        Some(())
    }

    pub async fn current(&mut self, owners: &Owners, pod: &PodFacts) -> Result<Arc<Chain>, Blocked> {
        if let Some(known) = self.known.as_ref().filter(|_| self.read_for == Some(pod.references_seen)) {
            return Ok(known.clone());
        }
        let since = self.last_read.map_or(pod.references_seen, |last| last.max(pod.references_seen));
        let completions = owners.completions();
        let reading = owners.chain(&pod.namespace, &pod.source, since).await;
        self.last_read = Some(Instant::now());
        self.read_for = Some(pod.references_seen);
        self.in_doubt = !matches!(reading, Ok(ChainReading { in_doubt: false, .. }));
        self.completions = self.in_doubt.then_some(completions);

        let nearest = controller(&pod.source.owner_references).map(|reference| &reference.owner);
        let earlier = self.known.take().filter(|chain| chain.items.first() == nearest);
        let unread = |failure: &Failure| Blocked::unread(Cause::OwnersUnread, "the pod's owners", failure);
        let chain = match (reading, earlier) {
            (Err(_), Some(earlier)) => earlier,
            (Err(failure), None) => return Err(unread(&failure)),
            (Ok(ChainReading { in_doubt: true, .. }), Some(earlier)) if earlier.broken.is_none() => earlier,
            (Ok(ChainReading { in_doubt: true, chain: Chain { broken: Some(broken), .. } }), None)
                if self.protect_until.is_some_and(|until| Instant::now() < until) =>
            {
                return Err(unread(&Failure::Unavailable(broken.reason)));
            }
            (Ok(ChainReading { chain, .. }), _) => Arc::new(chain),
        };
        Ok(self.known.insert(chain).clone())
    }
}
