//! Reads and updates the controller's Rotations, for `status`, `suspend`, `resume`, `holders --wait` and `restart`.

mod gate;
pub(crate) mod output;
mod requests;
mod summary;

pub(crate) use self::gate::{Decision, Gate};
pub(crate) use self::requests::Rotations;
pub(crate) use self::summary::Summary;
