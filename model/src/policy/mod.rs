//! The administrator's settings that decide which attributes are accepted.

mod facts;
mod labels;

pub use self::facts::FactPolicy;
pub use self::labels::LabelPolicy;
pub(crate) use self::labels::{INSTANCE_TYPE, PLATFORM, REGION, STANDARD, ZONE};
use crate::limits::Limits;

/// The administrator's restrictions on what a volume may ask for.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The limits on sizes and counts.
    pub limits: Limits,
    /// Which of the node's labels a volume may read.
    pub labels: LabelPolicy,
    /// Which facts a volume may read.
    pub facts: FactPolicy,
    /// The value of `${cluster:name}`, if the administrator has given one.
    pub cluster_name: Option<String>,
}

impl Policy {
    /// A policy that allows every label and fact, for parsing a pod's volumes when the driver's settings are not known.
    /// Never use it to serve a volume.
    ///
    /// The size of the attributes is still limited, because YAML aliases can multiply it.
    pub fn lenient() -> Self {
        let attribute_bytes = 16 * Limits::DEFAULT.attribute_bytes;
        let limits = Limits { attribute_bytes, objects: u64::MAX, ..Limits::DEFAULT };
        Self { limits, labels: LabelPolicy::any(), facts: FactPolicy::any(), cluster_name: None }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            limits: Limits::DEFAULT,
            labels: LabelPolicy::default(),
            facts: FactPolicy::default(),
            cluster_name: None,
        }
    }
}
