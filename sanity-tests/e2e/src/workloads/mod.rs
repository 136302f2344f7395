//! What a test creates in the cluster: namespaces, Secrets, ConfigMaps and pods.

pub mod adoption;
pub mod kind;
mod listener;
pub mod namespace;
pub mod pod;
pub mod pod_history;
pub mod pod_spec;
pub mod tenant;
pub mod worker;
