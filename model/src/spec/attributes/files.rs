//! Parses the `files` attribute.

use std::collections::{BTreeMap, BTreeSet};

use super::access;
use crate::policy::Policy;
use crate::source::Kind;
use crate::spec::entry::{Access, Entry, Origin, Source};
use crate::spec::stored_template::StoredTemplate;
use crate::spec::template::Template;
use crate::spec::uses::Use;
use crate::spec::volume::Refresh;
use crate::syntax::yaml::{self, Value, Yaml};
use crate::syntax::{Causes, names, paths, quote, values};

const FIELDS: [&str; 12] = [
    "path",
    "content",
    "template",
    "uses",
    "secret",
    "configMap",
    "volume",
    "directory",
    "optional",
    "mode",
    "uid",
    "gid",
];

/// The settings that a `files` entry inherits from its volume's attributes.
#[derive(Clone, Copy)]
pub struct Inherited {
    pub access: Access,
    /// True if the mode in `access` was set explicitly.
    pub has_mode: bool,
    pub refresh: Refresh,
}

/// Parses the `files` attribute. Returns the valid entries, and adds an error to `causes` for each invalid entry.
pub fn parse(text: &str, inherited: Inherited, policy: &Policy, causes: &mut Causes) -> Vec<Entry> {
    let documents = yaml::parse(text, policy.limits.attribute_bytes).map_err(|error| error.to_string());
    let items = match causes.at("files", documents).as_deref() {
        None | Some([]) => return Vec::new(),
        Some([document]) if let Value::List(items) = &document.value => items.clone(),
        Some([_]) => {
            causes.add("files: this is not a list: start each entry with \"- path:\"");
            return Vec::new();
        }
        Some(_) => {
            causes.add("files: this is more than one YAML document: remove the \"---\" between the entries");
            return Vec::new();
        }
    };
    let mut entries = Vec::new();
    for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.is_null()) {
        let origin = Origin::Files(index + 1);
        let place = match item.get("path").and_then(Yaml::text) {
            Some(path) => format!("{origin} ({})", quote(path)),
            None => origin.to_string(),
        };
        let mut faults = Causes::default();
        let entry = entry(item, origin, inherited, policy, &mut faults);
        if inherited.refresh == Refresh::Live && entry.as_ref().is_some_and(|entry| entry.source == Source::Directory) {
            faults.add("a directory entry is not supported with refresh: live: remove it, or use onRestart or never");
        }
        entries.extend(causes.take(&place, faults.finish(entry)));
    }
    entries
}

/// Parses one item of the list. It can add errors to `causes` and still return an entry, so the caller must check both.
fn entry(item: &Yaml, origin: Origin, inherited: Inherited, policy: &Policy, causes: &mut Causes) -> Option<Entry> {
    let Value::Map(pairs) = &item.value else {
        causes.add(
            "this is not a map: give it a path, and one of content, template, secret, configMap, volume and directory",
        );
        return None;
    };
    let mut given =
        values::by_name("field", pairs.iter().map(|(name, value)| (&**name, value)), &FIELDS, |e| causes.add(e));
    let uses = given.remove("uses").map(|node| uses(node, policy, causes));
    let texts: BTreeMap<_, _> =
        given.iter().filter_map(|(name, value)| Some((*name, causes.at(name, values::scalar(value))?))).collect();
    let text = |name| texts.get(name).copied();

    let mut flag = |name| text(name).and_then(|text| causes.at(name, values::boolean(text))).unwrap_or(false);
    let directory = flag("directory");
    let optional = flag("optional");
    let access = access::parse(inherited.access, text, |name, cause| causes.add(format!("{name}: {cause}")));

    // Collect one item for each source field that is set. An invalid source becomes `None`, so that it is not also
    // reported as missing.
    let mut sources = Vec::new();
    if given.contains_key("content") {
        let template = text("content").and_then(|text| causes.take("", Template::parse(text, policy)));
        sources.push(template.map(Source::Content));
    }
    if given.contains_key("template") {
        let parse = |text| StoredTemplate::parse(text, uses.unwrap_or_default(), policy);
        let template = text("template").and_then(|text| causes.take("template", parse(text)));
        sources.push(template.map(|template| Source::Template(Box::new(template))));
    } else if uses.is_some() {
        causes.add("only a template has uses: remove it");
    }
    for (field, kind) in [("secret", Kind::Secret), ("configMap", Kind::ConfigMap)] {
        if given.contains_key(field) {
            let object = text(field).and_then(|text| causes.at(field, whole_object(kind, text)));
            sources.push(object);
        }
    }
    if given.contains_key("volume") {
        let name = text("volume").and_then(|text| causes.at("volume", names::volume(text)));
        let has_mode = inherited.has_mode || given.contains_key("mode");
        sources.push(name.map(|name| Source::Volume { name, has_mode }));
    }
    if directory {
        sources.push(Some(Source::Directory));
        for field in ["mode", "uid", "gid"].into_iter().filter(|field| given.contains_key(field)) {
            causes.add(format!(
                "a directory takes no {field}, because it always has mode 0755 and belongs to root: remove the field"
            ));
        }
    }
    if sources.len() != 1 {
        causes.add("give exactly one of content, template, secret, configMap, volume and directory: true");
    }

    if !given.contains_key("path") {
        causes.add("there is no path: add one");
    }
    let typed = text("path")?;
    let path = paths::clean(typed).map_err(|cause| causes.add(cause)).ok()?;
    let source = sources.pop()??;
    if path.is_empty() && !matches!(source, Source::Object(_) | Source::Volume { .. }) {
        causes.add("only a whole secret, configMap or volume can have the path \".\": give this a name");
    } else if typed.ends_with('/') && !source.is_directory() {
        causes.add("the path of a file cannot end in \"/\": add the file's name");
    }
    // The `secrets` and `configMaps` attributes mark an optional object with a trailing `?`, so that works here too.
    let optional = optional || ["secret", "configMap"].into_iter().filter_map(text).any(|name| name.ends_with('?'));
    Some(Entry { path, source, optional, access, origin })
}

fn whole_object(kind: Kind, text: &str) -> Result<Source, String> {
    names::object(kind, text.strip_suffix('?').unwrap_or(text)).map(Source::Object)
}

/// Parses `uses`, which is either a YAML list or a string in the attributes' own list syntax.
fn uses(node: &Yaml, policy: &Policy, causes: &mut Causes) -> BTreeSet<Use> {
    let texts: Vec<_> = match &node.value {
        Value::List(items) => items.iter().map(|item| values::scalar(item)).collect(),
        _ => vec![values::scalar(node)],
    };
    let texts: Vec<_> = texts.into_iter().filter_map(|text| causes.at("uses", text)).collect();
    texts
        .into_iter()
        .flat_map(values::list)
        .filter_map(|(item, _)| causes.at("uses", Use::parse(item, &policy.facts)))
        .collect()
}
