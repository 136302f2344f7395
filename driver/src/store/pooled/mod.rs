//! The pools that hold the snapshots of `onRestart` and `never` volumes, and the swap that replaces one mounted
//! snapshot with the next.

mod inherited;
mod pool;
pub(crate) mod swap;

pub(crate) use self::inherited::Leftovers;
pub(crate) use self::pool::{Directory, Pool, Pools};
