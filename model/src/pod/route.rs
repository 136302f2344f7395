//! The ways by which a Secret or ConfigMap can reach a container.

use serde::{Deserialize, Serialize};

/// One way by which an object reaches a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Route {
    /// A volume of this driver, through either its files or its variables.
    Driver {
        volume: String,
    },
    /// A `secret`, `configMap` or `projected` volume, mounted whole.
    BuiltIn {
        volume: String,
    },
    /// A `subPath` of a built-in volume. Kubelet does not update it while the container runs.
    BuiltInSubPath {
        volume: String,
    },
    Env,
    EnvFrom,
    ImagePullSecrets,
    /// The credentials that are used to mount another kind of volume.
    SecretRef {
        volume: String,
    },
}

impl Route {
    /// The volume that the route passes through.
    pub fn volume(&self) -> Option<&str> {
        match self {
            Self::Driver { volume }
            | Self::BuiltIn { volume }
            | Self::BuiltInSubPath { volume }
            | Self::SecretRef { volume } => Some(volume),
            Self::Env | Self::EnvFrom | Self::ImagePullSecrets => None,
        }
    }

    /// True if the value reaches the container itself. The driver cannot check a use that does not.
    pub fn reaches_container(&self) -> bool {
        !matches!(self, Self::ImagePullSecrets | Self::SecretRef { .. })
    }
}
