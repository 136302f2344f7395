//! Imprints tell whether two snapshots show a container the same of one object, without the files of either.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::request::Spec;
use crate::request::entry::{Entry, Source};
use crate::request::template::Subject;
use crate::source::{Digester, Object, ObjectName, Version};

/// The view of a container that mounts the whole volume. Any other view is a `subPath`.
const WHOLE: &str = "";

/// What a volume takes from one version of each of some objects. This holds digests of values, so it belongs only in
/// memory and on tmpfs, and cannot be printed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Imprints {
    /// The views that were worked out, besides the whole.
    sub_paths: BTreeSet<String>,
    objects: BTreeMap<String, Imprint>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Imprint {
    /// `None` if the object does not exist.
    version: Option<Version>,
    /// For each view that shows any of the object's keys, a digest of those keys and their values.
    views: BTreeMap<String, u128>,
}

impl Imprints {
    /// Each of `objects` comes with its content, if it exists. `spec` must know its built-in sources.
    pub fn of<'a>(
        spec: &Spec,
        sub_paths: BTreeSet<String>,
        objects: impl IntoIterator<Item = (&'a ObjectName, Option<&'a Object>)>,
    ) -> Self {
        let objects: BTreeMap<_, _> = objects.into_iter().collect();
        let mut digesters = BTreeMap::<&ObjectName, BTreeMap<&str, Digester>>::new();
        for_each_use(spec, &mut |path, name, used| {
            let Some((&name, Some(object))) = objects.get_key_value(name) else { return };
            let mut add = |path: &str, key: &str| {
                let Some(value) = object.data.get(key) else { return };
                let above = ancestors(path).filter_map(|path| sub_paths.get(path)).map(String::as_str);
                for view in above.chain([WHOLE]) {
                    digesters.entry(name).or_default().entry(view).or_default().field(key).digest(value.digest());
                }
            };
            match used {
                Some(key) => add(path, key),
                None => object.data.keys().for_each(|key| add(&join(path, key), key)),
            }
        });
        let imprint = |(name, object): (&ObjectName, Option<&Object>)| {
            let views = digesters.remove(name).unwrap_or_default().into_iter();
            let views = views.map(|(view, digester)| (view.to_owned(), digester.finish().shortened())).collect();
            (key_of(name), Imprint { version: object.map(|object| object.version.clone()), views })
        };
        let objects = objects.iter().map(|(name, object)| (*name, *object)).map(imprint).collect();
        Self { sub_paths, objects }
    }

    /// Whether the volume names the object.
    pub fn has(&self, name: &ObjectName) -> bool {
        self.objects.contains_key(&key_of(name))
    }

    /// Whether these were taken from that version of the object. `None` stands for an object that does not exist.
    pub fn is_of(&self, name: &ObjectName, version: Option<&Version>) -> bool {
        self.objects.get(&key_of(name)).is_some_and(|imprint| imprint.version.as_ref() == version)
    }

    /// Whether a mount of `path` shows the same of the object in both. `None` if either has no imprint of it.
    ///
    /// A path that is no view of both, as that of a `subPathExpr` is not, counts as the nearest directory that is.
    pub fn shows_the_same(&self, other: &Self, name: &ObjectName, path: &str) -> Option<bool> {
        let is_view = |path: &&str| self.sub_paths.contains(*path) && other.sub_paths.contains(*path);
        let view = ancestors(path).find(is_view).unwrap_or(WHOLE);
        let key = key_of(name);
        Some(self.objects.get(&key)?.views.get(view) == other.objects.get(&key)?.views.get(view))
    }

    /// Whether both have the same objects with the same used keys and values, whatever their versions.
    pub fn has_the_values_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| it.objects.iter().map(|(name, it)| (name, it.views.get(WHOLE))));
        own.eq(other)
    }

    /// Adds those of the objects of `earlier` that this lacks.
    pub fn fill_from(&mut self, earlier: Self) {
        if self.sub_paths == earlier.sub_paths {
            earlier.objects.into_iter().for_each(|(name, imprint)| _ = self.objects.entry(name).or_insert(imprint));
        }
    }

    /// The same with only the whole view, which takes less room.
    pub fn without_sub_paths(mut self) -> Self {
        self.sub_paths.clear();
        self.objects.values_mut().for_each(|imprint| imprint.views.retain(|view, _| view == WHOLE));
        self
    }
}

/// Takes a path of the volume, an object, and the key that the file at that path uses. With no key, the path is a
/// directory with a file for each.
type Visit<'a> = &'a mut dyn FnMut(&str, &ObjectName, Option<&str>);

fn for_each_use(spec: &Spec, visit: Visit) {
    spec.all_entries().iter().for_each(|entry| uses_of(spec, entry, &entry.path, visit));
}

/// `path` is where the entry lands in the volume, which for an entry of a built-in volume is not its own path.
fn uses_of(spec: &Spec, entry: &Entry, path: &str, visit: Visit) {
    let built_in = |name: &str| spec.built_in(name).into_iter().flat_map(|volume| &volume.entries);
    match &entry.source {
        Source::Object(name) => visit(path, name, None),
        Source::Volume { name, .. } => {
            // A projection can list one object many times, and the renderer lays it out only once.
            let mut laid_out = BTreeSet::new();
            for inner in built_in(name) {
                if !matches!(&inner.source, Source::Object(object) if !laid_out.insert(object)) {
                    uses_of(spec, inner, &join(path, &inner.path), visit);
                }
            }
        }
        Source::Content(template) => {
            for reference in template.references() {
                match &reference.subject {
                    Subject::Key(name, key) => visit(path, name, Some(key)),
                    Subject::VolumeFile(volume, file) => built_in(volume).for_each(|inner| match &inner.source {
                        Source::Object(name) => visit(path, name, Some(file)),
                        _ if inner.path == *file => uses_of(spec, inner, path, visit),
                        _ => {}
                    }),
                    Subject::Label(_) | Subject::Owner(..) | Subject::Pod(_) => {}
                }
            }
        }
        Source::Directory | Source::OtherLabels | Source::Owners(_) | Source::LabelsJson(_) => {}
    }
}

fn join(directory: &str, name: &str) -> String {
    let slash = if directory.is_empty() || name.is_empty() { "" } else { "/" };
    format!("{directory}{slash}{name}")
}

/// The path and each directory above it, the nearest first.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    Path::new(path).ancestors().filter_map(Path::to_str)
}

fn key_of(name: &ObjectName) -> String {
    format!("{}/{}", name.kind, name.name)
}
