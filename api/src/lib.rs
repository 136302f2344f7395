//! The connection to a cluster, used by the commands and the controller. Its errors name any missing permission, and
//! never quote an object's content or a credential.

pub mod kubeconfig;
mod permission;
mod requests;

pub use self::permission::Permission;
pub use self::requests::{Api, Listed, Partial, Refused, collection};
