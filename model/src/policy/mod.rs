//! The administrator's settings that decide which attributes are accepted.

mod labels;

pub use self::labels::LabelPolicy;
pub(crate) use self::labels::STANDARD;
use crate::limits::Limits;

/// What the administrator lets a volume ask for.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The most that one volume may ask for or hold.
    pub limits: Limits,
    /// Which of the node's labels a volume may read.
    pub labels: LabelPolicy,
}

impl Policy {
    /// For reading the volumes of pods where the driver's own settings are not known. It must never serve a volume,
    /// since it allows every label. The size of the attributes stays bounded, because YAML aliases can multiply it.
    pub fn lenient() -> Self {
        let attribute_bytes = 16 * Limits::DEFAULT.attribute_bytes;
        Self { limits: Limits { attribute_bytes, objects: u64::MAX, ..Limits::DEFAULT }, labels: LabelPolicy::any() }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self { limits: Limits::DEFAULT, labels: LabelPolicy::default() }
    }
}
