//! The ways by which a Secret or ConfigMap can reach a container.

use serde::{Deserialize, Serialize};

/// One way by which an object reaches a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Route {
    /// A volume of this driver, by its files or its variables.
    Driver {
        volume: String,
    },
    /// A `secret`, `configMap` or `projected` volume, mounted whole.
    BuiltIn {
        volume: String,
    },
    /// A `subPath` of such a volume, which kubelet does not update while the container runs.
    BuiltInSubPath {
        volume: String,
    },
    Env,
    EnvFrom,
    ImagePullSecrets,
    /// The credentials with which another kind of volume is mounted.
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

    /// Whether the value reaches the container itself. If not, no driver can judge the use.
    pub fn reaches_container(&self) -> bool {
        !matches!(self, Self::ImagePullSecrets | Self::SecretRef { .. })
    }
}
