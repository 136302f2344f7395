//! Parses text with `${...}` references: the `content` of a `files` entry, or the value of a variable.

use super::paths;
use crate::policy::LabelPolicy;
use crate::source::{Kind, ObjectName, Quantity};
use crate::syntax::{Causes, Refusal, names, quote, values};

/// The text of a file, with references that rendering replaces by their values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    parts: Vec<Part>,
}

/// A piece of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// Text that is copied as it is. Each `$${` has already become `${`.
    Text(String),
    /// A `${...}`, which stands for a value.
    Reference(Reference),
}

/// One `${SCHEME:NAME:-DEFAULT|ENCODING}`, in which the default and the encoding are optional.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// The value that it stands for.
    pub subject: Subject,
    /// The text to use while the value is absent. A value that is present but empty is not replaced.
    pub default: Option<String>,
    /// How to write the value or the default. `None` copies the bytes.
    pub encoding: Option<Encoding>,
}

/// What a reference names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// `${label:KEY}`: a label of the node, by its full key, which the policy allows.
    Label(String),
    /// `${secret:NAME/KEY}` or `${configMap:NAME/KEY}`: the object, and the key of one of its values.
    Key(ObjectName, String),
    /// A field of the pod, its node or an owner, such as `${controller:name}`.
    Owner(Whose, Field),
    /// `${volume:NAME/PATH}`: one of the pod's built-in volumes, and the clean path of one of its files.
    VolumeFile(String, String),
    /// One of the pod's own fields.
    Pod(PodValue),
    /// `${ownerReferences}`: all of the pod's, as JSON.
    OwnerReferences,
}

/// What a volume can show of a pod, besides its name, its UID and its owners.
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
    /// Such as `cpu` or `hugepages-2Mi`.
    pub name: String,
    /// Not zero.
    pub divisor: Quantity,
}

impl ResourceField {
    /// Whether the node's allocatable amount stands in where the container sets none.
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

/// How a value is written, so that the text around it cannot misread it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// A JSON string, with its quotes. The value must be UTF-8.
    Json,
    /// One word of a POSIX shell, in single quotes. The value must hold no NUL.
    Shell,
    /// Percent-encoding of all but letters, digits and `-._~`.
    Url,
    /// Standard base64, with padding and on one line.
    Base64,
}

/// The word before a reference's first colon, which decides how the rest is read.
#[derive(Clone, Copy)]
enum Scheme {
    Label,
    Object(Kind),
    Owner(Whose),
    Volume,
    PodLabel,
    PodAnnotation,
    OwnerReferences,
}

const SCHEMES: [(&str, Scheme); 11] = [
    ("label", Scheme::Label),
    ("secret", Scheme::Object(Kind::Secret)),
    ("configMap", Scheme::Object(Kind::ConfigMap)),
    ("controller", Scheme::Owner(Whose::Controller)),
    ("top", Scheme::Owner(Whose::Top)),
    ("pod", Scheme::Owner(Whose::Pod)),
    ("node", Scheme::Owner(Whose::Node)),
    ("volume", Scheme::Volume),
    ("podLabel", Scheme::PodLabel),
    ("podAnnotation", Scheme::PodAnnotation),
    ("ownerReferences", Scheme::OwnerReferences),
];
const FIELDS: [(&str, Field); 4] =
    [("name", Field::Name), ("kind", Field::Kind), ("uid", Field::Uid), ("apiVersion", Field::ApiVersion)];
const ENCODINGS: [(&str, Encoding); 4] =
    [("json", Encoding::Json), ("shell", Encoding::Shell), ("url", Encoding::Url), ("base64", Encoding::Base64)];
const ESCAPE: &str = "write $${ for a literal ${";

