//! Parses `volumeAttributes`.

mod access;
mod files;
pub(crate) mod variables;

use std::collections::{BTreeMap, BTreeSet};

use self::files::Inherited;
use super::collisions::{Collision, TakenPaths};
use super::entry::{Access, Entry, Labels, Origin, OwnersFile, Source};
use super::template::Template;
use super::volume::{EnvVolume, Refresh, Settings, Spec};
use crate::limits::Limit;
use crate::policy::{LabelPolicy, PLATFORM, Policy, STANDARD};
use crate::source::Kind;
use crate::syntax::{Causes, Refusal, names, values};

/// The prefix of the volume context keys that kubelet sets. A later kubelet may add more keys, so unknown ones are
/// ignored.
pub const KUBELET_PREFIX: &str = "csi.storage.k8s.io/";

const NAMES: [&str; 15] = [
    "owners",
    "topology",
    "secrets",
    "configMaps",
    "files",
    "refresh",
    "mode",
    "uid",
    "gid",
    "matchAnnotation",
    "from",
    "meta",
    "shared",
    "env",
    "envVolume",
];
/// The attributes that give a volume content. A volume that sets none of them gets owners and topology by default.
const CONTENTS: [&str; 7] = ["owners", "topology", "secrets", "configMaps", "files", "from", "env"];
const NO_ENV_VOLUME: &str = "there is no envVolume: add one that names an emptyDir of the pod, with medium: Memory";
const REFRESH: [(&str, Refresh); 3] =
    [("onRestart", Refresh::OnRestart), ("live", Refresh::Live), ("never", Refresh::Never)];
const OWNERS_FILES: [(&str, OwnersFile); 6] = [
    ("owners/references.json", OwnersFile::References),
    ("owners/controller.json", OwnersFile::Controller),
    ("owners/pod.json", OwnersFile::Pod),
    ("owners/node.json", OwnersFile::Node),
    ("owners/chain.json", OwnersFile::Chain),
    ("owners/top.json", OwnersFile::Top),
];

impl Spec {
    /// Validates a volume's attributes. The error lists every problem that was found.
    ///
    /// Keys that start with [`KUBELET_PREFIX`] are not attributes, and are ignored.
    pub fn parse<'a, K, V>(
        attributes: impl IntoIterator<Item = (&'a K, &'a V)>,
        policy: &Policy,
    ) -> Result<Self, Refusal>
    where
        K: AsRef<str> + ?Sized + 'a,
        V: AsRef<str> + ?Sized + 'a,
    {
        let pairs = attributes.into_iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        parse(pairs.filter(|(name, _)| !name.starts_with(KUBELET_PREFIX)).collect(), policy)
    }
}

fn parse(mut pairs: Vec<(&str, &str)>, policy: &Policy) -> Result<Spec, Refusal> {
    let bytes: usize = pairs.iter().map(|(name, value)| name.len() + value.len()).sum();
    policy.limits.check(Limit::AttributeBytes, bytes as u64).map_err(|over| Refusal::one(over.to_string()))?;

    // The attributes come from a hash map. Sort them so that the errors always appear in the same order. Otherwise each
    // of kubelet's retries would post a new Event.
    pairs.sort_unstable();
    let mut causes = Causes::default();
    let mut given = values::by_name("attribute", pairs, &NAMES, |cause| causes.add(cause));
    if !CONTENTS.iter().any(|name| given.contains_key(name)) {
        given.extend([("owners", "direct"), ("topology", "all")]);
    }
    let text = |name| given.get(name).copied();

    let refresh = text("refresh").and_then(|text| causes.at("refresh", values::keyword(text, &REFRESH)));
    let refresh = refresh.unwrap_or_default();
    let annotation = text("matchAnnotation").map(|text| names::annotation_key(values::trim(text)));
    let annotation = annotation.and_then(|key| causes.at("matchAnnotation", key));
    let access = access::parse(Access::default(), text, |name, cause| causes.add(format!("{name}: {cause}")));
    let has_mode = given.contains_key("mode");
    let has_from = given.contains_key("from");
    let mut flag = |name| text(name).and_then(|text| causes.at(name, values::boolean(text)));
    let has_meta = flag("meta").unwrap_or(!has_from);
    let shared = flag("shared");
    let is_shared = shared.unwrap_or(true);

    let mut builder = EntryBuilder { entries: Vec::new(), access, causes };
    if let Some(name) = text("from").and_then(|text| builder.causes.at("from", names::volume(values::trim(text)))) {
        builder.add("from", "", Source::Volume { name, has_mode }, false);
    }
    builder.owners(text("owners").unwrap_or("none"));
    builder.topology(text("topology").unwrap_or(""), &policy.labels);
    builder.objects("secrets", Kind::Secret, text("secrets").unwrap_or(""));
    builder.objects("configMaps", Kind::ConfigMap, text("configMaps").unwrap_or(""));
    let EntryBuilder { mut entries, mut causes, .. } = builder;
    if let Some(text) = text("files") {
        entries.extend(files::parse(text, Inherited { access, has_mode, refresh }, policy, &mut causes));
    }

    find_collisions(&entries, &mut causes);
    entries.extend(variables::parse(text("env").unwrap_or(""), access, policy, &mut causes));
    let env_volume = match (given.contains_key("env"), text("envVolume")) {
        (true, Some(name)) => causes.at("envVolume", names::volume(values::trim(name))),
        (false, None) => None,
        (true, None) => causes.at("env", Err(NO_ENV_VOLUME.to_owned())),
        (false, Some(_)) => {
            causes.at("envVolume", Err("there are no variables: add env, or remove envVolume".to_owned()))
        }
    };
    let env_volume = env_volume.map(|name| EnvVolume { name, access });
    let settings = Settings { has_from, has_meta, is_shared, insists_on_sharing: shared == Some(true), env_volume };
    let spec = Spec::new(refresh, annotation, settings, entries);
    if let Err(over) = policy.limits.check(Limit::Objects, spec.objects().len() as u64) {
        causes.add(over.to_string());
    }
    causes.finish(Some(spec))
}

