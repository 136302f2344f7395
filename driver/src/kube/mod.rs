//! Connections, requests and watches to the API server. This is the only module that uses the network.

pub(crate) mod api;
mod config_error;
mod connect;
mod environment;
mod feed;
mod http1;
mod http2;
mod impersonation;
mod proxy;
mod throttle;
mod wire;

pub(crate) use self::api::{Api, Auth, Failure, Query, Verb};
pub use self::api::{Body, Endpoint, NodeIdentity, OwnToken, Transport};
pub(crate) use self::feed::{Feed, Sink};
pub(crate) use self::wire::{CommonMetadata, List, Partial, Versioned};
