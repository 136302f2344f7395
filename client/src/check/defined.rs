//! Checks a volume against the Secrets and ConfigMaps that the input itself defines.

use downward_csi_model::source::{Kind, ObjectName};
use downward_csi_model::spec::TemplateFault;
use downward_csi_model::syntax::yaml::Yaml;

use crate::manifest::{Findings, Input, ValidVolume, Workload};

/// The characters of the hash that kustomize appends, after a `-`, to a generated name.
const HASH_CHARACTERS: &str = "2456789bcdfghkmt";
const HASH_LENGTH: usize = 10;

/// The Secrets and ConfigMaps that the input defines.
#[derive(Default)]
pub struct DefinedObjects<'a>(Vec<Defined<'a>>);

struct Defined<'a> {
    namespace: Option<&'a str>,
    name: ObjectName,
    root: &'a Yaml,
}

impl<'a> DefinedObjects<'a> {
    pub fn of(inputs: &'a [Input]) -> Self {
        let mut defined = Self::default();
        inputs.iter().flat_map(|input| &input.documents).for_each(|document| defined.add(document));
        defined
    }

    fn add(&mut self, node: &'a Yaml) {
        let listed = node.get("items").map(Yaml::items).unwrap_or_default();
        node.items().iter().chain(listed).for_each(|item| self.add(item));
        let kind = match node.get("kind").and_then(Yaml::text) {
            Some("Secret") => Kind::Secret,
            Some("ConfigMap") => Kind::ConfigMap,
            _ => return,
        };
        let metadata = |field| node.get("metadata")?.get(field)?.text();
        let Some(name) = metadata("name").map(|name| ObjectName { kind, name: name.to_owned() }) else { return };
        self.0.push(Defined { namespace: metadata("namespace"), name, root: node });
    }

    /// Returns the objects that may end up in the workload's namespace.
    fn in_namespace_of(&self, workload: &Workload) -> impl DoubleEndedIterator<Item = &Defined<'a>> {
        self.0.iter().filter(move |object| object.namespace.zip(workload.object.namespace).is_none_or(|(a, b)| a == b))
    }

    /// Checks each `template` entry whose text is in the input. Reports an error if the driver would refuse the
    /// template, and a warning if one of its references would not be expanded.
    pub fn check_templates(&self, workload: &Workload, volume: &ValidVolume, findings: &mut Findings) {
        let value = |name: &ObjectName, key: &str| {
            let field = if name.kind == Kind::Secret { "stringData" } else { "data" };
            self.in_namespace_of(workload).rfind(|object| object.name == *name)?.root.get(field)?.get(key)?.text()
        };
        for fault in volume.spec.check_templates(value) {
            match fault {
                TemplateFault::Refused(message) => findings.error(&volume.place, message),
                TemplateFault::Unexpanded(message) => findings.warning(&volume.place, message),
            }
        }
    }

    /// Warns if the volume's attributes name an object that the input has only under a derived name. That happens when
    /// kustomize renames the object everywhere except in the attributes.
    pub fn warn_about(&self, workload: &Workload, volume: &ValidVolume, findings: &mut Findings) {
        let in_namespace = || self.in_namespace_of(workload).map(|object| &object.name);
        let named = volume.spec.objects();
        for wanted in named.iter().filter(|wanted| in_namespace().all(|object| object != *wanted)) {
            let mut others = in_namespace().filter(|object| object.kind == wanted.kind && !named.contains(object));
            if let Some(renamed) = others.find(|other| is_renamed(&wanted.name, &other.name, workload.object.name)) {
                let message = format!(
                    "the input has no {wanted}, but it has {renamed}. kustomize does not rename inside attributes: \
                     name the object in a built-in volume, and refer to that volume with the attribute from"
                );
                findings.warning(&volume.place, message);
            }
        }
    }
}

/// True if `other` looks like `name` after kustomize has renamed it: with a generator's hash, or with a prefix and a
/// suffix that the workload's name has too.
fn is_renamed(name: &str, other: &str, workload: &str) -> bool {
    let is_hash = |end: &str| end.len() == HASH_LENGTH && end.chars().all(|c| HASH_CHARACTERS.contains(c));
    let other = other.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(other, |(start, _)| start);
    other
        .match_indices(name)
        .any(|(at, _)| workload.starts_with(&other[..at]) && workload.ends_with(&other[at + name.len()..]))
}
