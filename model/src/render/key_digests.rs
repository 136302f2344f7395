//! Key digests make it possible to tell whether a container sees the same data from an object in two snapshots, without
//! reading the files of either snapshot.
//!
//! The digests are computed for each view. A view is the part of a volume that a container consumes: the whole volume,
//! a `subPath`, or one variable.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::reference::{Filter, FilterBudget, FilterFault, Reference, Subject};
use crate::source::{Content, Digest, Digester, Kind, Object, ObjectName, Version};
use crate::spec::{Entry, Source, Spec, Use};

/// The name of the view of a container that mounts the whole volume.
const WHOLE: &str = "";
/// The prefix of a variable's view, which the variable's name follows. No `subPath` can start with this prefix.
const VARIABLE: &str = "..env:";

/// Digests of the keys that a volume uses from one version of each of its objects. A digest can reveal a short value,
/// so this type cannot be printed and must be kept only in memory or on tmpfs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyDigests {
    /// The views for which digests were computed, in addition to the whole volume.
    sub_paths: BTreeSet<String>,
    objects: BTreeMap<String, ObjectDigests>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ObjectDigests {
    /// The object's version, or `None` if the object does not exist.
    version: Option<Version>,
    /// For each view that shows any of the object's keys, a digest of those keys and their values.
    views: BTreeMap<String, u128>,
    /// The views from which one of the object's files is missing, because a directory at a `subPath` replaced it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    left_out: BTreeSet<String>,
}

impl ObjectDigests {
    fn view(&self, view: &str) -> (Option<&u128>, bool) {
        (self.views.get(view), self.left_out.contains(view))
    }
}

