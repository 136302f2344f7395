//! Turns a publish call into types: the target, the pod, its token and the volume's attributes. No I/O.
//!
//! A pod's author writes most of this input, so nothing leaves here unvalidated.

mod access;
mod attributes;
mod built_in;
mod dependency;
pub(crate) mod entry;
mod env_volume;
mod files;
pub(crate) mod kept_template;
mod labels;
pub(crate) mod layout;
mod listing;
pub(crate) mod names;
mod policy;
mod publish;
mod refusal;
mod released;
mod spec;
mod target;
pub(crate) mod template;
#[cfg(test)]
mod tests;
mod values;
pub(crate) mod variables;
pub mod yaml;

pub use attributes::KUBELET_PREFIX;
pub use built_in::{ADOPTED_PREFIX, BuiltInVolume, PodVolumes, adopted_digits, is_own_volume};
pub use entry::{Access, Labels, Origin, OwnersFile};
pub use env_volume::EmptyDirs;
pub use labels::{BadLabelPattern, LabelPolicy};
pub use listing::{Listed, Shape};
pub use names::{is_dns_label, is_label_key, is_subdomain};
pub use policy::Policy;
pub use publish::{Call, NO_SECRET_REF, PodIdentity, Publish, Token};
pub use refusal::Refusal;
pub(crate) use refusal::quote;
pub use released::{Entry, Part, Reference, Source, Subject, Template};
pub use spec::{Refresh, Spec};
pub use target::Target;
pub use template::{Encoding, Field, Whose};
pub use variables::{ENV_ANNOTATION_PREFIX, ENV_FILE};
