//! The question that `downward-csi holders` asks a node's driver, and the answer. Neither holds a value or a digest.

use serde::{Deserialize, Serialize};

use crate::request::Refresh;
use crate::source::{Kind, ObjectName, Version};
use crate::volumes::blocked::Reason;

/// Asks which containers of some pods hold an old value of one object. Its fields are those of the query string.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldersQuery {
    kind: Kind,
    pub(super) namespace: String,
    name: String,
    /// These two are what the API had when the asker looked, and are left out if the object did not exist.
    uid: Option<String>,
    resource_version: Option<String>,
    /// UIDs, separated by commas.
    pods: String,
}

impl HoldersQuery {
    pub(super) fn object(&self) -> ObjectName {
        ObjectName { kind: self.kind, name: self.name.clone() }
    }

    pub(super) fn version(&self) -> Option<Version> {
        let (uid, resource_version) = (self.uid.clone(), self.resource_version.clone());
        // Half a version equals none that an object has, and must not pass for an object that is absent.
        (uid.is_some() || resource_version.is_some())
            .then(|| Version { uid: uid.unwrap_or_default(), resource_version: resource_version.unwrap_or_default() })
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &str> {
        self.pods.split(',')
    }
}

/// The answer to a [`HoldersQuery`], to be sent as JSON. Whatever it leaves out is unknown.
#[derive(Debug, Serialize)]
pub struct HoldersAnswer {
    version: u32,
    pods: Vec<Pod>,
}

impl HoldersAnswer {
    pub(super) fn new(pods: Vec<Pod>) -> Self {
        Self { version: 1, pods }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Pod {
    pub uid: String,
    /// Those that use the object.
    pub volumes: Vec<Volume>,
}

#[derive(Debug, Serialize)]
pub(super) struct Volume {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refresh: Option<Refresh>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked: Option<Reason>,
    pub containers: Vec<Container>,
}

#[derive(Debug, Serialize)]
pub(super) struct Container {
    pub name: String,
    #[serde(flatten)]
    pub state: State,
}

/// In the order in which one mount's state overrules another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "state", content = "cause", rename_all = "camelCase")]
pub(super) enum State {
    Current,
    Unknown(String),
    Old,
}