impl KeyDigests {
    /// Computes the digests of `objects`, each of which is paired with its content if it exists. `spec` must have been
    /// resolved with [`Spec::with_volumes`].
    pub fn of<'a>(
        spec: &Spec,
        mut sub_paths: BTreeSet<String>,
        objects: impl IntoIterator<Item = (&'a ObjectName, Option<&'a Object>)>,
    ) -> Self {
        sub_paths.extend(spec.variables().map(view_of_variable));
        let objects: BTreeMap<_, _> = objects.into_iter().collect();
        let mut digesters = BTreeMap::<&ObjectName, BTreeMap<&str, Digester>>::new();
        let budget = FilterBudget::default();
        for_each_use(spec, &mut |path, name, used, filters| {
            let Some((&name, Some(object))) = objects.get_key_value(name) else { return };
            let mut add = |path: &str, key: &str| {
                let Some(value) = object.data.get(key) else { return };
                let Some(digest) = digest_after(filters, value, &budget) else { return };
                let above = ancestors(path).filter_map(|path| sub_paths.get(path)).map(String::as_str);
                for view in above.chain((!path.starts_with(VARIABLE)).then_some(WHOLE)) {
                    digesters.entry(name).or_default().entry(view).or_default().field(key).digest(&digest);
                }
            };
            match used {
                Some(key) => add(path, key),
                None => object.data.keys().for_each(|key| add(&join(path, key), key)),
            }
        });
        let digests = |(name, object): (&ObjectName, Option<&Object>)| {
            let views = digesters.remove(name).unwrap_or_default().into_iter();
            let views = views.map(|(view, digester)| (view.to_owned(), digester.finish().shortened())).collect();
            (
                key_of(name),
                ObjectDigests {
                    version: object.map(|object| object.version.clone()),
                    views,
                    left_out: BTreeSet::new(),
                },
            )
        };
        let objects = objects.iter().map(|(name, object)| (*name, *object)).map(digests).collect();
        Self { sub_paths, objects }
    }

    /// Records that the snapshot lacks the files at `paths`. A view that includes one of these paths then never
    /// compares equal to the same view computed from the objects alone.
    pub fn leave_out(&mut self, spec: &Spec, paths: &[String], objects: &BTreeMap<ObjectName, Arc<Object>>) {
        for hidden in paths {
            for_each_use(spec, &mut |path, name, key, _| {
                let is_used = match (key, objects.get(name)) {
                    (_, None) => false,
                    (Some(key), Some(object)) => path == hidden && object.data.contains_key(key),
                    (None, Some(object)) => object.data.keys().any(|key| join(path, key) == *hidden),
                };
                if let Some(digests) = self.objects.get_mut(&key_of(name)).filter(|_| is_used) {
                    let above = ancestors(hidden).filter(|view| *view == WHOLE || self.sub_paths.contains(*view));
                    digests.left_out.extend(above.map(str::to_owned));
                }
            });
        }
    }

    /// Undoes [`KeyDigests::leave_out`], and returns the digests as computed from the objects alone.
    pub fn whole(mut self) -> Self {
        self.objects.values_mut().for_each(|digests| digests.left_out.clear());
        self
    }

    /// The objects that the volume names.
    pub fn objects(&self) -> impl Iterator<Item = ObjectName> {
        self.objects.keys().filter_map(|key| {
            let (kind, name) = key.split_once('/')?;
            Some(ObjectName { kind: Kind::parse(kind)?, name: name.to_owned() })
        })
    }

    /// The version of the object from which the digests were computed, if the object existed.
    pub fn version(&self, name: &ObjectName) -> Option<&Version> {
        self.objects.get(&key_of(name))?.version.as_ref()
    }

    /// True if the digests were computed from this version of the object. `None` means that the object does not exist.
    pub fn is_of(&self, name: &ObjectName, version: Option<&Version>) -> bool {
        self.objects.get(&key_of(name)).is_some_and(|digests| digests.version.as_ref() == version)
    }

    /// Returns whether a mount of `path` shows the same data from the object in `self` and `other`, or `None` if either
    /// has no digests for the object.
    ///
    /// If `path` is not a view in both, as with a `subPathExpr`, the nearest parent directory that is a view in both is
    /// compared instead.
    pub fn shows_the_same(&self, other: &Self, name: &ObjectName, path: &str) -> Option<bool> {
        let is_view = |path: &&str| self.sub_paths.contains(*path) && other.sub_paths.contains(*path);
        self.have_the_same_view(other, name, ancestors(path).find(is_view).unwrap_or(WHOLE))
    }

    /// Returns whether `variables` take the same data from the object in `self` and `other`, or `None` if the digests
    /// needed for the comparison are missing. An empty list means all the variables of `self`.
    pub fn give_the_same_variables(&self, other: &Self, name: &ObjectName, variables: &[String]) -> Option<bool> {
        // A variable that is in neither set of digests does not make the result unknown, because the volume simply does
        // not provide it.
        let is_same = |view: String| match [self, other].map(|it| it.sub_paths.contains(&view)) {
            [true, true] | [false, false] => self.have_the_same_view(other, name, &view),
            _ => None,
        };
        let views: Vec<_> = match variables {
            [] => self.sub_paths.iter().filter(|view| view.starts_with(VARIABLE)).cloned().collect(),
            names => names.iter().map(|name| view_of_variable(name)).collect(),
        };
        views.into_iter().try_fold(true, |all, view| Some(is_same(view)? && all))
    }

    /// Adds to `digester` the object's data that is visible in a mount of `path`.
    pub fn digest_mount(&self, name: &ObjectName, path: &str, digester: &mut Digester) {
        self.digest_view(name, ancestors(path).find(|path| self.sub_paths.contains(*path)).unwrap_or(WHOLE), digester);
    }

    /// Adds to `digester` the object's data that `variables` use. An empty list means all of the volume's variables.
    pub fn digest_variables(&self, name: &ObjectName, variables: &[String], digester: &mut Digester) {
        for view in &self.sub_paths {
            let is_read = |variable: &str| variables.is_empty() || variables.iter().any(|it| it == variable);
            if view.strip_prefix(VARIABLE).is_some_and(is_read) {
                self.digest_view(name, view, digester);
            }
        }
    }

    fn digest_view(&self, name: &ObjectName, view: &str, digester: &mut Digester) {
        if let Some(digest) = self.objects.get(&key_of(name)).and_then(|digests| digests.views.get(view)) {
            digester.field(view).field(digest.to_le_bytes());
        }
    }

    /// Returns a copy with only the views of variables.
    pub fn of_variables(&self) -> Self {
        let mut own = self.clone();
        own.sub_paths.retain(|view| view.starts_with(VARIABLE));
        own.objects.values_mut().for_each(|digests| digests.views.retain(|view, _| view.starts_with(VARIABLE)));
        own
    }

    fn have_the_same_view(&self, other: &Self, name: &ObjectName, view: &str) -> Option<bool> {
        let key = key_of(name);
        Some(self.objects.get(&key)?.view(view) == other.objects.get(&key)?.view(view))
    }

    /// True if `self` and `other` have the same objects with the same used keys and values, regardless of versions.
    pub fn has_the_values_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| it.objects.iter().map(|(name, it)| (name, it.view(WHOLE))));
        own.eq(other)
    }

    /// Copies from `earlier` the digests of any objects that `self` lacks, provided that both have the same views.
    pub fn fill_from(&mut self, earlier: Self) {
        if self.sub_paths == earlier.sub_paths {
            earlier.objects.into_iter().for_each(|(name, digests)| _ = self.objects.entry(name).or_insert(digests));
        }
    }

    /// Drops every view except the whole volume, to save space.
    pub fn without_sub_paths(mut self) -> Self {
        self.sub_paths.clear();
        self.objects.values_mut().for_each(|digests| digests.views.retain(|view, _| view == WHOLE));
        self
    }
}

