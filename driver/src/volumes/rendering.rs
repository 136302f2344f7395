//! Turns a volume's gathered sources into a snapshot, and decides where the store is to put it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::blocked::Blocked;
use super::inputs::{Gathered, Objects};
use super::likeness::{Likeness, Mounts};
use super::output::Plan;
use super::pooling;
use super::storage::Files;
use crate::cluster::NodeFacts;
use crate::limits::Limits;
use crate::request::{Refresh, Spec};
use crate::snapshot::{self, Details, Imprints, Rendered, Snapshot, Sources, Tree};
use crate::source::{Amounts, Kind, SubPath};
use crate::store::{Placement, Variables};

/// Up to this size, sharing saves too little to be worth a lock that one pod holds against another.
const SMALL: usize = 256 << 10;

/// A snapshot that is ready for the store.
pub struct Rendering {
    pub snapshot: Snapshot,
    pub placement: Placement,
    /// The files that it leaves out for a directory at a `subPath`.
    pub hidden: Vec<String>,
    /// `None` if no other volume can use this.
    pub likeness: Option<Likeness>,
    basis: Basis,
}

/// All that can differ between the renderings of volumes that are alike.
pub struct Basis {
    objects: Objects,
    node: Option<Arc<NodeFacts>>,
    views: BTreeSet<String>,
    /// Those for which the volume makes a directory when it has nothing there.
    sub_paths: Vec<SubPath>,
    /// Those of them at which the mounted snapshot has a directory. `None` before the first snapshot.
    directories: Option<BTreeSet<String>>,
    /// Whether the first snapshot was given inodes of its own. `None` before that.
    is_private: Option<bool>,
}

impl Basis {
    /// `mounted` is there once the volume has a snapshot.
    pub fn of(plan: &Plan, gathered: &Gathered, mounted: Option<&dyn Files>) -> Self {
        let volume = plan.target.volume();
        let sub_paths = if gathered.spec.has_from() { gathered.pod.sub_paths(volume) } else { Vec::new() };
        let paths = || sub_paths.iter().map(|sub_path| &sub_path.path);
        Self {
            objects: gathered.objects.clone(),
            node: gathered.node.clone(),
            views: gathered.pod.views(volume),
            directories: mounted.map(|files| paths().filter(|path| files.is_directory(path)).cloned().collect()),
            sub_paths,
            is_private: mounted.map(Files::is_private),
        }
    }
}

/// The node holds each state of a source once, so those are compared by address.
impl PartialEq for Basis {
    fn eq(&self, other: &Self) -> bool {
        let [own_objects, other_objects] = [self, other].map(|it| it.objects.values().map(Arc::as_ptr));
        own_objects.eq(other_objects)
            && self.node.as_ref().map(Arc::as_ptr) == other.node.as_ref().map(Arc::as_ptr)
            && self.is_private == other.is_private
            && (&self.views, &self.sub_paths, &self.directories) == (&other.views, &other.sub_paths, &other.directories)
    }
}

impl Rendering {
    pub fn new(plan: &Plan, gathered: &Gathered, basis: Basis, limits: &Limits) -> Result<Self, Blocked> {
        let (spec, volume, namespace) = (&gathered.spec, plan.target.volume(), &plan.pod.namespace);
        let objects = basis.objects.iter().map(|(name, cached)| (name.clone(), cached.object.clone())).collect();
        let sources = Sources {
            pod: &gathered.pod.source,
            node: basis.node.as_ref().map(|node| &node.source),
            chain: gathered.chain.as_deref(),
            objects: &objects,
            run_as_user: gathered.pod.run_as_user(volume),
            fs_group: plan.fs_group,
        };
        let no_amounts = Amounts::new();
        let allocatable = basis.node.as_ref().map_or(&no_amounts, |node| &node.allocatable);
        let details = Details { pod: &gathered.pod.details, allocatable };
        let rendered = snapshot::render_with(spec, &sources, details, limits, jiff::Timestamp::now());
        let Rendered { mut snapshot, variables } =
            rendered.map_err(|problem| Blocked::unrendered(problem, sources.chain))?;

        for source in &mut snapshot.meta.sources {
            source.kept = gathered.kept.iter().any(|it| it.name == source.name && it.kind.to_string() == source.kind);
        }

        let mounts = Mounts { points: gathered.pod.mount_points(volume), sub_paths: &basis.sub_paths };
        let hidden = snapshot::add_sub_paths(&mut snapshot.tree, mounts.sub_paths, basis.directories.as_ref());
        let mount_points = snapshot::add_mount_points(&mut snapshot.tree, mounts.points);
        let Snapshot { tree, meta } = &snapshot;

        let data = basis.objects.iter().map(|(name, cached)| (name, &*cached.object, &cached.digest));
        let pool = pooling::of(namespace, data, tree);
        let is_private = basis.is_private.unwrap_or_else(|| needs_own_inodes(spec, tree));
        let is_shared = spec.is_shared() && !is_private;
        let is_apart = pool.is_apart || !is_shared;
        let is_live = spec.refresh == Refresh::Live;
        // A `live` volume is in no pool, so one that would have a pool apart still shares. But the directory that one
        // pod may come to need at a `subPath` would take the file from every other.
        let can_be_alike = if is_live { is_shared && mounts.sub_paths.is_empty() } else { !is_apart };
        let likeness =
            can_be_alike.then(|| Likeness::of(namespace, spec, &sources, &gathered.readers, &mounts)).flatten();
        let fingerprint = tree.fingerprint();
        let named = spec.all_objects().map(|name| (name, objects.get(name).map(|object| &**object)));
        let mut imprints = Imprints::of(spec, basis.views.clone(), named);
        imprints.leave_out(spec, &hidden, &objects);
        let placement = Placement {
            fingerprint,
            pool: if is_apart { pooling::apart(&pool.key, &plan.target) } else { pool.key },
            directory: likeness.filter(|_| !is_live).map(|likeness| likeness.directory(&fingerprint, meta)),
            mount_points,
            has_meta_file: spec.has_meta(),
            group: likeness.filter(|_| is_live).map(|likeness| likeness.group(meta)),
            is_private,
            imprints,
            variables: spec.env_volume().zip(variables).map(|(name, file)| Variables { volume: name.to_owned(), file }),
        };
        Ok(Self { snapshot, placement, hidden, likeness, basis })
    }

    /// Whether this is what a volume that is alike would make of `basis`.
    pub fn serves(&self, basis: &Basis) -> bool {
        self.likeness.is_some() && self.basis == *basis
    }
}

/// Scripts lock their own file, and most are kept in ConfigMaps.
fn needs_own_inodes(spec: &Spec, tree: &Tree) -> bool {
    let may_be_locked = spec.all_objects().any(|object| object.kind == Kind::ConfigMap)
        || tree.files.values().any(|file| file.mode & 0o111 != 0);
    let bytes: usize = tree.files.values().map(|file| file.content.bytes().len()).sum();
    spec.is_shared() && !spec.insists_on_sharing() && may_be_locked && bytes <= SMALL
}
