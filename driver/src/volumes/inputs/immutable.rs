//! Tracks the immutable objects that a volume keeps. As with kubelet's own volumes, deleting and recreating such an
//! object does not affect a running pod. The volume stops reading the object, so it needs no watch.

use std::collections::BTreeMap;
use std::sync::Arc;

use downward_csi_model::render::Meta;
use downward_csi_model::source::{Kind, ObjectName};
use downward_csi_model::spec::{FactNeeds, Spec};

use crate::cluster::{Answer, Cached};
use crate::volumes::blocked::{Blocked, Cause};

#[derive(Default)]
pub struct Kept {
    pub objects: BTreeMap<ObjectName, Arc<Cached>>,
    /// The UIDs of the objects that an earlier run of the driver kept for this volume.
    inherited: BTreeMap<ObjectName, String>,
    /// An inherited object that has since been deleted or replaced. Only the earlier run had its data.
    lost: Option<ObjectName>,
}

impl Kept {
    /// Restores the list of kept objects from the metadata of a volume that an earlier run mounted.
    pub fn inherited(meta: Option<&Meta>) -> Self {
        let kept = meta.into_iter().flat_map(|meta| &meta.sources).filter(|source| source.kept);
        let named = kept.filter_map(|it| {
            Some((ObjectName { kind: Kind::parse(&it.kind)?, name: it.name.clone() }, it.uid.clone()))
        });
        Self { inherited: named.collect(), ..Self::default() }
    }

    pub fn names(&self) -> Vec<ObjectName> {
        let only_inherited = self.inherited.keys().filter(|name| !self.objects.contains_key(name));
        self.objects.keys().chain(only_inherited).cloned().collect()
    }

    /// Examines the result of a read, and keeps the object if it is an immutable object of a built-in volume. Returns
    /// true if the object need not be read again. `share` returns the single copy of the object that the node's volumes
    /// share.
    pub fn take(
        &mut self,
        spec: &Spec,
        name: &ObjectName,
        answer: &Answer,
        share: impl FnOnce(Arc<Cached>) -> Arc<Cached>,
    ) -> bool {
        let cached = match answer {
            Answer::Present(cached) => Some(cached),
            Answer::Absent => None,
            Answer::Forbidden | Answer::TooLarge(_) | Answer::Failed(_) => return false,
        };
        if self.inherited.get(name).is_some_and(|uid| cached.is_none_or(|cached| cached.object.version.uid != *uid)) {
            self.lost = Some(name.clone());
            return true;
        }
        // `matchAnnotation` needs the annotations, which can change even on an immutable object.
        let is_kubelets = spec.has_from() && spec.match_annotation.is_none() && spec.built_in_objects().contains(name);
        let Some(cached) = cached.filter(|cached| is_kubelets && cached.object.is_immutable) else { return false };
        self.objects.insert(name.clone(), share(cached.clone()));
        true
    }

    /// Why the volume can take no more snapshots, if a kept object is lost.
    pub fn loss(&self) -> Option<Blocked> {
        let message = format!(
            "the volume uses the immutable {}, which was deleted or replaced. The driver has restarted and no longer \
             has that data, so it cannot write a new snapshot: replace the pod",
            self.lost.as_ref()?
        );
        Some(Blocked::new(Cause::Missing, message))
    }

    /// True when the volume's only sources are objects that an earlier run kept, so its files can never change.
    pub fn is_everything(&self, spec: &Spec) -> bool {
        let needs_facts = spec.needs_pod() || spec.needs_node() || spec.fact_needs() != FactNeeds::default();
        !needs_facts && spec.all_objects().all(|name| self.inherited.contains_key(name))
    }
}