/// Returns the digest of a value after its filters, so that a change to a part which the filters discard does not count
/// as a change. Returns `None` if the value lacks the field that a filter extracts.
fn digest_after(filters: &[Filter], value: &Content, budget: &FilterBudget) -> Option<Digest> {
    if filters.is_empty() {
        return Some(*value.digest());
    }
    match Filter::apply(filters, value.bytes(), budget) {
        Ok(bytes) => Some(Digest::of(&bytes)),
        Err(FilterFault::NoField(_)) => None,
        // The filter failed, so no snapshot contains this value. Make its digest differ from the digest of an extracted
        // field with the same bytes.
        Err(FilterFault::Unfit(_)) => {
            let mut digester = Digester::default();
            digester.field("unfit").digest(value.digest());
            Some(digester.finish())
        }
    }
}

/// Returns the object's values that the volume's files use. A value appears once for each use.
pub fn values_used<'a>(spec: &Spec, name: &ObjectName, object: &'a Object) -> Vec<&'a Content> {
    let mut values = Vec::new();
    for_each_use(spec, &mut |_, used, key, _| match key {
        _ if used != name => {}
        Some(key) => values.extend(object.data.get(key)),
        None => values.extend(object.data.values()),
    });
    values
}

/// A callback for one use of an object. Its arguments are a path in the volume, the object, the key that the file at
/// that path uses, and the filters applied to the value. If the key is `None`, the path is a directory with one file
/// for each key.
type Visit<'a> = &'a mut dyn FnMut(&str, &ObjectName, Option<&str>, &[Filter]);

fn for_each_use(spec: &Spec, visit: Visit) {
    for entry in spec.entries() {
        match entry.source {
            Source::Variable(_) => uses_of(spec, entry, &view_of_variable(&entry.path), visit),
            _ => uses_of(spec, entry, &entry.path, visit),
        }
    }
}

fn view_of_variable(name: &str) -> String {
    format!("{VARIABLE}{name}")
}

/// Visits the uses of one entry. `path` is the entry's location in the driver's volume, which differs from `entry.path`
/// if the entry belongs to a built-in volume.
fn uses_of(spec: &Spec, entry: &Entry, path: &str, visit: Visit) {
    match &entry.source {
        Source::Object(name) => visit(path, name, None, &[]),
        Source::Volume { name, .. } => uses_of_built_in(spec, name, path, visit),
        Source::Content(text) | Source::Variable(text) => {
            text.references().for_each(|reference| uses_of_reference(spec, reference, path, visit));
        }
        // To answer a question, the driver reads only the object in question, and not the template's text. So
        // everything that `uses` lists counts as used.
        Source::Template(stored) => {
            uses_of_reference(spec, stored.source(), path, visit);
            for item in &stored.uses {
                match item {
                    Use::Object(name, key) => visit(path, name, key.as_deref(), &[]),
                    Use::Volume(name, Some(file)) => uses_of_file(spec, name, file, &[], path, visit),
                    Use::Volume(name, None) => uses_of_built_in(spec, name, path, visit),
                    Use::Owners | Use::Pod | Use::Fact(_) | Use::Facts(_) | Use::Otel => {}
                }
            }
        }
        Source::Directory | Source::OtherLabels | Source::Owners(_) | Source::LabelsJson(_) => {}
    }
}

fn uses_of_reference(spec: &Spec, Reference { subject, filters, .. }: &Reference, path: &str, visit: Visit) {
    match subject {
        Subject::Key(name, key) => visit(path, name, Some(key), filters),
        Subject::VolumeFile(volume, file) => uses_of_file(spec, volume, file, filters, path, visit),
        Subject::Label(_)
        | Subject::Owner(..)
        | Subject::Pod(_)
        | Subject::OwnerReferences
        | Subject::Fact(_)
        | Subject::Otel => {}
    }
}

fn uses_of_file(spec: &Spec, volume: &str, file: &str, filters: &[Filter], path: &str, visit: Visit) {
    let keys = spec.built_in(volume).into_iter().flat_map(|volume| volume.keys_at(file));
    keys.for_each(|(name, key)| visit(path, name, Some(key), filters));
}

fn uses_of_built_in(spec: &Spec, volume: &str, path: &str, visit: Visit) {
    // A projection can list one object many times, and the renderer lays it out only once.
    let mut laid_out = BTreeSet::new();
    for inner in spec.built_in(volume).into_iter().flat_map(|volume| &volume.entries) {
        if !matches!(&inner.source, Source::Object(object) if !laid_out.insert(object)) {
            uses_of(spec, inner, &join(path, &inner.path), visit);
        }
    }
}

fn join(directory: &str, name: &str) -> String {
    let slash = if directory.is_empty() || name.is_empty() { "" } else { "/" };
    format!("{directory}{slash}{name}")
}

/// Returns the path and each of its parent directories, nearest first.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    Path::new(path).ancestors().filter_map(Path::to_str)
}

fn key_of(name: &ObjectName) -> String {
    format!("{}/{}", name.kind, name.name)
}
