//! The rules of the chart's admission policies, for the commands that must reach the same result with no cluster.

pub(crate) mod annotations;
pub(crate) mod backups;
pub(crate) mod built_in;
pub(crate) mod rules;

pub(crate) use self::annotations::{Annotated, DRIVER_VOLUME, EMPTY_DIR};
pub(crate) use self::backups::EXCLUDES;
pub(crate) use self::rules::{Adoption, Choice, LABEL};
