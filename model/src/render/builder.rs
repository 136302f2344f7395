//! Builds a snapshot's file tree, and enforces the limits while doing so.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::encode::{self, Length};
use super::env_file::EnvFile;
use super::resolve::{Resolver, Value, ValueName};
use super::snapshot::{FORMAT, File, Meta, Rendered, Snapshot, SourceVersion, Tree, Warning, json};
use super::sources::{Details, Problem, Sources};
use super::templates::Templates;
use crate::limits::{Limit, Limits};
use crate::reference::Whose;
use crate::source::{self, Chain, ChainBreak, Content, Node, ObjectName, Owner};
use crate::spec::{Access, Collision, Entry, Labels, Origin, OwnersFile, Part, Source, Spec, TakenPaths, Template};
use crate::syntax::{names, paths, quote};

/// The approximate memory that the driver uses for one file or directory of a tree, not counting two copies of its
/// path.
const NAME_BYTES: u64 = 256;

/// Renders a snapshot from a volume's sources. The same sources always produce the same tree.
pub fn render(
    spec: &Spec,
    sources: &Sources,
    details: Details,
    limits: &Limits,
    now: Timestamp,
) -> Result<Rendered, Problem> {
    if let Some(name) = spec.source_volumes().find(|name| spec.built_in(name).is_none()) {
        return Err(Problem::Invalid(format!("the volume {name:?} has not been looked up in the pod")));
    }
    // Without the Node or the chain of owners, there is no way to tell whether a label or an owner is absent. So
    // defaults must not be applied.
    if spec.needs_node() && sources.node.is_none() {
        return Err(Problem::Missing("the pod's Node does not exist: check that kubelet has registered it".into()));
    }
    if spec.needs_chain() && sources.chain.is_none() {
        return Err(Problem::Missing("the pod's chain of owners has not been read yet".into()));
    }
    let (no_node, no_chain) = (Node::default(), Chain::default());
    let resolver =
        Resolver::new(spec, *sources, details, sources.node.unwrap_or(&no_node), sources.chain.unwrap_or(&no_chain));

    let mut templates = Templates::new(spec, &resolver, limits);
    let present = resolver.present(|entry, stored| templates.as_content(entry, stored))?;
    // Add single files first, so that an object's key which one of them replaces never counts against the limits.
    let (directories, files): (Vec<&Entry>, Vec<_>) =
        present.iter().map(|entry| &**entry).partition(|entry| entry.source.is_directory());
    let (built_in, directories): (Vec<&Entry>, _) =
        directories.into_iter().partition(|entry| matches!(entry.source, Source::Volume { .. }));
    let mut builder = Builder {
        spec,
        resolver: &resolver,
        limits,
        layout: TakenPaths::default(),
        files: BTreeMap::new(),
        replaced: files.iter().filter(|e| matches!(e.origin, Origin::Files(_))).map(|e| e.path.as_str()).collect(),
        variables: EnvFile::default(),
        bytes: 0,
        built_in_cost: 0,
    };
    // Built-in volumes go last, so that their files never count against the limits per volume.
    files.iter().chain(&directories).chain(&built_in).try_for_each(|entry| builder.add(entry))?;

    let tree = Tree { files: builder.files, directories: builder.layout.directories.into_keys().collect() };
    let taken_at = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
    let meta = Meta { format: FORMAT, refresh: spec.refresh, taken_at, sources: versions(spec, sources) };
    let variables = spec.env_access().map(|access| file(builder.variables.finish(), access, sources));
    let warnings = templates.warning.into_iter().chain(forbidden_owner(spec, resolver.chain)).collect();
    Ok(Rendered { snapshot: Snapshot { tree, meta }, variables, warnings })
}

/// Returns a warning if `owners/top.json` is `null` because the driver lacks permission to read an owner.
fn forbidden_owner(spec: &Spec, chain: &Chain) -> Option<Warning> {
    let has_top = spec.entries().iter().any(|entry| entry.source == Source::Owners(OwnersFile::Top));
    let broken = chain.broken.as_ref().filter(|broken| broken.forbidden && has_top)?;
    let message = format!("has null in owners/top.json, because the driver may not read an owner: {}", broken.fix());
    Some(Warning { reason: "OwnerForbidden", message })
}

fn file(content: Content, access: Access, sources: &Sources) -> File {
    let (uid, gid) = access.owner(sources.run_as_user, sources.fs_group);
    File { content, mode: access.mode, uid, gid }
}

/// The content of `owners/chain.json`.
#[derive(Serialize, Deserialize)]
struct ChainFile {
    complete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    items: Vec<Owner>,
}