/// Reports entries that claim the same path. A collision with an object's key can be found only after the object has
/// been read, so the renderer checks for those.
fn find_collisions(entries: &[Entry], causes: &mut Causes) {
    let mut taken = TakenPaths::default();
    let mut directories = BTreeMap::new();
    for entry @ Entry { path, source, .. } in entries {
        let added = if source.is_directory() {
            // Different objects and volumes may fill one directory, so only the same one twice is a collision.
            let object = if let Source::Object(name) = source { Some(name) } else { None };
            let volume = if let Source::Volume { name, .. } = source { Some(name) } else { None };
            match directories.insert((path, object, volume), entry) {
                Some(first) => Err(Collision::twice(path, first, entry)),
                None => taken.add_directory(path, entry),
            }
        } else {
            taken.add_file(path, entry)
        };
        added.unwrap_or_else(|collision| causes.add(collision.message(None)));
    }
}

/// Builds the entries for the attributes other than `files` and `env`.
struct EntryBuilder {
    entries: Vec<Entry>,
    /// The volume's own mode and owner, which each of these entries gets.
    access: Access,
    causes: Causes,
}

impl EntryBuilder {
    fn add(&mut self, attribute: &'static str, path: impl Into<String>, source: Source, optional: bool) {
        let origin = Origin::Attribute(attribute);
        self.entries.push(Entry { path: path.into(), source, optional, access: self.access, origin });
    }

    fn owners(&mut self, text: &str) {
        let choices = [("direct", &OWNERS_FILES[..4]), ("chain", &OWNERS_FILES[..]), ("none", &[])];
        for (path, file) in self.causes.at("owners", values::keyword(text, &choices)).unwrap_or_default() {
            self.add("owners", *path, Source::Owners(*file), false);
        }
    }

    fn topology(&mut self, text: &str, policy: &LabelPolicy) {
        let mut all = false;
        let mut none = false;
        // Maps each label to whether it is optional. A label that is listed twice is optional only if both items say
        // so.
        let mut keys = BTreeMap::new();
        // A platform label, such as `arch`, gets a file under its short name only if the volume asks for it by that
        // name.
        let mut short_names = BTreeSet::new();
        for (name, optional) in values::list(text) {
            if name.eq_ignore_ascii_case("all") {
                all = true;
            } else if name.eq_ignore_ascii_case("none") {
                none = true;
            } else if let Some(key) = self.causes.at("topology", policy.resolve(name)) {
                short_names.extend(PLATFORM.iter().find(|(_, full)| *full == key && key != name).copied());
                *keys.entry(key).or_insert(true) &= optional;
            }
        }
        if !all && keys.is_empty() {
            return;
        }
        if none {
            self.causes.add(
                "topology: \"none\" cannot be combined with other items: remove either \"none\" or the other items",
            );
        }

        let labels = Labels { has_all: all, keys: keys.keys().cloned().collect() };
        let directory = if all { Source::OtherLabels } else { Source::Directory };
        self.add("topology", "topology/labels.json", Source::LabelsJson(labels), false);
        self.add("topology", "topology/labels", directory, false);
        let value = |key: &str| Source::Content(Template::label(key));
        for (key, optional) in &keys {
            self.add("topology", format!("topology/labels/{key}"), value(key), *optional);
        }
        for (short, key) in STANDARD.into_iter().chain(short_names) {
            if let Some(optional) = keys.get(key).copied().or(all.then_some(true)) {
                self.add("topology", format!("topology/{short}"), value(key), optional);
            }
        }
    }

    fn objects(&mut self, attribute: &'static str, kind: Kind, text: &str) {
        // Maps each object to whether it is optional. An object that is listed twice is optional only if both items say
        // so.
        let mut objects = BTreeMap::new();
        for (name, optional) in values::list(text) {
            if let Some(object) = self.causes.at(attribute, names::object(kind, name)) {
                *objects.entry(object).or_insert(true) &= optional;
            }
        }
        for (object, optional) in objects {
            self.add(attribute, format!("{attribute}/{}", object.name), Source::Object(object), optional);
        }
    }
}
