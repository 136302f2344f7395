//! The drivers under test: the one that the chart installed, and those that tests start for themselves.

pub mod adapter;
pub mod cells;
pub mod driver;
pub mod relay;
pub mod rig;
pub mod volume;
