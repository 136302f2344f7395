//! Turns a publish call into types: the target, the pod, its token and the volume's attributes. No I/O.
//!
//! A pod's author writes most of this input, so nothing leaves here unvalidated.

mod attributes;
mod dependency;
mod entry;
mod files;
mod labels;
pub(crate) mod layout;
pub(crate) mod names;
mod publish;
mod refusal;
mod spec;
mod target;
mod template;
#[cfg(test)]
mod tests;
mod values;
pub mod yaml;

pub use entry::{Access, Entry, Labels, Origin, OwnersFile, Source};
pub use labels::{BadLabelPattern, LabelPolicy};
pub use names::{is_dns_label, is_subdomain};
pub use publish::{Call, KUBELET_PREFIX, NO_SECRET_REF, PodIdentity, Publish, Token};
pub use refusal::Refusal;
pub(crate) use refusal::quote;
pub use spec::{Refresh, Spec};
pub use target::Target;
pub use template::{Encoding, Field, Part, Reference, Subject, Template, Whose};

use crate::limits::Limits;

/// What the administrator lets a volume ask for.
#[derive(Clone, Debug)]
pub struct Policy {
    pub limits: Limits,
    pub labels: LabelPolicy,
}

impl Default for Policy {
    fn default() -> Self {
        Self { limits: Limits::DEFAULT, labels: LabelPolicy::default() }
    }
}
