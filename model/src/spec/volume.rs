//! The validated specification of a volume.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::built_in::{BuiltInVolume, PodVolumes};
use super::dependency::{Dependencies, FactNeeds};
use super::entry::{Access, Entry, Labels, Origin, Source};
use super::stored_template::{MAX_REFERENCES, StoredTemplate};
use crate::reference::Subject;
use crate::source::{Digest, Digester, Hashing, Kind, ObjectName};
use crate::syntax::{Causes, Refusal};

/// When a container sees a new snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Refresh {
    /// The container sees the newest snapshot when it starts or restarts.
    #[default]
    OnRestart,
    /// The container sees each new snapshot immediately, while it runs.
    Live,
    /// The pod keeps its first snapshot for its whole life.
    Never,
}

impl fmt::Display for Refresh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OnRestart => "onRestart",
            Self::Live => "live",
            Self::Never => "never",
        })
    }
}

/// A volume's attributes, validated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// When a container sees a new snapshot.
    pub refresh: Refresh,
    /// The annotation whose value must be the same on all of the volume's objects.
    pub match_annotation: Option<String>,
    settings: Settings,
    entries: Arc<[Entry]>,
    /// The built-in volumes that the entries name. Empty until [`Spec::with_volumes`].
    built_ins: BTreeMap<String, Arc<BuiltInVolume>>,
    dependencies: Dependencies,
}

/// A problem in the text of a `template` entry. The message names the entry and the line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TemplateFault {
    /// The driver would refuse to make a snapshot.
    Refused(String),
    /// Something that looks like a reference would stay as text.
    Unexpanded(String),
}

/// The attributes that apply to the volume as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Settings {
    pub has_from: bool,
    pub has_meta: bool,
    pub is_shared: bool,
    /// True if the volume sets `shared: "true"` explicitly, rather than being shared by default.
    pub insists_on_sharing: bool,
    pub env_volume: Option<EnvVolume>,
}

/// The location and permissions of the volume's file of variables.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EnvVolume {
    /// The name of one of the pod's `emptyDir` volumes.
    pub name: String,
    /// The mode and owner of the file of variables.
    pub access: Access,
}

impl Spec {
    pub(super) fn new(
        refresh: Refresh,
        match_annotation: Option<String>,
        settings: Settings,
        entries: Vec<Entry>,
    ) -> Self {
        Self {
            refresh,
            match_annotation,
            settings,
            dependencies: Dependencies::of(&entries, []),
            entries: entries.into(),
            built_ins: BTreeMap::new(),
        }
    }

    /// Returns a copy of the spec in which each built-in volume that it names has been looked up in the pod's
    /// `volumes`. Before this call, the spec knows neither the files of those volumes nor their dependencies.
    pub fn with_volumes(&self, volumes: &PodVolumes) -> Result<Self, Refusal> {
        let mut causes = Causes::default();
        let mut built_ins = BTreeMap::new();
        for (name, origin) in self.volume_names() {
            if !built_ins.contains_key(name) {
                built_ins.extend(causes.at(origin, volumes.source(name)).map(|volume| (name.to_owned(), volume)));
            }
        }
        let dependencies = Dependencies::of(&self.entries, built_ins.values().flat_map(|volume| &volume.entries));
        causes.finish(Some(Self { built_ins, dependencies, ..self.clone() }))
    }

    /// Returns each reference to another volume of the pod, in order, with the place where it was written.
    fn volume_names(&self) -> impl Iterator<Item = (&str, Origin)> {
        self.entries.iter().flat_map(|entry| {
            let mut names: Vec<_> = entry.source.typed_text().iter().flat_map(|text| text.volume_names()).collect();
            match &entry.source {
                Source::Volume { name, .. } => names.push(name),
                Source::Template(stored) => names.extend(stored.used_volumes()),
                _ => {}
            }
            names.into_iter().map(|name| (name, entry.origin))
        })
    }

    /// The names of the pod's volumes that this one takes files from, each at least once.
    pub fn source_volumes(&self) -> impl Iterator<Item = &str> {
        self.volume_names().map(|(name, _)| name)
    }

    /// Whether any files come from one of the pod's built-in volumes.
    pub fn has_built_in_sources(&self) -> bool {
        self.volume_names().next().is_some()
    }

    pub fn built_in(&self, name: &str) -> Option<&BuiltInVolume> {
        self.built_ins.get(name).map(|volume| &**volume)
    }

    /// Whether the volume has the attribute `from`.
    pub fn has_from(&self) -> bool {
        self.settings.has_from
    }

    /// Whether the volume has the file `..meta/snapshot.json`.
    pub fn has_meta(&self) -> bool {
        self.settings.has_meta
    }

    /// Whether other pods may hold the same inodes as this volume.
    pub fn is_shared(&self) -> bool {
        self.settings.is_shared
    }

    /// Whether the volume has `shared: "true"`.
    pub fn insists_on_sharing(&self) -> bool {
        self.settings.insists_on_sharing
    }

    /// The name of the pod's `emptyDir` in which the driver keeps the volume's variables, if it has `env`.
    pub fn env_volume(&self) -> Option<&str> {
        self.settings.env_volume.as_ref().map(|volume| volume.name.as_str())
    }

    /// The mode and owner of the file of variables.
    pub(crate) fn env_access(&self) -> Option<Access> {
        self.settings.env_volume.as_ref().map(|volume| volume.access)
    }

