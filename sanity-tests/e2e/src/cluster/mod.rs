//! The test cluster itself: its API server, audit log, etcd and nodes.

pub mod api;
pub mod audit;
pub mod etcd;
pub mod node;
pub mod nodes;
pub mod paths;