impl Template {
    /// Splits text into its parts, or refuses it with a cause for each bad reference. A reference to a label that
    /// `labels` does not allow is bad.
    pub fn parse(text: &str, labels: &LabelPolicy) -> Result<Self, Refusal> {
        let mut causes = Causes::default();
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                literal.extend([before, "${"]);
                rest = after;
                continue;
            }
            literal.push_str(before);
            let Some((body, after)) = after.split_once('}') else {
                causes.add(format!("{} is never closed: add the }}, or {ESCAPE}", quote(&rest[before.len()..])));
                break;
            };
            parts.push(Part::Text(std::mem::take(&mut literal)));
            let typed = &rest[before.len()..rest.len() - after.len()];
            match reference(body, labels) {
                Ok(reference) => parts.push(Part::Reference(reference)),
                Err(cause) => causes.add(format!("{}: {cause}", quote(typed))),
            }
            rest = after;
        }
        parts.push(Part::Text(literal + rest));
        causes.finish(Some(Self::of(parts)))
    }

    pub fn of(mut parts: Vec<Part>) -> Self {
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        parts.shrink_to_fit();
        Self { parts }
    }

    /// The value of one label, and nothing else.
    pub fn label(key: &str) -> Self {
        Self::value(Subject::Label(key.to_owned()), None)
    }

    /// One value as it is, and nothing else.
    pub fn value(subject: Subject, default: Option<String>) -> Self {
        Self { parts: vec![Part::Reference(Reference { subject, default, encoding: None })] }
    }

    /// About how much heap memory the parts hold.
    pub fn held_bytes(&self) -> usize {
        let text = |part: &Part| match part {
            Part::Text(text) => text.capacity(),
            Part::Reference(Reference { subject, default, .. }) => {
                let name = match subject {
                    Subject::Label(key) => key.len(),
                    Subject::Key(object, key) => object.name.len() + key.len(),
                    Subject::VolumeFile(volume, path) => volume.len() + path.len(),
                    Subject::Pod(PodValue::Label(key) | PodValue::Annotation(key)) => key.len(),
                    Subject::Owner(..) | Subject::Pod(_) | Subject::OwnerReferences => 0,
                };
                name + default.as_ref().map_or(0, String::len)
            }
        };
        size_of_val(&self.parts[..]) + self.parts.iter().map(text).sum::<usize>()
    }

    /// The text and the references, in order. No text is empty.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Only the references, in order.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.parts.iter().filter_map(|part| match part {
            Part::Reference(reference) => Some(reference),
            Part::Text(_) => None,
        })
    }

    /// The name in each `${volume:...}`.
    pub fn volume_names(&self) -> impl Iterator<Item = &str> {
        self.references().filter_map(|reference| match &reference.subject {
            Subject::VolumeFile(name, _) => Some(name.as_str()),
            _ => None,
        })
    }
}

/// Reads `SCHEME[:NAME][:-DEFAULT][|ENCODING]`.
pub fn reference(body: &str, labels: &LabelPolicy) -> Result<Reference, String> {
    if body.contains("${") {
        return Err("a reference cannot hold another: close the first with }, and give plain text as a default".into());
    }
    let (scheme, rest) = body.split_at(body.find([':', '|']).unwrap_or(body.len()));
    let scheme = values::keyword(scheme, &SCHEMES).map_err(|cause| format!("{cause} ({ESCAPE})"))?;
    let (rest, encoding) = rest.split_once('|').map_or((rest, None), |(rest, encoding)| (rest, Some(encoding)));
    let encoding = encoding.map(|encoding| values::keyword(encoding, &ENCODINGS)).transpose();
    let encoding =
        encoding.map_err(|cause| format!("{cause} (one encoding comes last, and a default holds no '|')"))?;
    let (name, default) = rest.split_once(":-").map_or((rest, None), |(name, text)| (name, Some(text.to_owned())));
    let name = name.strip_prefix(':').unwrap_or(name).trim();
    Ok(Reference { subject: subject(scheme, name, labels)?, default, encoding })
}

fn subject(scheme: Scheme, name: &str, labels: &LabelPolicy) -> Result<Subject, String> {
    Ok(match scheme {
        Scheme::Label => Subject::Label(labels.resolve(name)?),
        Scheme::Owner(Whose::Pod) if name.eq_ignore_ascii_case("namespace") => Subject::Pod(PodValue::Namespace),
        Scheme::Owner(Whose::Pod) if name.eq_ignore_ascii_case("serviceAccount") => {
            Subject::Pod(PodValue::ServiceAccount)
        }
        Scheme::Owner(Whose::Pod) => {
            let field = values::keyword(name, &FIELDS).map_err(|cause| format!("{cause}, namespace, serviceAccount"));
            Subject::Owner(Whose::Pod, field?)
        }
        Scheme::Owner(whose) => Subject::Owner(whose, values::keyword(name, &FIELDS)?),
        Scheme::PodLabel if names::is_label_key(name) => Subject::Pod(PodValue::Label(name.to_owned())),
        Scheme::PodLabel => return Err(format!("{} is not a label key, such as app.kubernetes.io/name", quote(name))),
        Scheme::PodAnnotation => Subject::Pod(PodValue::Annotation(names::annotation_key(name)?)),
        Scheme::OwnerReferences if name.is_empty() => Subject::OwnerReferences,
        Scheme::OwnerReferences => return Err("it has no fields: write ${ownerReferences}".into()),
        Scheme::Volume => {
            let (name, path) = name.split_once('/').ok_or("there is no path: write NAME/PATH")?;
            Subject::VolumeFile(names::volume(name)?, paths::clean_item(path)?)
        }
        Scheme::Object(kind) => {
            let (name, key) = name.split_once('/').ok_or("there is no key: write NAME/KEY")?;
            let key = names::data_key(kind, key)?;
            Subject::Key(names::object(kind, name)?, key)
        }
    })
}
