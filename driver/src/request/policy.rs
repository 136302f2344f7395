//! The administrator's settings that decide which attributes are accepted.

use super::LabelPolicy;
use crate::limits::Limits;

/// What the administrator lets a volume ask for.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The most that one volume may ask for or hold.
    pub limits: Limits,
    /// Which of the node's labels a volume may read.
    pub labels: LabelPolicy,
}

impl Default for Policy {
    fn default() -> Self {
        Self { limits: Limits::DEFAULT, labels: LabelPolicy::default() }
    }
}
