//! Parses a pod's `secret`, `configMap`, `downwardAPI` and `projected` volumes, and converts each one into entries.
//!
//! Every type here rejects unknown fields, because a later Kubernetes may add a field that changes the files. It is
//! better for a pod to fail with a clear error than to get files that silently differ from kubelet's.

pub(crate) mod known_fields;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::entry::{Access, Entry, Origin, Source};
use super::template::Template;
use crate::DRIVER_NAMES;
use crate::reference::{Field, PodValue, ResourceField, Subject, Whose};
use crate::source::{Digest, Kind, ObjectName, Quantity};
use crate::syntax::{names, paths, quote, values};

/// The prefix of the names of the volumes that adoption adds. A number follows it.
pub const ADOPTED_PREFIX: &str = "downward-";
const KINDS: &str = "secret, configMap, downwardAPI or projected";

/// One built-in volume, expressed as entries that produce the same files as kubelet does.
#[derive(Debug, PartialEq, Eq)]
pub struct BuiltInVolume {
    /// Each entry is either a whole object at the volume's root, or one file. If two entries produce the same path, the
    /// later one wins.
    pub entries: Box<[Entry]>,
    /// The digest of the volume's definition, excluding its name.
    pub digest: Digest,
}

/// The volumes of one pod, by name, as sources for this driver's volumes.
#[derive(Debug, Default)]
pub struct PodVolumes {
    by_name: BTreeMap<String, PodVolume>,
    /// The names of this driver's volumes that ask for `refresh: live`, even if their other attributes are invalid.
    live: BTreeSet<String>,
    /// For each volume of this driver that names objects in its attributes, an upper estimate of how many it names.
    named_objects: BTreeMap<String, usize>,
}

#[derive(Debug)]
enum PodVolume {
    BuiltIn(Arc<BuiltInVolume>),
    /// A volume of this driver that has `from`. The string is the name of its source.
    From(String),
    /// A volume that cannot be a source, with the reason. This is an error only if another volume refers to it.
    Unusable(String),
}

impl PodVolumes {
    /// Reads the items of a pod's `volumes`. `containers` has the names of its containers and init containers.
    pub fn new(volumes: &[Value], containers: &[&str]) -> Self {
        let read = |volume: &Value| {
            let read = match attribute(volume, "from") {
                Some(source) => PodVolume::From(source.to_owned()),
                None => BuiltInVolume::parse(volume, containers)
                    .map_or_else(PodVolume::Unusable, |volume| PodVolume::BuiltIn(Arc::new(volume))),
            };
            Some((volume["name"].as_str()?.to_owned(), read))
        };
        let is_live = |volume: &&Value| attribute(volume, "refresh").is_some_and(|it| it.eq_ignore_ascii_case("live"));
        let live = volumes.iter().filter(is_live).filter_map(|volume| Some(volume["name"].as_str()?.to_owned()));
        let count = |volume: &Value| {
            let listed =
                ["secrets", "configMaps"].map(|name| attribute(volume, name).map_or(0, |it| values::list(it).len()));
            let texts = ["files", "env"].map(|name| attribute(volume, name).unwrap_or_default().to_ascii_lowercase());
            let mentions =
                texts.iter().flat_map(|text| ["secret", "configmap", "volume"].map(|it| text.matches(it).count()));
            let count = listed.into_iter().chain(mentions).sum();
            Some((volume["name"].as_str()?.to_owned(), count)).filter(|_| count > 0)
        };
        Self {
            by_name: volumes.iter().filter_map(read).collect(),
            live: live.collect(),
            named_objects: volumes.iter().filter_map(count).collect(),
        }
    }

    /// Returns the name by which the pod's author knows a volume. For a volume that adoption added, this is the name of
    /// its source.
    pub fn authors_name<'a>(&'a self, name: &'a str) -> &'a str {
        match self.by_name.get(name) {
            Some(PodVolume::From(source)) if adopted_digits(name).is_some() => source,
            _ => name,
        }
    }

