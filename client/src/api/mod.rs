//! The user's connection to a cluster, with errors that say which permission is missing.

pub(crate) mod kubeconfig;
mod permission;
pub(crate) mod requests;

pub(crate) use self::permission::Permission;
pub(crate) use self::requests::{Api, Listed, Partial};
