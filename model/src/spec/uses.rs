//! The items of a `template` entry's `uses`, which list what the template's text may refer to.

use std::fmt;

use crate::policy::FactPolicy;
use crate::reference::{self, Subject, Whose};
use crate::source::{Fact, Kind, ObjectName};
use crate::syntax::{names, paths, quote, values};

/// One item of `uses`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    /// One key of a Secret or ConfigMap, or all of its keys if the key is `None`.
    Object(ObjectName, Option<String>),
    /// One file of a built-in volume, or all of its files if the path is `None`.
    Volume(String, Option<String>),
    /// The pod's controllers, its `ownerReferences` and its Node.
    Owners,
    /// The pod's own fields, labels and annotations.
    Pod,
    /// One fact that the policy allows.
    Fact(Fact),
    /// Every fact of one scheme that the policy allows.
    Facts(FactScheme),
    Otel,
}

/// A scheme of facts that `uses` can list as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FactScheme {
    Node,
    NodeAnnotation,
    Namespace,
    NamespaceLabel,
    Cluster,
}

impl FactScheme {
    fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::NodeAnnotation => "nodeAnnotation",
            Self::Namespace => "namespace",
            Self::NamespaceLabel => "namespaceLabel",
            Self::Cluster => "cluster",
        }
    }
}

#[derive(Clone, Copy)]
enum UseScheme {
    Object(Kind),
    Volume,
    Owners,
    Pod,
    Facts(FactScheme),
    Top,
    Otel,
}

const USE_SCHEMES: [(&str, UseScheme); 12] = [
    ("secret", UseScheme::Object(Kind::Secret)),
    ("configMap", UseScheme::Object(Kind::ConfigMap)),
    ("volume", UseScheme::Volume),
    ("owners", UseScheme::Owners),
    ("pod", UseScheme::Pod),
    ("node", UseScheme::Facts(FactScheme::Node)),
    ("nodeAnnotation", UseScheme::Facts(FactScheme::NodeAnnotation)),
    ("namespace", UseScheme::Facts(FactScheme::Namespace)),
    ("namespaceLabel", UseScheme::Facts(FactScheme::NamespaceLabel)),
    ("cluster", UseScheme::Facts(FactScheme::Cluster)),
    ("top", UseScheme::Top),
    ("otel", UseScheme::Otel),
];

impl Use {
    pub fn parse(item: &str, policy: &FactPolicy) -> Result<Self, String> {
        let (scheme, rest) = item.split_once(':').unwrap_or((item, ""));
        let (name, part) = rest.split_once('/').map_or((rest, None), |(name, part)| (name, Some(part)));
        let with_example = |cause| format!("{cause}: write items such as secret:db/password, configMap:flags or pod");
        match values::keyword(scheme, &USE_SCHEMES).map_err(with_example)? {
            UseScheme::Object(_) | UseScheme::Volume if rest.is_empty() => {
                Err(format!("{} names nothing: write {scheme}:NAME, with no space", quote(item)))
            }
            UseScheme::Object(kind) => {
                Ok(Self::Object(names::object(kind, name)?, part.map(|key| names::data_key(kind, key)).transpose()?))
            }
            UseScheme::Volume => Ok(Self::Volume(names::volume(name)?, part.map(paths::clean_item).transpose()?)),
            UseScheme::Owners | UseScheme::Pod | UseScheme::Otel if !rest.is_empty() => {
                Err(format!("{} has no parts: write only {scheme}", quote(item)))
            }
            UseScheme::Owners => Ok(Self::Owners),
            UseScheme::Pod => Ok(Self::Pod),
            UseScheme::Otel => Ok(Self::Otel),
            UseScheme::Facts(scheme) if rest.is_empty() => {
                policy.check_scheme(scheme.name()).map(|()| Self::Facts(scheme))
            }
            UseScheme::Top if rest.is_empty() => Err("\"top\" names nothing: write owners, or top:replicas".to_owned()),
            UseScheme::Facts(_) | UseScheme::Top => match reference::subject(reference::scheme(scheme)?, rest)? {
                Subject::Fact(fact) => policy.check(&fact).map(|()| Self::Fact(fact)),
                _ => Err(format!("{} is a part of owners: write owners instead", quote(item))),
            },
        }
    }

    /// Returns the items that would each allow the subject, narrowest first. The list is empty for a node label, which
    /// needs no item.
    pub fn allowing(subject: &Subject) -> Vec<Self> {
        match subject {
            Subject::Label(_) => Vec::new(),
            Subject::Key(object, key) => {
                vec![Self::Object(object.clone(), Some(key.clone())), Self::Object(object.clone(), None)]
            }
            Subject::VolumeFile(volume, path) => {
                vec![Self::Volume(volume.clone(), Some(path.clone())), Self::Volume(volume.clone(), None)]
            }
            Subject::Owner(Whose::Pod, _) | Subject::Pod(_) => vec![Self::Pod],
            Subject::Owner(Whose::Controller | Whose::Top | Whose::Node, _) | Subject::OwnerReferences => {
                vec![Self::Owners]
            }
            Subject::Otel => vec![Self::Otel],
            Subject::Fact(fact) => {
                let scheme = match fact {
                    Fact::TopReplicas => None,
                    Fact::NodeAnnotation(_) => Some(FactScheme::NodeAnnotation),
                    Fact::NamespaceUid => Some(FactScheme::Namespace),
                    Fact::NamespaceLabel(_) => Some(FactScheme::NamespaceLabel),
                    Fact::ClusterName | Fact::ClusterUid => Some(FactScheme::Cluster),
                    Fact::NodeIp
                    | Fact::NodeIps
                    | Fact::NodeExternalIp
                    | Fact::NodeProviderId
                    | Fact::NodeAllocatable(_) => Some(FactScheme::Node),
                };
                [Self::Fact(fact.clone())].into_iter().chain(scheme.map(Self::Facts)).collect()
            }
        }
    }

    /// The schemes of the references that the item allows.
    pub fn schemes(&self) -> Vec<&'static str> {
        match self {
            Self::Owners => vec!["controller", "top", "node", "ownerReferences"],
            Self::Pod => vec!["pod", "podLabel", "podAnnotation"],
            _ => self.to_string().split(':').take(1).flat_map(reference::scheme).collect(),
        }
    }
}

/// Formats the item as it is written in `uses`.
impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, name, part) = match self {
            Self::Object(ObjectName { kind: Kind::Secret, name }, key) => ("secret", name, key),
            Self::Object(ObjectName { kind: Kind::ConfigMap, name }, key) => ("configMap", name, key),
            Self::Volume(name, path) => ("volume", name, path),
            Self::Owners => return f.write_str("owners"),
            Self::Pod => return f.write_str("pod"),
            Self::Otel => return f.write_str("otel"),
            Self::Fact(fact) => return fact.fmt(f),
            Self::Facts(scheme) => return f.write_str(scheme.name()),
        };
        write!(f, "{scheme}:{name}")?;
        part.iter().try_for_each(|part| write!(f, "/{part}"))
    }
}
