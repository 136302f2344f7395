//! Adds the extra files and directories that a snapshot needs for the pod's other mounts to work.

mod points;
mod sub_paths;

pub use self::points::add_mount_points;
pub use self::sub_paths::add_sub_paths;
