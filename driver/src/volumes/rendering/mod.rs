//! Turns a volume's gathered sources into a snapshot, and decides where the store puts that snapshot.

mod batch;
mod contents;
mod pooling;
mod sharing;

use std::sync::Arc;

use downward_csi_model::limits::Limits;
use downward_csi_model::render::{Snapshot, Sources, Tree};
use downward_csi_model::source::Kind;
use downward_csi_model::spec::{Refresh, Spec};

pub use self::batch::{Batch, Batches};
use self::contents::{Contents, Ingredients};
use self::sharing::{Mounts, SharingKey};
use super::blocked::Blocked;
use super::inputs::Gathered;
use super::plan::Plan;
use crate::store::{Files, Placement, Variables};

/// Pods that share a file also share locks on it. Up to this size, sharing saves too little memory to be worth that.
const SMALL: usize = 256 << 10;
/// Each file takes a page and an inode however short it is, so copies of more files than this would soon fill a namespace.
const FEW_FILES: usize = 256;

/// A snapshot that is ready for the store.
pub struct Rendering {
    pub contents: Arc<Contents>,
    pub placement: Placement,
}

impl Rendering {
    /// Returns the reason why these sources cannot make a first snapshot, if there is one.
    pub fn obstacle(plan: &Plan, gathered: &Gathered, limits: &Limits) -> Option<Blocked> {
        Self::new(plan, gathered, None, &Batch::default(), limits).err()
    }

    /// `mounted` has the volume's present files, if it has any. `batch` must be the one for `gathered.objects`.
    pub fn new(
        plan: &Plan,
        gathered: &Gathered,
        mounted: Option<&dyn Files>,
        batch: &Batch,
        limits: &Limits,
    ) -> Result<Self, Blocked> {
        let (spec, volume, namespace) = (&gathered.spec, plan.target.volume(), &plan.pod.namespace);
        let objects = gathered.objects.iter().map(|(name, cached)| (name.clone(), cached.object.clone())).collect();
        let sources = Sources {
            pod: &gathered.pod.source,
            node: gathered.node.as_ref().map(|node| &node.source),
            chain: gathered.chain.as_deref(),
            facts: &gathered.facts,
            objects: &objects,
            run_as_user: gathered.pod.run_as_user(volume),
            fs_group: plan.fs_group,
        };
        // Only a volume with `from` makes directories for `subPath` mounts, as kubelet does.
        let sub_paths = if spec.has_from() { gathered.pod.sub_paths(volume) } else { Vec::new() };
        let mounts = Mounts { points: gathered.pod.mount_points(volume), sub_paths: &sub_paths };
        let sharing_key = SharingKey::of(namespace, spec, &sources, &gathered.readers, &mounts);
        let contents = Ingredients { plan, gathered, sources, mounts, mounted }.contents(sharing_key, batch, limits)?;
        let Contents { snapshot: Snapshot { tree, meta }, fingerprint, pool, .. } = &*contents;

        let is_private = mounted.map_or_else(|| needs_own_inodes(spec, tree), Files::is_private);
        let is_shared = spec.is_shared() && !is_private;
        let is_apart = pool.is_apart || !is_shared;
        let is_live = spec.refresh == Refresh::Live;
        // A `live` volume is in no pool, so `pool.is_apart` does not concern it. It cannot share if it has a `subPath`
        // mount, because a directory that one pod comes to need there would take the file away from every other pod.
        let can_be_alike = if is_live { is_shared && sub_paths.is_empty() } else { !is_apart };
        let sharing_key = sharing_key.filter(|_| can_be_alike);
        let variables = spec.env_volume().zip(contents.variables.clone());
        let placement = Placement {
            fingerprint: *fingerprint,
            pool: if is_apart { pooling::apart(&pool.key, &plan.target) } else { pool.key },
            directory: sharing_key.filter(|_| !is_live).map(|sharing_key| sharing_key.directory(fingerprint, meta)),
            mount_points: contents.mount_points.clone(),
            has_meta_file: spec.has_meta(),
            group: sharing_key.filter(|_| is_live).map(|sharing_key| sharing_key.group(meta)),
            is_private,
            key_digests: contents.key_digests.clone(),
            variables: variables.map(|(name, file)| Variables { volume: name.to_owned(), file }),
        };
        Ok(Self { contents, placement })
    }
}

/// True if a volume is small and may hold a script. Some scripts lock their own file, and most are kept in ConfigMaps.
fn needs_own_inodes(spec: &Spec, tree: &Tree) -> bool {
    let may_be_locked = spec.all_objects().any(|object| object.kind == Kind::ConfigMap)
        || tree.files.values().any(|file| file.mode & 0o111 != 0);
    let bytes: usize = tree.files.values().map(|file| file.content.bytes().len()).sum();
    spec.is_shared() && !spec.insists_on_sharing() && may_be_locked && bytes <= SMALL && tree.files.len() <= FEW_FILES
}
