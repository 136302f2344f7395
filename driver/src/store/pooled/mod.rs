//! The layout of `onRestart` and `never`: snapshots in shared pools, and the swap of one mount for the next.

mod inherited;
mod pool;
pub(crate) mod swap;

pub(crate) use self::inherited::Leftovers;
pub(crate) use self::pool::{Directory, Pool, Pools};
