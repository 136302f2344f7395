//! The table of all reference forms. It is used by the parser, by the `facts.allow` policy, and by the test that checks
//! the manual.

use std::fmt;

use super::subject::{Field, PodValue, Subject, Whose};
use crate::source::{Fact, Kind};
use crate::syntax::{names, paths, quote, values};

/// Whether a pod may use a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowed {
    /// Allowed without an entry in `facts.allow`. Node labels, Secrets and ConfigMaps have separate access rules.
    ByDefault,
    /// Allowed only if the chart's `facts.allow` lists it.
    IfListed,
}

/// One row of the table. It describes references of the form `SCHEME:NAME`, optionally followed by an argument.
pub struct Form {
    /// The word before the first colon.
    pub scheme: &'static str,
    /// The fixed text after the colon.
    name: &'static str,
    /// The manual's placeholder for the text that follows `name`, such as `KEY`. Empty if the form takes no argument.
    argument: &'static str,
    pub allowed: Allowed,
    /// Validates the argument.
    read: Read,
}

type Read = fn(&str) -> Result<Subject, String>;

const fn open(scheme: &'static str, name: &'static str, argument: &'static str, read: Read) -> Form {
    Form { scheme, name, argument, allowed: Allowed::ByDefault, read }
}

const fn listed(scheme: &'static str, name: &'static str, argument: &'static str, read: Read) -> Form {
    Form { scheme, name, argument, allowed: Allowed::IfListed, read }
}

const FIELD: &str = "FIELD";
const FIELDS: [(&str, Field); 4] =
    [("name", Field::Name), ("kind", Field::Kind), ("uid", Field::Uid), ("apiVersion", Field::ApiVersion)];
const NO_POD_IP: &str = "a pod gets its address after its volumes, so no volume can have it: use a variable with the \
                         fieldRef status.podIP";

/// All reference forms. The parser uses the first row that matches.
pub static FORMS: [Form; 27] = [
    open("label", "", "KEY", |key| Ok(Subject::Label(key.to_owned()))),
    open("secret", "", "NAME/KEY", |name| object_key(Kind::Secret, name)),
    open("configMap", "", "NAME/KEY", |name| object_key(Kind::ConfigMap, name)),
    open("controller", "", FIELD, |field| owner(Whose::Controller, field)),
    open("top", "", FIELD, |field| owner(Whose::Top, field)),
    listed("top", "replicas", "", |_| fact(Fact::TopReplicas)),
    open("pod", "", FIELD, |field| owner(Whose::Pod, field)),
    open("pod", "namespace", "", |_| Ok(Subject::Pod(PodValue::Namespace))),
    open("pod", "serviceAccount", "", |_| Ok(Subject::Pod(PodValue::ServiceAccount))),
    open("node", "", FIELD, |field| owner(Whose::Node, field)),
    open("node", "ip", "", |_| fact(Fact::NodeIp)),
    open("node", "ips", "", |_| fact(Fact::NodeIps)),
    open("node", "allocatable/cpu", "", |_| fact(Fact::NodeAllocatable("cpu".to_owned()))),
    open("node", "allocatable/memory", "", |_| fact(Fact::NodeAllocatable("memory".to_owned()))),
    listed("node", "allocatable/", "NAME", allocatable),
    listed("node", "externalIP", "", |_| fact(Fact::NodeExternalIp)),
    listed("node", "providerID", "", |_| fact(Fact::NodeProviderId)),
    open("volume", "", "NAME/PATH", volume_file),
    open("podLabel", "", "KEY", |key| Ok(Subject::Pod(PodValue::Label(label_key(key)?)))),
    open("podAnnotation", "", "KEY", |key| Ok(Subject::Pod(PodValue::Annotation(names::annotation_key(key)?)))),
    open("ownerReferences", "", "", |_| Ok(Subject::OwnerReferences)),
    listed("nodeAnnotation", "", "KEY", |key| fact(Fact::NodeAnnotation(names::annotation_key(key)?))),
    listed("namespace", "uid", "", |_| fact(Fact::NamespaceUid)),
    listed("namespaceLabel", "", "KEY", |key| fact(Fact::NamespaceLabel(label_key(key)?))),
    open("cluster", "name", "", |_| fact(Fact::ClusterName)),
    open("cluster", "uid", "", |_| fact(Fact::ClusterUid)),
    open("otel", "", "", |_| Ok(Subject::Otel)),
];

