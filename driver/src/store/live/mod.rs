//! The layout of `live` volumes. Each snapshot is a directory, called a generation, and the link `..data` points to the
//! current one. Volumes that always have the same files share one tmpfs.

mod generations;
mod groups;
mod links;
mod prune;
mod times;

pub(crate) use self::generations::Live;
pub(crate) use self::groups::{Groups, SharedLive};
