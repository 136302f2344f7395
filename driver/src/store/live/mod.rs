//! The layout of `live`: generations behind a link, in a tmpfs that volumes which are alike share.

mod generations;
mod groups;
mod links;
mod prune;
mod times;

pub(crate) use self::generations::Live;
pub(crate) use self::groups::{Groups, SharedLive};