/// Reads the chain of owners back from an existing snapshot of `spec`, if the volume has `owners/chain.json`. `read`
/// returns the content of one of the snapshot's files.
pub fn read_chain(spec: &Spec, read: impl FnOnce(&str) -> Option<Vec<u8>>) -> Option<Chain> {
    let entry = spec.entries().iter().find(|entry| entry.source == Source::Owners(OwnersFile::Chain))?;
    let ChainFile { reason, items, .. } = serde_json::from_slice(&read(&entry.path)?).ok()?;
    Some(Chain { items, broken: reason.map(|reason| ChainBreak { reason, forbidden: false, rule: None }) })
}

fn versions(spec: &Spec, sources: &Sources) -> Vec<SourceVersion> {
    let version = SourceVersion::new;
    let pod = spec.needs_pod().then(|| version("Pod", &sources.pod.name, &sources.pod.version));
    let node = sources.node.filter(|_| spec.needs_node()).map(|node| version("Node", &node.name, &node.version));
    let objects = spec.all_objects().filter_map(|object| {
        Some(version(&object.kind.to_string(), &object.name, &sources.objects.get(object)?.version))
    });
    pod.into_iter().chain(node).chain(sources.facts.sources.iter().cloned()).chain(objects).collect()
}

struct Builder<'a> {
    spec: &'a Spec,
    resolver: &'a Resolver<'a>,
    limits: &'a Limits,
    layout: TakenPaths<'a>,
    files: BTreeMap<String, File>,
    /// The paths of the `content` entries, which win over the files of whole objects and of built-in volumes.
    replaced: BTreeSet<&'a str>,
    variables: EnvFile,
    bytes: u64,
    /// The memory used so far by the paths that come from built-in volumes.
    built_in_cost: u64,
}

impl<'a> Builder<'a> {
    fn add(&mut self, entry: &'a Entry) -> Result<(), Problem> {
        if entry.source.is_directory() {
            self.layout.add_directory(&entry.path, entry).map_err(|it| self.collided(&it))?;
            if !matches!(entry.source, Source::Volume { .. }) {
                self.check_counts()?;
            }
        }
        let content = match &entry.source {
            Source::Directory => return Ok(()),
            Source::Object(name) => return self.add_keys(entry, name),
            Source::Volume { name, .. } => return self.add_built_in(entry, name),
            Source::OtherLabels => return self.add_labels(entry),
            Source::Content(template) => self.expand(entry, template)?,
            Source::Variable(template) => {
                let value = self.expand(entry, template)?;
                return self.variables.add(&entry.path, value.bytes());
            }
            Source::Template(_) => unreachable!("`Resolver::present` has made each a `content` entry"),
            Source::Owners(file) => self.owners(*file),
            Source::LabelsJson(Labels { has_all, keys }) => {
                let node = self.resolver.node;
                let keys = keys.iter().chain(node.labels.keys().filter(|_| *has_all));
                json(&keys.filter_map(|key| Some((key, node.label(key)?))).collect::<BTreeMap<_, _>>())
            }
        };
        self.add_file(entry, entry.path.clone(), content)
    }

    fn add_file(&mut self, entry: &'a Entry, path: String, content: Content) -> Result<(), Problem> {
        self.bytes += content.bytes().len() as u64;
        self.place(path, content, entry.access, entry)?;
        self.limits.check(Limit::VolumeBytes, self.bytes)?;
        self.check_counts()
    }

    fn place(&mut self, path: String, content: Content, access: Access, entry: &'a Entry) -> Result<(), Problem> {
        self.layout.add_file(&path, entry).map_err(|it| self.collided(&it))?;
        self.files.insert(path, file(content, access, &self.resolver.sources));
        Ok(())
    }

    fn collided(&self, collision: &Collision) -> Problem {
        Problem::Invalid(collision.message(Some(self.spec)))
    }

    fn add_built_in(&mut self, entry: &'a Entry, name: &str) -> Result<(), Problem> {
        // Charge for every item, even one that produces no file. Otherwise a long list of such items, referenced many
        // times, would take minutes to process.
        self.built_in_cost += NAME_BYTES * self.spec.built_in(name).map_or(0, |volume| volume.entries.len()) as u64;
        self.limits.check(Limit::NamespaceBytes, self.built_in_cost)?;
        for (inner, (content, mode)) in self.resolver.built_in_files(name) {
            // The key is exactly as the API server sent it. The driver is privileged, so it validates every path
            // itself.
            let path = paths::clean_item(&entry.below(inner)).map_err(Problem::Invalid)?;
            if self.replaced.contains(path.as_str()) {
                continue;
            }
            let cost_of_name = NAME_BYTES + 2 * path.len() as u64;
            let directories = self.layout.directories.len();
            let access = entry.access_of_built_in(mode, self.resolver.sources.fs_group);
            self.place(path, content, access, entry)?;
            // The store charges for the files only after the tree is complete. A short list of entries can expand to
            // more paths than fit in the driver's memory, so check the namespace's limit while building the tree.
            self.built_in_cost += cost_of_name * (1 + self.layout.directories.len() - directories) as u64;
            self.limits.check(Limit::NamespaceBytes, self.built_in_cost)?;
        }
        Ok(())
    }