/// Formats the row as the manual shows it, such as `node:allocatable/NAME`.
impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.name.is_empty() && self.argument.is_empty() { "" } else { ":" };
        write!(f, "{}{colon}{}{}", self.scheme, self.name, self.argument)
    }
}

impl Form {
    /// Returns the argument, if `text` matches this form. `text` is the part of a reference after the colon.
    fn argument_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        let (name, argument) = text.split_at_checked(self.name.len())?;
        let fits = match self.argument {
            "" => argument.is_empty(),
            FIELD => values::keyword(argument, &FIELDS).is_ok(),
            _ => true,
        };
        (fits && name.eq_ignore_ascii_case(self.name)).then_some(argument)
    }
}

/// Looks up a scheme in any letter case, and returns its canonical spelling. The error lists the valid schemes.
pub fn scheme(typed: &str) -> Result<&'static str, String> {
    if let Some(form) = FORMS.iter().find(|form| form.scheme.eq_ignore_ascii_case(values::trim(typed))) {
        return Ok(form.scheme);
    }
    let mut schemes: Vec<_> = FORMS.iter().map(|form| form.scheme).collect();
    schemes.dedup();
    Err(format!("{} is not one of {}", quote(typed), schemes.join(", ")))
}

/// Parses `SCHEME:NAME` into a subject. `scheme` must be the canonical spelling that [`scheme`] returns.
pub fn subject(scheme: &str, name: &str) -> Result<Subject, String> {
    find(scheme, name).map_or_else(|| Err(unknown_name(scheme, name)), |(form, argument)| (form.read)(argument))
}

/// Returns the table's row for a fact.
pub fn form_of(fact: &Fact) -> Option<&'static Form> {
    let text = fact.to_string();
    let (scheme, name) = text.split_once(':')?;
    // Rows match in any letter case, but resource names are case-sensitive. A Node resource called `CPU` must not match
    // the row for `cpu`.
    let is_same = |form: &&Form| {
        form.argument_in(name).and_then(|argument| (form.read)(argument).ok()) == Some(Subject::Fact(fact.clone()))
    };
    FORMS.iter().filter(|form| form.scheme == scheme).find(is_same)
}

fn find<'a>(scheme: &str, name: &'a str) -> Option<(&'static Form, &'a str)> {
    FORMS.iter().filter(|form| form.scheme == scheme).find_map(|form| Some((form, form.argument_in(name)?)))
}

fn unknown_name(scheme: &str, name: &str) -> String {
    let names_of = |form: &Form| match form.argument {
        FIELD => FIELDS.map(|(name, _)| name).join(", "),
        _ => format!("{}{}", form.name, form.argument),
    };
    let known: Vec<_> = FORMS.iter().filter(|form| form.scheme == scheme).map(names_of).collect();
    match (scheme, &*name.to_ascii_lowercase(), &*known.join(", ")) {
        ("pod", "ip" | "ips" | "podip" | "podips", _) => NO_POD_IP.to_owned(),
        ("namespace", "name", _) => "the name of the pod's namespace is ${pod:namespace}".to_owned(),
        (_, _, "") => format!("this reference has no fields: write ${{{scheme}}}"),
        (_, _, known) => format!("{} is not one of {known}", quote(name)),
    }
}

fn fact(fact: Fact) -> Result<Subject, String> {
    Ok(Subject::Fact(fact))
}

fn owner(whose: Whose, field: &str) -> Result<Subject, String> {
    Ok(Subject::Owner(whose, values::keyword(field, &FIELDS)?))
}

fn label_key(key: &str) -> Result<String, String> {
    if names::is_label_key(key) {
        return Ok(key.to_owned());
    }
    Err(format!("{} is not a label key, such as app.kubernetes.io/name", quote(key)))
}

fn allocatable(name: &str) -> Result<Subject, String> {
    if names::is_label_key(name) {
        return fact(Fact::NodeAllocatable(name.to_owned()));
    }
    Err(format!("{} is not the name of a resource, such as pods or nvidia.com/gpu", quote(name)))
}

fn volume_file(name: &str) -> Result<Subject, String> {
    let (name, path) = name.split_once('/').ok_or("there is no path: write NAME/PATH")?;
    Ok(Subject::VolumeFile(names::volume(name)?, paths::clean_item(path)?))
}

fn object_key(kind: Kind, name: &str) -> Result<Subject, String> {
    let (name, key) = name.split_once('/').ok_or("there is no key: write NAME/KEY")?;
    let key = names::data_key(kind, key)?;
    Ok(Subject::Key(names::object(kind, name)?, key))
}
