//! Turns a volume's gathered sources into a snapshot, and decides where the store is to put it.

mod pooling;
mod sharing;

use downward_csi_model::limits::Limits;
use downward_csi_model::render::{self, Details, KeyDigests, Rendered, Snapshot, Sources, Tree, Warning};
use downward_csi_model::source::{Amounts, Kind};
use downward_csi_model::spec::{Refresh, Spec};

use self::sharing::{Mounts, SharingKey};
use super::blocked::Blocked;
use super::inputs::Gathered;
use super::plan::Plan;
use crate::store::{Files, Placement, Variables};

/// Up to this size, sharing saves too little to be worth a lock that one pod holds against another.
const SMALL: usize = 256 << 10;
/// Each file takes a page and an inode however short it is, so copies of more would soon fill a namespace.
const FEW_FILES: usize = 256;

/// A snapshot that is ready for the store.
pub struct Rendering {
    pub snapshot: Snapshot,
    pub placement: Placement,
    /// The files that it leaves out for a directory at a `subPath`.
    pub hidden: Vec<String>,
    pub warnings: Vec<Warning>,
}

impl Rendering {
    /// `mounted` is there once the volume has a snapshot.
    pub fn new(
        plan: &Plan,
        gathered: &Gathered,
        mounted: Option<&dyn Files>,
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
        let no_amounts = Amounts::new();
        let allocatable = gathered.node.as_ref().map_or(&no_amounts, |node| &node.allocatable);
        let details = Details { pod: &gathered.pod.details, allocatable };
        let rendered = render::render(spec, &sources, details, limits, jiff::Timestamp::now());
        let Rendered { mut snapshot, variables, warnings } =
            rendered.map_err(|problem| Blocked::unrendered(problem, sources.chain))?;

        for source in &mut snapshot.meta.sources {
            source.kept = gathered.kept.iter().any(|it| it.name == source.name && it.kind.to_string() == source.kind);
        }

        // A volume with `from` makes a directory at each `subPath` where it has nothing, and keeps those that it has made.
        let sub_paths = if spec.has_from() { gathered.pod.sub_paths(volume) } else { Vec::new() };
        let paths = || sub_paths.iter().map(|sub_path| &sub_path.path);
        let directories = mounted.map(|files| paths().filter(|path| files.is_directory(path)).cloned().collect());
        let mounts = Mounts { points: gathered.pod.mount_points(volume), sub_paths: &sub_paths };
        let hidden = render::add_sub_paths(&mut snapshot.tree, mounts.sub_paths, directories.as_ref());
        let mount_points = render::add_mount_points(&mut snapshot.tree, mounts.points);
        let Snapshot { tree, meta } = &snapshot;

        let data = gathered.objects.iter().map(|(name, cached)| (name, &*cached.object, &cached.digest));
        let pool = pooling::of(namespace, data, tree);
        let is_private = mounted.map_or_else(|| needs_own_inodes(spec, tree), Files::is_private);
        let is_shared = spec.is_shared() && !is_private;
        let is_apart = pool.is_apart || !is_shared;
        let is_live = spec.refresh == Refresh::Live;
        // A `live` volume is in no pool, so one that would have a pool apart still shares. But the directory that one
        // pod may come to need at a `subPath` would take the file from every other.
        let can_be_alike = if is_live { is_shared && mounts.sub_paths.is_empty() } else { !is_apart };
        let sharing_key =
            can_be_alike.then(|| SharingKey::of(namespace, spec, &sources, &gathered.readers, &mounts)).flatten();
        let fingerprint = tree.fingerprint();
        let named = spec.all_objects().map(|name| (name, objects.get(name).map(|object| &**object)));
        let mut key_digests = KeyDigests::of(spec, gathered.pod.views(volume), named);
        key_digests.leave_out(spec, &hidden, &objects);
        let placement = Placement {
            fingerprint,
            pool: if is_apart { pooling::apart(&pool.key, &plan.target) } else { pool.key },
            directory: sharing_key.filter(|_| !is_live).map(|sharing_key| sharing_key.directory(&fingerprint, meta)),
            mount_points,
            has_meta_file: spec.has_meta(),
            group: sharing_key.filter(|_| is_live).map(|sharing_key| sharing_key.group(meta)),
            is_private,
            key_digests,
            variables: spec.env_volume().zip(variables).map(|(name, file)| Variables { volume: name.to_owned(), file }),
        };
        Ok(Self { snapshot, placement, hidden, warnings })
    }
}

/// Scripts lock their own file, and most are kept in ConfigMaps.
fn needs_own_inodes(spec: &Spec, tree: &Tree) -> bool {
    let may_be_locked = spec.all_objects().any(|object| object.kind == Kind::ConfigMap)
        || tree.files.values().any(|file| file.mode & 0o111 != 0);
    let bytes: usize = tree.files.values().map(|file| file.content.bytes().len()).sum();
    spec.is_shared() && !spec.insists_on_sharing() && may_be_locked && bytes <= SMALL && tree.files.len() <= FEW_FILES
}
