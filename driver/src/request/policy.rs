//! The administrator's settings that decide which attributes are accepted.

use super::LabelPolicy;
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