    /// Returns a cheap upper estimate of how many Secrets and ConfigMaps a volume of this driver reads.
    pub fn most_objects(&self, name: &str) -> usize {
        self.named_objects.get(name).unwrap_or(&0) + self.source(name).map_or(0, |source| source.objects().len())
    }

    /// True if `name` is a volume of this driver that asks for `refresh: live`.
    pub fn is_live(&self, name: &str) -> bool {
        self.live.contains(name)
    }

    /// True if `name` is a volume of this driver that has `from`.
    pub fn has_from(&self, name: &str) -> bool {
        matches!(self.by_name.get(name), Some(PodVolume::From(_)))
    }

    /// Returns the built-in volume that `name` refers to, following any `from` attributes. The error explains why there
    /// is no such volume, and how to fix that.
    pub fn source(&self, name: &str) -> Result<Arc<BuiltInVolume>, String> {
        let mut current = name;
        // A chain of `from` attributes that is longer than the list of volumes must contain a cycle.
        for _ in 0..=self.by_name.len() {
            match self.by_name.get(current) {
                Some(PodVolume::BuiltIn(volume)) => return Ok(volume.clone()),
                Some(PodVolume::From(next)) => current = next,
                Some(PodVolume::Unusable(cause)) => {
                    return Err(format!("the volume {} cannot be a source: {cause}", quote(current)));
                }
                None => {
                    return Err(format!("the pod has no volume {}: name one of its {KINDS} volumes", quote(current)));
                }
            }
        }
        Err(format!(
            "the from attributes form a cycle, starting at the volume {}: make the last one name a {KINDS} volume",
            quote(name)
        ))
    }
}

/// Returns `N` if the name has the form `downward-N`.
pub fn adopted_digits(name: &str) -> Option<&str> {
    name.strip_prefix(ADOPTED_PREFIX).filter(|digits| !digits.is_empty() && digits.bytes().all(|c| c.is_ascii_digit()))
}

/// Whether one item of a pod's `volumes` is a volume of this driver, under either of its names.
pub fn is_own_volume(volume: &Value) -> bool {
    DRIVER_NAMES.iter().any(|name| volume["csi"]["driver"] == *name)
}

/// Returns an attribute of one item of a pod's `volumes`, if the item is a volume of this driver.
pub fn attribute<'a>(volume: &'a Value, name: &str) -> Option<&'a str> {
    let csi = is_own_volume(volume).then(|| &volume["csi"])?;
    let mut attributes = csi["volumeAttributes"].as_object()?.iter();
    let (_, value) = attributes.find(|(typed, _)| values::trim(typed).eq_ignore_ascii_case(name))?;
    value.as_str().map(values::trim)
}

