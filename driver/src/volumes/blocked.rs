//! Why a volume cannot take a snapshot, in words that say what to do.

use serde::{Deserialize, Serialize};

use super::Error;
use crate::cluster::Failure;
use crate::request::PodIdentity;
use crate::snapshot::Problem;
use crate::source::{Kind, ObjectName};
use crate::store;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Missing,
    Forbidden,
    Unmatched,
    Api,
    Limit,
    Invalid,
    Mount,
}

impl Reason {
    pub const ALL: [Self; 7] =
        [Self::Missing, Self::Forbidden, Self::Unmatched, Self::Api, Self::Limit, Self::Invalid, Self::Mount];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub reason: Reason,
    pub message: String,
}

impl Blocked {
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }

    pub fn unread(what: impl std::fmt::Display, failure: &Failure) -> Self {
        let fix = match failure {
            Failure::Unauthorized => "the driver tries again, also when kubelet renews the token",
            Failure::Forbidden => "restore the ClusterRole that the chart gives the driver",
            Failure::NotFound => "check the driver's --node-name",
            Failure::Expired | Failure::Unavailable(_) => "the driver keeps trying",
        };
        Self::new(Reason::Api, format!("cannot read {what}: {failure}; {fix}"))
    }

    /// `objects` is not empty.
    pub fn forbidden(pod: &PodIdentity, objects: &[ObjectName]) -> Self {
        let PodIdentity { namespace, service_account: account, .. } = pod;
        let commands = [Kind::Secret, Kind::ConfigMap].into_iter().filter_map(|kind| {
            let names: Vec<_> = objects.iter().filter(|object| object.kind == kind).map(|object| &*object.name).collect();
            let resource = kind.resource();
            let role = format!("{account}-{resource}-{}", names.first()?);
            Some(format!(
                "kubectl create role {role} -n {namespace} --verb=get,list,watch --resource={resource} --resource-name={} \
                 && kubectl create rolebinding {role} -n {namespace} --role={role} --serviceaccount={namespace}:{account}",
                names.join(" --resource-name=")
            ))
        });
        let message = format!(
            "service account {account:?} is forbidden to get {}. Add the Role that `downward-csi check --rbac` prints, or run: {}",
            objects.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            commands.collect::<Vec<_>>().join(" && ")
        );
        Self::new(Reason::Forbidden, message)
    }

    /// The answer to a first publish, if this is not worth its wait.
    pub fn refusal(&self) -> Option<Error> {
        let error = match self.reason {
            Reason::Missing | Reason::Forbidden | Reason::Unmatched | Reason::Api => return None,
            Reason::Limit => Error::Limit,
            Reason::Invalid => Error::Precondition,
            Reason::Mount => Error::Internal,
        };
        Some(error(self.message.clone()))
    }
}

impl From<Problem> for Blocked {
    fn from(problem: Problem) -> Self {
        let reason = match problem {
            Problem::Missing(_) => Reason::Missing,
            Problem::Forbidden(_) => Reason::Forbidden,
            Problem::Unmatched(_) => Reason::Unmatched,
            Problem::Invalid(_) => Reason::Invalid,
            Problem::Limit(_) => Reason::Limit,
        };
        Self::new(reason, problem)
    }
}

impl From<store::Error> for Blocked {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Limit(_) => Self::new(Reason::Limit, error),
            store::Error::Layout(_) | store::Error::Io { .. } => Self::new(Reason::Mount, error),
        }
    }
}
