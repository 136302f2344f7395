//! The values that a `${...}` reference can refer to.

use crate::source::{Fact, ObjectName, Quantity};

/// The value that a reference refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// `${label:KEY}`: a label of the node. Once the policy has allowed the label, this is its full key.
    Label(String),
    /// `${secret:NAME/KEY}` or `${configMap:NAME/KEY}`: the object, and the key of one of its values.
    Key(ObjectName, String),
    /// A field of the pod, its node or an owner, such as `${controller:name}`.
    Owner(Whose, Field),
    /// `${volume:NAME/PATH}`: one of the pod's built-in volumes, and the clean path of one of its files.
    VolumeFile(String, String),
    /// One of the pod's own fields.
    Pod(PodValue),
    /// `${ownerReferences}`: all of the pod's owner references, as JSON.
    OwnerReferences,
    /// A fact about the node, the namespace, the cluster or the top owner, such as `${node:ip}`.
    Fact(Fact),
    /// `${otel}`: a value for `OTEL_RESOURCE_ATTRIBUTES`.
    Otel,
}

impl Subject {
    /// True if the value comes from the pod's top controller, such as its Deployment.
    pub fn is_of_top(&self) -> bool {
        matches!(self, Self::Owner(Whose::Top, _) | Self::Fact(Fact::TopReplicas))
    }

    /// The approximate heap memory that the subject uses, in bytes.
    pub fn held_bytes(&self) -> usize {
        match self {
            Self::Key(object, key) => object.name.len() + key.len(),
            Self::VolumeFile(volume, path) => volume.len() + path.len(),
            Self::Label(key)
            | Self::Pod(PodValue::Label(key) | PodValue::Annotation(key))
            | Self::Fact(Fact::NodeAllocatable(key) | Fact::NodeAnnotation(key) | Fact::NamespaceLabel(key)) => {
                key.len()
            }
            Self::Owner(..) | Self::Pod(_) | Self::OwnerReferences | Self::Fact(_) | Self::Otel => 0,
        }
    }
}

/// A field of the pod that a volume can expose, other than the pod's name, UID and owners.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PodValue {
    Namespace,
    ServiceAccount,
    /// Every label, in kubelet's format.
    Labels,
    Label(String),
    /// Every annotation, in kubelet's format.
    Annotations,
    Annotation(String),
    Resource(ResourceField),
}

/// A `resourceFieldRef`: one request or limit of one container.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResourceField {
    pub container: String,
    pub is_limit: bool,
    /// The resource's name, such as `cpu` or `hugepages-2Mi`.
    pub name: String,
    /// The unit in which the amount is written. It is never zero.
    pub divisor: Quantity,
}

impl ResourceField {
    /// True if the node's allocatable amount is used when the container does not set this field.
    pub fn defaults_to_node(&self) -> bool {
        self.is_limit && !self.name.starts_with("hugepages-")
    }
}

/// The object whose field a reference such as `${controller:name}` reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Whose {
    /// The pod's direct controller, such as a ReplicaSet.
    Controller,
    /// The last of the pod's chain of controllers, such as a Deployment.
    Top,
    /// The pod itself.
    Pod,
    /// The Node that the pod runs on.
    Node,
}

/// The field that a reference such as `${controller:name}` reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    /// The object's `metadata.name`.
    Name,
    /// The object's `kind`, such as `Deployment`.
    Kind,
    /// The object's `metadata.uid`.
    Uid,
    /// The object's `apiVersion`, such as `apps/v1`.
    ApiVersion,
}
