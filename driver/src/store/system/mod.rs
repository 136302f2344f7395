//! Low-level access to mounts, files and kubelet's own directories.

pub(crate) mod built_in;
mod empty_dir;
pub(crate) mod files;
pub(crate) mod mounts;
mod table;

pub(crate) use self::built_in::BuiltInFiles;
pub(crate) use self::empty_dir::{EmptyDir, Held, Staged};
pub(crate) use self::files::{DATA, MountedSnapshot, Usage};
pub(crate) use self::table::Table;
