//! What a volume asks for.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::dependency::Dependencies;
use super::entry::{Entry, Labels, Source};
use crate::source::ObjectName;

/// When a container sees a new snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Refresh {
    /// When it starts or restarts.
    #[default]
    OnRestart,
    /// At once, while it runs.
    Live,
    /// Not at all: the pod keeps its first snapshot.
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
    entries: Vec<Entry>,
    dependencies: Dependencies,
}

impl Spec {
    pub(super) fn new(refresh: Refresh, match_annotation: Option<String>, entries: Vec<Entry>) -> Self {
        Self { refresh, match_annotation, dependencies: Dependencies::of(&entries), entries }
    }

    /// The files and directories that the volume asks for.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(crate) fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    /// About how much memory this holds. With YAML aliases, that can be hundreds of times the attributes' size.
    pub fn held_bytes(&self) -> u64 {
        let source = |source: &Source| match source {
            Source::Content(template) => template.held_bytes(),
            Source::Object(object) => object.name.len(),
            Source::LabelsJson(Labels::Only(keys)) => keys.iter().map(|key| size_of::<String>() + key.len()).sum(),
            _ => 0,
        };
        let entries = self.entries.iter().map(|entry| entry.path.len() + source(&entry.source));
        (self.entries.capacity() * size_of::<Entry>() + entries.sum::<usize>()) as u64
    }

    /// Every Secret and ConfigMap that is named anywhere, optional or not.
    pub fn objects(&self) -> &BTreeSet<ObjectName> {
        self.dependencies.objects()
    }

    /// Whether any bytes come from the pod's own metadata.
    pub fn needs_pod(&self) -> bool {
        self.dependencies.on_pod()
    }

    /// Whether any bytes come from the pod's Node.
    pub fn needs_node(&self) -> bool {
        self.dependencies.on_node()
    }

    /// Whether any bytes come from the controllers above the pod.
    pub fn needs_chain(&self) -> bool {
        self.dependencies.on_chain()
    }
}
