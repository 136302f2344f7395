//! What a snapshot needs besides its own files, so that the pod's other mounts work.

mod points;
mod sub_paths;

pub use self::points::add_mount_points;
pub use self::sub_paths::add_sub_paths;
