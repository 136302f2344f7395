//! The tmpfs mounts that hold snapshots, and the accounting of their memory.

pub(crate) mod cost;
mod lifetimes;
mod tmpfs;

pub(crate) use self::lifetimes::{Lifetimes, Meter};
pub(crate) use self::tmpfs::{Private, Tmpfs, Workspace};
