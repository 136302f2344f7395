//! The types of the first release, which other programs may match exhaustively and so can never grow.
//!
//! The driver works on the types of the same names in `entry` and `template`. These are views of those, and leave out
//! whatever they have no variant for.

use std::sync::OnceLock;

use super::entry::{self, Access, Labels, Origin, OwnersFile};
use super::template::{self, Encoding, Field, Whose};
use super::{LabelPolicy, Refusal};
use crate::source::ObjectName;

/// A file, or a directory and the files that a source puts in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Relative and clean. It is empty for the volume's root.
    pub path: String,
    /// What goes at the path.
    pub source: Source,
    /// Left out while anything that it names is absent.
    pub optional: bool,
    /// The mode and owner of the entry's files.
    pub access: Access,
    /// Where the entry was asked for, so that a message can point there.
    pub origin: Origin,
}

/// What an entry puts at its path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// An empty directory.
    Directory,
    /// A directory with a file for each key.
    Object(ObjectName),
    /// A directory with a file for each label that has no entry of its own.
    OtherLabels,
    /// A file of text and references.
    Content(Template),
    /// One of the files under `owners/`.
    Owners(OwnersFile),
    /// A file with these labels as one JSON object.
    LabelsJson(Labels),
}

impl Source {
    /// Whether the entry's path is a directory, and not one file.
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory | Self::Object(_) | Self::OtherLabels)
    }
}

/// The text of a file, with references that rendering replaces by their values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    parts: Vec<Part>,
}

/// A piece of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Text that is copied as it is. Each `$${` has already become `${`.
    Text(String),
    /// A `${...}`, which stands for a value.
    Reference(Reference),
}

/// One `${SCHEME:NAME:-DEFAULT|ENCODING}`, in which the default and the encoding are optional.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// The value that it stands for.
    pub subject: Subject,
    /// The text to use while the value is absent. A value that is present but empty is not replaced.
    pub default: Option<String>,
    /// How to write the value or the default. `None` copies the bytes.
    pub encoding: Option<Encoding>,
}

/// What a reference names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// `${label:KEY}`: a label of the node, by its full key, which the policy allows.
    Label(String),
    /// `${secret:NAME/KEY}` or `${configMap:NAME/KEY}`: the object, and the key of one of its values.
    Key(ObjectName, String),
    /// A field of the pod, its node or an owner, such as `${controller:name}`.
    Owner(Whose, Field),
}

impl Template {
    /// Splits text into its parts, or refuses it with a cause for each bad reference. A reference to a label that
    /// `labels` does not allow is bad, and so is one that [`Subject`] has no variant for.
    pub fn parse(text: &str, labels: &LabelPolicy) -> Result<Self, Refusal> {
        Self::view(&template::Template::parse(text, labels)?)
            .ok_or_else(|| Refusal::one("the text has a reference that only Spec::parse can read"))
    }

    /// The text and the references, in order. No text is empty.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Only the references, in order.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.parts.iter().filter_map(|part| match part {
            Part::Reference(reference) => Some(reference),
            Part::Text(_) => None,
        })
    }

    fn view(template: &template::Template) -> Option<Self> {
        let parts = template.parts().iter().map(|part| match part.clone() {
            template::Part::Text(text) => Some(Part::Text(text)),
            template::Part::Reference(template::Reference { subject, default, encoding }) => {
                let subject = match subject {
                    template::Subject::Label(key) => Subject::Label(key),
                    template::Subject::Key(object, key) => Subject::Key(object, key),
                    template::Subject::Owner(whose, field) => Subject::Owner(whose, field),
                    _ => return None,
                };
                Some(Part::Reference(Reference { subject, default, encoding }))
            }
        });
        Some(Self { parts: parts.collect::<Option<_>>()? })
    }
}

impl Entry {
    fn view(entry: &entry::Entry) -> Option<Self> {
        let source = match &entry.source {
            entry::Source::Directory => Source::Directory,
            entry::Source::Object(name) => Source::Object(name.clone()),
            entry::Source::OtherLabels => Source::OtherLabels,
            entry::Source::Content(template) => Source::Content(Template::view(template)?),
            entry::Source::Owners(file) => Source::Owners(*file),
            entry::Source::LabelsJson(labels) => Source::LabelsJson(labels.clone()),
            _ => return None,
        };
        let entry::Entry { optional, access, origin, .. } = *entry;
        Some(Self { path: entry.path.clone(), source, optional, access, origin })
    }
}

/// The view of a volume's entries. It is made at its first use, so the driver itself never pays for it.
#[derive(Clone, Debug, Default)]
pub(super) struct LazyEntries(OnceLock<Vec<Entry>>);

impl LazyEntries {
    pub fn of(&self, entries: &[entry::Entry]) -> &[Entry] {
        self.0.get_or_init(|| entries.iter().filter_map(Entry::view).collect())
    }
}

/// Whether the view has been made yet must not tell two volumes apart.
impl PartialEq for LazyEntries {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for LazyEntries {}
