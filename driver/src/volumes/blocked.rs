//! The reasons why a volume cannot take a snapshot, with messages that tell the user what to do.

use downward_csi_model::call::PodIdentity;
use downward_csi_model::limits::Exceeded;
use downward_csi_model::protocol::Reason;
use downward_csi_model::render::Problem;
use downward_csi_model::source::{Chain, Kind, ObjectName};

use super::error::Error;
use crate::kube::Failure;
use crate::store;

/// What blocks a volume, in enough detail to decide when it retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Missing,
    /// A value is missing while the chain of owners is incomplete, so the missing value may be the top owner's.
    TopMissing,
    TopForbidden,
    Unmatched,
    Invalid,
    ObjectForbidden,
    ObjectUnread,
    /// No pod of the service account on this node has a token that the API server accepts.
    TokenRefused,
    /// The object does not fit in the cache.
    ObjectTooLarge,
    PodUnread,
    NodeUnread,
    OwnersUnread,
    /// A one-off request has failed, and no watch will repeat it. It was for a namespace's UID, or for the top owner's
    /// API resource.
    FactUnread,
    /// Listing the pod's namespace or its top owner has failed.
    FactUnwatched,
    /// The volume exceeds a per-volume limit, which only a change of its sources can fix.
    VolumeLimit,
    /// The volume would exceed the memory limit of its namespace or of the node.
    Memory,
    /// A mount that a container made inside the volume prevents the old snapshot from being unmounted.
    MountInside,
    /// Kubelet has not finished setting up the `envVolume`, which it does in parallel with publishing this volume.
    EnvVolumeAwaited,
    /// The `envVolume` is full, or something else is in the place of the variables file.
    EnvVolumeUnwritable,
    Mount,
}

impl Cause {
    pub fn reason(self) -> Reason {
        match self {
            Self::Missing | Self::TopMissing | Self::EnvVolumeAwaited => Reason::Missing,
            Self::TopForbidden | Self::ObjectForbidden => Reason::Forbidden,
            Self::Unmatched => Reason::Unmatched,
            Self::Invalid | Self::MountInside | Self::EnvVolumeUnwritable => Reason::Invalid,
            Self::ObjectUnread
            | Self::TokenRefused
            | Self::PodUnread
            | Self::NodeUnread
            | Self::OwnersUnread
            | Self::FactUnread
            | Self::FactUnwatched => Reason::Api,
            Self::ObjectTooLarge | Self::VolumeLimit | Self::Memory => Reason::Limit,
            Self::Mount => Reason::Mount,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub cause: Cause,
    pub message: String,
}

impl Blocked {
    pub fn new(cause: Cause, message: impl ToString) -> Self {
        Self { cause, message: message.to_string() }
    }

    pub fn unread(cause: Cause, what: impl std::fmt::Display, failure: &Failure) -> Self {
        let fix = match failure {
            Failure::Unauthorized => "the driver keeps trying; if this lasts, replace the driver's pod",
            Failure::Forbidden => "restore the ClusterRole that the chart gives the driver",
            Failure::NotFound => "check the driver's --node-name",
            Failure::Expired | Failure::Unavailable(_) => "the driver keeps trying",
        };
        Self::new(cause, format!("cannot read {what}: {failure}; {fix}"))
    }

    /// The API server rejects the pod's token. Kubelet keeps sending a token until most of its lifetime has passed,
    /// even if the API server no longer accepts it.
    pub fn token_refused(pod: &PodIdentity, is_expired: bool) -> Self {
        let account = &pod.service_account;
        let cause = match is_expired {
            true => {
                format!("it has expired, and kubelet has sent no other: check that service account {account:?} exists")
            }
            false => format!(
                "service account {account:?} has probably been deleted, or deleted and created again: once it exists, \
                 replace one of its pods on this node, and the driver will use the new pod's token for the others too"
            ),
        };
        Self::new(Cause::TokenRefused, format!("the API server does not accept the pod's token (401), because {cause}"))
    }

    /// The volume's built-in sources name objects, but the driver has neither the node's identity nor the pod's token
    /// to read them with.
    pub fn no_token_for_built_in() -> Self {
        let message = "kubelet sent no token for the pod, and the driver needs one to read the objects of a built-in \
                       volume (from): ask the administrator to set the chart's nodeIdentity, or name the driver \
                       downward.csi in the volume. Kubelet sends tokens to that driver unless the chart's podTokens is \
                       false";
        Self::new(Cause::Invalid, message)
    }

    pub fn no_room_for_pod(exceeded: Exceeded) -> Self {
        Self::new(Cause::Memory, format!("the pod's volumes together would be {exceeded}"))
    }

    /// The node's kubelet is too old for `env`, and would start the containers with every variable empty.
    pub fn kubelet_too_old(minor: u32) -> Self {
        let message = format!(
            "env needs Kubernetes 1.35 or later, and this node's kubelet is 1.{minor}: upgrade kubelet, or use the \
             attribute files to write the variables to a file, and have a shell source that file"
        );
        Self::new(Cause::Invalid, message)
    }

    pub fn node_forbidden(object: &ObjectName) -> Self {
        let message = format!(
            "the driver, acting as its node, is forbidden to get {object}. It keeps trying; if this lasts, ask the \
             administrator to restore the chart's ClusterRole, and to check that the API server has the Node authoriser"
        );
        Self::new(Cause::ObjectUnread, message)
    }

    /// The pod's service account may not read `objects`, which must not be empty.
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
        Self::new(Cause::ObjectForbidden, message)
    }

    pub fn unrendered(problem: Problem, chain: Option<&Chain>) -> Self {
        let cause = match problem {
            Problem::Missing(_) if chain.is_some_and(|chain| chain.broken.is_some()) => Cause::TopMissing,
            Problem::Missing(_) => Cause::Missing,
            Problem::Forbidden(_) => Cause::TopForbidden,
            Problem::Unmatched(_) => Cause::Unmatched,
            Problem::Invalid(_) => Cause::Invalid,
            Problem::Limit(_) => Cause::VolumeLimit,
        };
        Self::new(cause, problem)
    }

    /// The error with which a first publish fails for this cause.
    pub fn refusal(self) -> Error {
        match self.cause.reason() {
            Reason::Missing | Reason::Forbidden | Reason::Unmatched | Reason::Api => Error::Unavailable(self.message),
            Reason::Limit => Error::Limit(self.message),
            Reason::Invalid => Error::Precondition(self.message),
            Reason::Mount => Error::Internal(self.message),
        }
    }
}

impl From<store::Error> for Blocked {
    fn from(error: store::Error) -> Self {
        let cause = match error {
            store::Error::Limit(_) => Cause::Memory,
            store::Error::EnvVolumeAwaited(_) => Cause::EnvVolumeAwaited,
            store::Error::EnvVolumeUnwritable(..) => Cause::EnvVolumeUnwritable,
            store::Error::MountInside => Cause::MountInside,
            store::Error::Layout(_) | store::Error::Io { .. } => Cause::Mount,
        };
        Self::new(cause, error)
    }
}