    /// Checks the number of files and the number of directories. Directories use memory too, so the limit on files also
    /// applies to them.
    fn check_counts(&self) -> Result<(), Problem> {
        Ok(self.limits.check(Limit::Files, self.files.len().max(self.layout.directories.len()) as u64)?)
    }

    fn add_keys(&mut self, entry: &'a Entry, name: &ObjectName) -> Result<(), Problem> {
        for (key, content) in self.resolver.sources.objects.get(name).iter().flat_map(|object| &object.data) {
            // The API server has validated the key, but the driver is privileged, so it validates every path itself.
            if !names::is_data_key(key) {
                return Err(Problem::Invalid(format!(
                    "the key {} of {name} cannot name a file: rename it",
                    quote(key)
                )));
            }
            let path = paths::clean(&format!("./{}/{key}", entry.path)).map_err(Problem::Invalid)?;
            if !(matches!(entry.origin, Origin::Files(_)) && self.replaced.contains(path.as_str())) {
                self.add_file(entry, path, content.clone())?;
            }
        }
        Ok(())
    }

    fn add_labels(&mut self, entry: &'a Entry) -> Result<(), Problem> {
        // A node can have both the labels `a` and `a/b`, whose paths conflict, and that must not block its pods. In
        // reverse order `a/b` is added first, and `a` then appears only in labels.json. A label that the volume names
        // explicitly has already taken its path, and keeps it.
        for (key, value) in self.resolver.node.labels.iter().rev().filter(|(key, _)| names::is_label_key(key)) {
            let path = format!("{}/{key}", entry.path);
            let is_topology = |taker: &&Entry| taker.origin == entry.origin;
            let is_label = |path: &str| self.layout.files.get(path).is_some_and(is_topology);
            let taken = is_label(&path)
                || path.rsplit_once('/').is_some_and(|(parent, _)| is_label(parent))
                || self.layout.directories.get(&path).is_some_and(is_topology);
            if !taken {
                self.add_file(entry, path, Content::new(value.clone()))?;
            }
        }
        Ok(())
    }

    fn owners(&self, file: OwnersFile) -> Content {
        let references = &self.resolver.sources.pod.owner_references;
        match file {
            OwnersFile::References => json(references),
            OwnersFile::Controller => json(&source::controller(references)),
            OwnersFile::Pod => json(&self.resolver.owner(Whose::Pod)),
            OwnersFile::Node => json(&self.resolver.owner(Whose::Node)),
            OwnersFile::Top => json(&self.resolver.owner(Whose::Top)),
            OwnersFile::Chain => {
                let reason = self.resolver.chain.broken.as_ref().map(|broken| broken.reason.clone());
                json(&ChainFile { complete: reason.is_none(), reason, items: self.resolver.chain.items.clone() })
            }
        }
    }

    fn expand(&self, entry: &Entry, template: &Template) -> Result<Content, Problem> {
        if let [Part::Reference(reference)] = template.parts()
            && reference.is_verbatim()
            && let Ok(Value::Shared(content)) = self.resolver.value(&reference.subject)
        {
            return Ok(content);
        }
        // A short template can expand to gigabytes, so measure the result before allocating it, and stop at the limit.
        let mut length = Length::default();
        for part in template.parts() {
            self.write(entry, part, &mut length)?;
            self.limits.check(Limit::VolumeBytes, self.bytes + length.0 as u64)?;
        }
        let mut bytes = Vec::with_capacity(length.0);
        template.parts().iter().try_for_each(|part| self.write(entry, part, &mut bytes))?;
        Ok(Content::new(bytes))
    }

    fn write(&self, entry: &Entry, part: &Part, out: &mut impl Write) -> Result<(), Problem> {
        let (encoding, value, subject) = match part {
            Part::Text(text) => (None, Value::Text(text), None),
            // `Resolver::present` has already reported any filter error, and named the value if that was safe.
            Part::Reference(reference) => match self.resolver.filtered(entry, reference, true)? {
                Ok(value) => (reference.encoding, value, Some(&reference.subject)),
                // The value is absent, so use the default. An entry with an absent value and no default never gets
                // here.
                Err(_) => (reference.encoding, Value::Text(reference.default.as_deref().unwrap_or_default()), None),
            },
        };
        encode::write(encoding, value.bytes(), out).map_err(|fault| {
            let what = subject.map_or("a default".to_owned(), |subject| ValueName::of(subject).to_string());
            Problem::Invalid(format!("{}: {what} {fault}: change the value, or use |base64", entry.place()))
        })
    }
}