/// A `secret` or `configMap` volume or projection.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ObjectFields {
    name: Option<String>,
    secret_name: Option<String>,
    items: Option<Vec<KeyItem>>,
    optional: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyItem {
    key: String,
    path: String,
    mode: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DownwardFields {
    items: Option<Vec<DownwardItem>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DownwardItem {
    path: String,
    field_ref: Option<FieldRef>,
    resource_field_ref: Option<ResourceFieldRef>,
    mode: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct FieldRef {
    api_version: Option<String>,
    field_path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ResourceFieldRef {
    container_name: String,
    resource: String,
    divisor: Option<Quantity>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProjectedFields {
    sources: Option<Vec<Map<String, Value>>>,
}

impl BuiltInVolume {
    /// Parses one item of a pod's `volumes`. The error explains why the driver cannot produce the same files as
    /// kubelet.
    ///
    /// `containers` holds the names of the pod's containers and init containers. It is empty if they are unknown, as in
    /// a custom resource.
    pub fn parse(volume: &Value, containers: &[&str]) -> Result<Self, String> {
        let mut kinds =
            volume.as_object().into_iter().flatten().filter(|(key, value)| *key != "name" && !value.is_null());
        let (kind, definition) = match (kinds.next(), kinds.next()) {
            (Some((kind, definition)), None) => (kind.as_str(), definition),
            _ => return Err(format!("it is not exactly one of {KINDS}")),
        };
        if !["secret", "configMap", "downwardAPI", "projected"].contains(&kind) {
            return Err(format!(
                "its kind is {}: name a {KINDS} volume, or a volume of this driver that has from",
                quote(kind)
            ));
        }
        let digest = Digest::of(format!("{kind}{definition}").as_bytes());
        // Apart from `defaultMode`, a volume has the same structure as a projection of the same kind.
        let mut definition = definition.clone();
        let default_mode = definition.as_object_mut().and_then(|fields| fields.remove("defaultMode"));
        let default_mode = fields::<Option<u32>>("defaultMode", &default_mode.unwrap_or_default())?;
        let mut builder = Builder { entries: Vec::new(), default_mode, containers };
        match kind {
            "secret" => builder.object(Kind::Secret, "secretName", fields(kind, &definition)?)?,
            "projected" => {
                let ProjectedFields { sources } = fields(kind, &definition)?;
                let projections = sources.iter().flatten().flatten().filter(|(_, fields)| !fields.is_null());
                projections.into_iter().try_for_each(|(kind, definition)| builder.projection(kind, definition))?;
            }
            _ => builder.projection(kind, &definition)?,
        }
        Ok(Self { entries: builder.entries.into(), digest })
    }

    /// Returns the keys that can produce the file at `path`, in order of precedence. The first key that exists wins.
    pub(crate) fn keys_at<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a ObjectName, &'a str)> {
        self.entries.iter().rev().filter_map(move |entry| match &entry.source {
            Source::Object(object) => Some((object, path)),
            item => key_of_item(item).filter(|_| entry.path == path),
        })
    }

    /// The Secrets and ConfigMaps that the volume names.
    pub fn objects(&self) -> BTreeSet<&ObjectName> {
        self.entries.iter().filter_map(object_of).collect()
    }

    /// Whether every file is a key of a ConfigMap.
    pub(crate) fn has_only_config_maps(&self) -> bool {
        self.entries.iter().all(|entry| object_of(entry).is_some_and(|object| object.kind == Kind::ConfigMap))
    }
}

/// The object that an entry takes its files from. `None` for an item of the downward API.
fn object_of(entry: &Entry) -> Option<&ObjectName> {
    match &entry.source {
        Source::Object(object) => Some(object),
        item => key_of_item(item).map(|(object, _)| object),
    }
}

/// The object and the key of one of a volume's `items`. `None` for an item of the downward API.
fn key_of_item(item: &Source) -> Option<(&ObjectName, &str)> {
    match &item.typed_text()?.references().next()?.subject {
        Subject::Key(object, key) => Some((object, key)),
        _ => None,
    }
}

fn fields<T: DeserializeOwned>(place: &str, definition: &Value) -> Result<T, String> {
    T::deserialize(definition).map_err(|error| {
        let fault = error.to_string().replace('`', "'");
        format!("the driver cannot read its {place} ({}): correct that, or mount the volume itself", quote(&fault))
    })
}

struct Builder<'a> {
    entries: Vec<Entry>,
    default_mode: Option<u32>,
    containers: &'a [&'a str],
}

impl Builder<'_> {
    fn projection(&mut self, kind: &str, definition: &Value) -> Result<(), String> {
        match kind {
            "secret" => self.object(Kind::Secret, "name", fields(kind, definition)?),
            "configMap" => self.object(Kind::ConfigMap, "name", fields(kind, definition)?),
            "downwardAPI" => {
                let DownwardFields { items } = fields(kind, definition)?;
                items.into_iter().flatten().try_for_each(|item| self.downward_item(item))
            }
            _ => Err(format!(
                "it projects a {}, which only kubelet can make: move that to a volume of its own",
                quote(kind)
            )),
        }
    }

    /// Adds the entries of a Secret or ConfigMap source. `name_field` is the field that holds the object's name in this
    /// kind of source: `name` or `secretName`.
    fn object(&mut self, kind: Kind, name_field: &str, fields: ObjectFields) -> Result<(), String> {
        let name = match (name_field, fields.name, fields.secret_name) {
            ("name", Some(name), None) | ("secretName", None, Some(name)) => name,
            _ => return Err(format!("it must name its {kind} in the field {name_field}")),
        };
        let optional = fields.optional.unwrap_or(false);
        // The API server does not validate this name. An invalid name cannot refer to any object, so an optional source
        // with such a name produces no files.
        let object: ObjectName = match names::object(kind, &name) {
            Err(_) if optional => return Ok(()),
            object => object?,
        };
        let items = fields.items.unwrap_or_default();
        if items.is_empty() {
            return self.add(String::new(), Source::Object(object), None, optional);
        }
        for KeyItem { key, path, mode } in items {
            let value = Template::value(Subject::Key(object.clone(), key), None);
            self.add(paths::clean_item(&path)?, Source::Content(value), mode, optional)?;
        }
        Ok(())
    }

    fn downward_item(&mut self, item: DownwardItem) -> Result<(), String> {
        let subject = match (item.field_ref, item.resource_field_ref) {
            (Some(field), None) => pod_field(field)?,
            (None, Some(resource)) => Subject::Pod(PodValue::Resource(self.resource_field(resource)?)),
            _ => return Err(format!("the item {} needs one of fieldRef and resourceFieldRef", quote(&item.path))),
        };
        // Kubelet writes an empty file for a label or an annotation that the pod lacks.
        let value = Template::value(subject, Some(String::new()));
        self.add(paths::clean_item(&item.path)?, Source::Content(value), item.mode, false)
    }

    fn resource_field(&self, fields: ResourceFieldRef) -> Result<ResourceField, String> {
        let ResourceFieldRef { container_name: container, resource, divisor } = fields;
        if !self.containers.is_empty() && !self.containers.contains(&container.as_str()) {
            return Err(format!("the pod has no container {}: correct containerName", quote(&container)));
        }
        let is_known =
            |name: &str| ["cpu", "memory", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-");
        match resource.split_once('.') {
            Some((list @ ("limits" | "requests"), name)) if is_known(name) => Ok(ResourceField {
                container,
                is_limit: list == "limits",
                name: name.to_owned(),
                divisor: divisor.filter(|divisor| !divisor.is_zero()).unwrap_or(Quantity::ONE),
            }),
            _ => Err(format!("the driver does not know the resource {}: use one such as limits.cpu", quote(&resource))),
        }
    }

    fn add(&mut self, path: String, source: Source, mode: Option<u32>, optional: bool) -> Result<(), String> {
        let mode = mode.or(self.default_mode).unwrap_or(Access::default().mode);
        if mode > 0o777 {
            return Err(format!("its mode {mode} is 0{mode:o} in octal: give one of at most 0777"));
        }
        let access = Access { mode, ..Access::default() };
        self.entries.push(Entry { path, source, optional, access, origin: Origin::Attribute("from") });
        Ok(())
    }
}

fn pod_field(FieldRef { api_version, field_path }: FieldRef) -> Result<Subject, String> {
    if let Some(version) = api_version.filter(|version| !matches!(version.as_str(), "" | "v1")) {
        return Err(format!("the driver does not know the apiVersion {} of a fieldRef: write v1", quote(&version)));
    }
    let subscripted = field_path.strip_suffix("']").and_then(|path| path.split_once("['"));
    Ok(match (field_path.as_str(), subscripted) {
        ("metadata.name", _) => Subject::Owner(Whose::Pod, Field::Name),
        ("metadata.uid", _) => Subject::Owner(Whose::Pod, Field::Uid),
        ("metadata.namespace", _) => Subject::Pod(PodValue::Namespace),
        ("metadata.labels", _) => Subject::Pod(PodValue::Labels),
        ("metadata.annotations", _) => Subject::Pod(PodValue::Annotations),
        (_, Some(("metadata.labels", key))) => Subject::Pod(PodValue::Label(key.to_owned())),
        (_, Some(("metadata.annotations", key))) => Subject::Pod(PodValue::Annotation(key.to_owned())),
        _ => {
            return Err(format!(
                "the driver does not know the fieldPath {}: use metadata's name, namespace, uid, labels or annotations",
                quote(&field_path)
            ));
        }
    })
}