    /// The names of the variables in `env`, in the order in which they were written.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let variables = self.entries.iter().filter(|entry| matches!(entry.source, Source::Variable(_)));
        variables.map(|entry| entry.path.as_str())
    }

    /// Returns a digest that is equal for two volumes which ask for the same files, even if their `from` and `volume`
    /// fields use different names.
    pub fn digest(&self) -> Digest {
        let mut digester = Digester::default();
        let hasher = &mut Hashing(&mut digester);
        (self.refresh, &self.match_annotation, &self.settings, self.entries.len()).hash(hasher);
        for entry in self.entries.iter() {
            match entry.source {
                Source::Volume { has_mode, .. } => {
                    Entry { source: Source::Volume { name: String::new(), has_mode }, ..entry.clone() }.hash(hasher);
                }
                _ => entry.hash(hasher),
            }
        }
        for volume in self.source_volumes().filter_map(|name| self.built_in(name)) {
            digester.digest(&volume.digest);
        }
        digester.finish()
    }

    /// The files, directories and variables that the volume asks for.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    /// The approximate memory that the volume's entries use, in bytes. With YAML aliases, this can be hundreds of times
    /// the size of the attributes.
    pub fn held_bytes(&self) -> u64 {
        held_by(&self.entries)
    }

    /// The approximate memory that the entries of the volume's built-in sources use, in bytes.
    pub fn built_in_bytes(&self) -> u64 {
        self.built_ins.values().map(|volume| held_by(&volume.entries)).sum()
    }

    /// Every Secret and ConfigMap that the attributes name, optional or not. The driver reads these with the pod's own
    /// token.
    pub fn objects(&self) -> &BTreeSet<ObjectName> {
        self.dependencies.objects()
    }

    /// Every Secret and ConfigMap that only the volume's built-in sources name. Empty until [`Spec::with_volumes`].
    pub fn built_in_objects(&self) -> &BTreeSet<ObjectName> {
        self.dependencies.built_in_objects()
    }

    /// The union of [`Spec::objects`] and [`Spec::built_in_objects`], in sorted order.
    pub fn all_objects(&self) -> impl Iterator<Item = &ObjectName> {
        self.objects().union(self.built_in_objects())
    }

    /// True if the volume's content depends on the pod's own fields.
    pub fn needs_pod(&self) -> bool {
        self.dependencies.on_pod()
    }

    /// True if the volume's content depends on the pod's Node.
    pub fn needs_node(&self) -> bool {
        self.dependencies.on_node()
    }

    /// True if the volume's content depends on the pod's chain of controllers.
    pub fn needs_chain(&self) -> bool {
        self.dependencies.on_chain()
    }

    /// Which facts the driver must read for the volume, besides those of the Node.
    pub fn fact_needs(&self) -> FactNeeds {
        self.dependencies.on_facts()
    }

    /// True if the attributes contain a `${top:...}` reference. Such a volume is blocked while the driver may not read
    /// one of the pod's owners.
    pub fn names_top(&self) -> bool {
        let texts = self.entries.iter().filter_map(|entry| entry.source.typed_text());
        texts.flat_map(|text| text.references()).any(|reference| reference.subject.is_of_top())
    }

    /// True if a template's text may come from a Secret. In that case, no message may quote any part of the text.
    pub(crate) fn may_be_secret(&self, stored: &StoredTemplate) -> bool {
        match &stored.source().subject {
            Subject::Key(object, _) => object.kind == Kind::Secret,
            Subject::VolumeFile(name, _) => self.built_in(name).is_none_or(|volume| !volume.has_only_config_maps()),
            _ => true,
        }
    }

    /// Parses each `template` entry whose text is known, and returns the problems found. `value` returns the text
    /// stored under an object's key.
    pub fn check_templates<'a>(&self, value: impl Fn(&ObjectName, &str) -> Option<&'a str>) -> Vec<TemplateFault> {
        let mut references_left = MAX_REFERENCES;
        let check = |entry: &Entry| {
            let Source::Template(stored) = &entry.source else { return None };
            let text = match &stored.source().subject {
                Subject::Key(object, key) => value(object, key),
                Subject::VolumeFile(name, path) => {
                    self.built_in(name)?.keys_at(path).find_map(|(o, key)| value(o, key))
                }
                _ => None,
            };
            Some(match stored.read(text?.as_bytes(), self.may_be_secret(stored), &mut references_left) {
                Ok(read) => TemplateFault::Unexpanded(format!("{}: {}", entry.place(), read.warning?)),
                Err(cause) => TemplateFault::Refused(format!("{}: {cause}", entry.place())),
            })
        };
        self.entries().iter().filter_map(check).collect()
    }
}

fn held_by(entries: &[Entry]) -> u64 {
    let source = |source: &Source| match source {
        Source::Content(template) | Source::Variable(template) => template.held_bytes(),
        Source::Template(stored) => stored.held_bytes(),
        Source::Object(object) => object.name.len(),
        Source::LabelsJson(Labels { keys, .. }) => keys.iter().map(|key| size_of::<String>() + key.len()).sum(),
        _ => 0,
    };
    let own = entries.iter().map(|entry| entry.path.len() + source(&entry.source));
    (size_of_val(entries) + own.sum::<usize>()) as u64
}
