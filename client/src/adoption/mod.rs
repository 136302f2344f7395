//! A copy of the rules in the chart's admission policies, so that commands can reach the same result without a cluster.

pub(crate) mod annotations;
pub(crate) mod backups;
pub(crate) mod built_in;
pub(crate) mod rules;

pub(crate) use self::annotations::{Annotated, DRIVER_VOLUME, EMPTY_DIR};
pub(crate) use self::backups::EXCLUDES;
pub(crate) use self::rules::{Adoption, Choice, LABEL};
