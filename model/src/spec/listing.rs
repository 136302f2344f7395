//! Lists the files that a volume will contain, to the extent that the pod's spec determines them. `downward-csi check`
//! prints this list.

use super::entry::{Access, Entry, Source};
use super::volume::Spec;
use crate::source::ObjectName;

/// One item of a volume's listing: a file, or a directory together with the files from one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// The normalised path, relative to the volume's root. Empty for the root itself.
    pub path: String,
    /// What is at the path.
    pub shape: Shape,
    /// True if the item is omitted while anything that it refers to is absent.
    pub optional: bool,
    /// The mode and owner of the item's files.
    pub access: Access,
    /// True if the item comes from a built-in volume. Such items do not count against the limits per volume.
    pub is_built_in: bool,
}

/// What is at the path of a [`Listed`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One file.
    File,
    /// A directory that gets no files from this source.
    Directory,
    /// A directory with a file for each key of this object.
    Keys(ObjectName),
    /// A directory with a file for each of the node's labels.
    NodeLabels,
}

impl Spec {
    /// Lists the volume's files and directories for a pod with this `fsGroup`. Files from built-in volumes are listed
    /// only after [`Spec::with_volumes`].
    pub fn listing(&self, fs_group: Option<u32>) -> Vec<Listed> {
        let mut listing = Vec::new();
        for entry in self.entries().iter().filter(|entry| !matches!(entry.source, Source::Variable(_))) {
            let Source::Volume { name, .. } = &entry.source else {
                listing.push(listed(entry));
                continue;
            };
            let inner = self.built_in(name).map_or(&[][..], |volume| &volume.entries);
            if inner.is_empty() && !entry.path.is_empty() {
                listing.push(Listed { is_built_in: true, ..listed(entry) });
            }
            listing.extend(inner.iter().map(|inner| Listed {
                path: entry.below(&inner.path),
                optional: entry.optional || inner.optional,
                access: entry.access_of_built_in(inner.access.mode, fs_group),
                is_built_in: true,
                ..listed(inner)
            }));
        }
        listing
    }
}

fn listed(entry: &Entry) -> Listed {
    let shape = match &entry.source {
        Source::Directory | Source::Volume { .. } => Shape::Directory,
        Source::Object(name) => Shape::Keys(name.clone()),
        Source::OtherLabels => Shape::NodeLabels,
        Source::Content(_) | Source::Template(_) | Source::Variable(_) | Source::Owners(_) | Source::LabelsJson(_) => {
            Shape::File
        }
    };
    Listed { path: entry.path.clone(), shape, optional: entry.optional, access: entry.access, is_built_in: false }
}
