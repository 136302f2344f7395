//! Parses what a volume asks for: its attributes, its templates, its built-in sources, and the dependencies of its
//! files.
//!
//! A pod's author writes this input, so the module validates all of it.

pub(crate) mod attributes;
mod built_in;
mod collisions;
mod dependency;
mod entry;
mod env_volume;
mod listing;
mod stored_template;
mod template;
#[cfg(test)]
mod tests;
mod uses;
mod volume;

pub use self::attributes::KUBELET_PREFIX;
pub(crate) use self::attributes::variables::MAX_VALUE_BYTES;
pub use self::attributes::variables::{ENV_ANNOTATION_PREFIX, ENV_FILE, MAX_FILE_BYTES};
pub use self::built_in::known_fields::KNOWN_FIELDS;
pub use self::built_in::{ADOPTED_PREFIX, PodVolumes, adopted_digits, is_own_volume};
pub(crate) use self::collisions::{Collision, TakenPaths};
pub use self::dependency::FactNeeds;
pub use self::entry::{Access, Entry};
pub(crate) use self::entry::{Labels, Origin, OwnersFile, Source};
pub use self::env_volume::EmptyDirs;
pub use self::listing::{Listed, Shape};
pub(crate) use self::stored_template::{MAX_REFERENCES, ReadTemplate, StoredTemplate};
pub(crate) use self::template::{Part, Template};
pub(crate) use self::uses::Use;
pub use self::volume::{Refresh, Spec, TemplateFault};
