//! Renders a volume's files, and computes the digests by which the store compares and shares them.
//!
//! This is the part of a rendering whose cost grows with the number of files. Volumes with the same [`SharingKey`]
//! get the same result, so they share it through a [`Batch`].

use std::sync::Arc;

use downward_csi_model::limits::Limits;
use downward_csi_model::render::{self, Details, File, KeyDigests, Rendered, Snapshot, Sources, Warning};
use downward_csi_model::source::{Amounts, Digest, MountPoint};

use super::batch::Batch;
use super::pooling::{self, Pooling};
use super::sharing::{Mounts, SharingKey};
use crate::store::Files;
use crate::volumes::blocked::Blocked;
use crate::volumes::inputs::Gathered;
use crate::volumes::plan::Plan;

pub struct Contents {
    pub snapshot: Snapshot,
    /// The files that the snapshot leaves out, because a `subPath` mount has a directory at their path.
    pub hidden: Vec<String>,
    pub warnings: Vec<Warning>,
    /// The file of environment variables, if the volume has `env`.
    pub(super) variables: Option<File>,
    /// The paths in the snapshot on which containers mount other volumes.
    pub(super) mount_points: Vec<MountPoint>,
    /// A digest of all the files, with their paths, modes and owners.
    pub(super) fingerprint: Digest,
    /// Which other snapshots this one may share a tmpfs with.
    pub(super) pool: Pooling,
    /// Digests of the keys that the snapshot takes from each Secret and ConfigMap.
    pub(super) key_digests: KeyDigests,
}

/// Everything that one volume's contents are made from.
pub(super) struct Ingredients<'a> {
    pub plan: &'a Plan,
    pub gathered: &'a Gathered,
    pub sources: Sources<'a>,
    pub mounts: Mounts<'a>,
    /// The files that the volume has now, if it is mounted.
    pub mounted: Option<&'a dyn Files>,
}

impl Ingredients<'_> {
    /// Takes the contents from the batch if a volume that is alike has just rendered them, and renders them otherwise.
    /// `key` is `None` for a volume that can be like no other.
    pub fn contents(&self, key: Option<SharingKey>, batch: &Batch, limits: &Limits) -> Result<Arc<Contents>, Blocked> {
        let Gathered { pod, node, chain, facts, kept, .. } = self.gathered;
        // The volumes of a batch have the same Secrets and ConfigMaps, but may have other versions of the Node, the owners
        // or the facts, so a volume that uses those renders for itself. So does one with a `subPath` mount, because its
        // contents also depend on the directories that it has made before.
        let has_facts = !facts.values.is_empty() || !facts.sources.is_empty();
        let has_other_inputs = node.is_some() || chain.is_some() || has_facts || !self.mounts.sub_paths.is_empty();
        let key =
            key.filter(|_| !has_other_inputs).map(|key| key.rendering(&pod.views(self.plan.target.volume()), kept));
        if let Some(contents) = key.and_then(|key| batch.find(&key)) {
            return Ok(contents);
        }
        let contents = Arc::new(self.render(limits)?);
        // A warning can name the volume's built-in sources, and those names are no part of the key.
        if let Some(key) = key.filter(|_| contents.warnings.is_empty()) {
            batch.insert(key, contents.clone());
        }
        Ok(contents)
    }

    fn render(&self, limits: &Limits) -> Result<Contents, Blocked> {
        let Self { plan, gathered, sources, mounts, mounted } = self;
        let spec = &gathered.spec;
        let no_amounts = Amounts::new();
        let allocatable = gathered.node.as_ref().map_or(&no_amounts, |node| &node.allocatable);
        let details = Details { pod: &gathered.pod.details, allocatable };
        let rendered = render::render(spec, sources, details, limits, jiff::Timestamp::now());
        let Rendered { mut snapshot, variables, warnings } =
            rendered.map_err(|problem| Blocked::unrendered(problem, sources.chain))?;

        for source in &mut snapshot.meta.sources {
            source.kept = gathered.kept.iter().any(|it| it.name == source.name && it.kind.to_string() == source.kind);
        }

        // The volume makes a directory at each `subPath` where it has no file, and keeps the directories that it has made.
        let paths = || mounts.sub_paths.iter().map(|sub_path| &sub_path.path);
        let directories = mounted.map(|files| paths().filter(|path| files.is_directory(path)).cloned().collect());
        let hidden = render::add_sub_paths(&mut snapshot.tree, mounts.sub_paths, directories.as_ref());
        let mount_points = render::add_mount_points(&mut snapshot.tree, mounts.points);

        let data = gathered.objects.iter().map(|(name, cached)| (name, &*cached.object, &cached.digest));
        let pool = pooling::of(&plan.pod.namespace, data, &snapshot.tree);
        let named = spec.all_objects().map(|name| (name, sources.objects.get(name).map(|object| &**object)));
        let mut key_digests = KeyDigests::of(spec, gathered.pod.views(plan.target.volume()), named);
        key_digests.leave_out(spec, &hidden, sources.objects);
        let fingerprint = snapshot.tree.fingerprint();
        Ok(Contents { snapshot, hidden, warnings, variables, mount_points, fingerprint, pool, key_digests })
    }
}
