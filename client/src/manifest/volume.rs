//! Checks one volume: first as the API server would, then as the driver would.

use std::collections::BTreeSet;
use std::path::Path;

use downward_csi_model::call::NO_SECRET_REF;
use downward_csi_model::limits::Limit;
use downward_csi_model::policy::Policy;
use downward_csi_model::spec::{KUBELET_PREFIX, Listed, Shape, Spec};
use downward_csi_model::syntax::is_dns_label;
use downward_csi_model::syntax::yaml::{Value, Yaml};
use downward_csi_model::{DRIVER_NAME, DRIVER_NAMES, NODE_DRIVER_NAME};

use super::findings::Findings;
use super::scalars;
use super::sources::Index;
use super::workloads::Workload;

const CSI_FIELDS: [&str; 5] = ["driver", "readOnly", "volumeAttributes", "fsType", "nodePublishSecretRef"];

/// A volume of the driver that has passed validation.
pub struct ValidVolume<'a> {
    /// The volume's name in the pod spec, which `volumeMounts` refer to.
    pub name: &'a str,
    /// The volume's location, with which messages about it start: the file, line, object and volume.
    pub place: String,
    /// The volume's parsed attributes, with its built-in sources resolved.
    pub spec: Spec,
}

/// Checks one item of a pod's `volumes`, and reports every error. Returns `None` if the volume or its attributes are
/// invalid.
pub fn check<'a>(
    node: &'a Yaml,
    workload: &Workload,
    policy: &Policy,
    findings: &mut Findings,
) -> Option<ValidVolume<'a>> {
    let object = workload.object;
    let name = object.field(node, "name", findings).and_then(Yaml::text).unwrap_or_default();
    let place = format!("{}, volume {name:?}", object.place(node));
    let mut faults = Vec::new();

    if !is_dns_label(name) {
        faults.push("the volume needs a name of at most 63 lower-case letters, digits and '-'".to_owned());
    }
    let Index { sources, empty_dirs, mounted, names } = &workload.index;
    if !name.is_empty() && names.get(name).is_some_and(|count| *count > 1) {
        faults.push("another volume has this name: rename one".to_owned());
    }
    for (key, _) in node.pairs().iter().filter(|(_, value)| !value.is_null()) {
        if !["name", "csi"].iter().any(|known| known.eq_ignore_ascii_case(key)) {
            faults.push(format!("{key:?} is not allowed beside csi: indent it under csi, or remove it"));
        }
    }

    let csi = object.field(node, "csi", findings)?;
    let [driver, read_only, attributes, _, secret] = CSI_FIELDS.map(|name| object.field(csi, name, findings));
    for (key, _) in
        csi.pairs().iter().filter(|(key, _)| !CSI_FIELDS.iter().any(|known| known.eq_ignore_ascii_case(key)))
    {
        faults.push(format!(
            "csi has no field {key:?}: it takes driver, readOnly, and attributes under volumeAttributes"
        ));
    }
    let driver = driver.and_then(Yaml::text).unwrap_or(DRIVER_NAME);
    if !DRIVER_NAMES.contains(&driver) {
        let meant = if driver.len() > DRIVER_NAME.len() + 2 { NODE_DRIVER_NAME } else { DRIVER_NAME };
        faults.push(format!("the driver is {driver:?}: write {meant:?}"));
    }
    if !read_only.is_some_and(is_true) {
        faults.push("the volume must be read-only: set readOnly: true, without quotes, beside driver".to_owned());
    }
    if secret.is_some() {
        faults.push(NO_SECRET_REF.to_owned());
    }

    let pairs = attributes.map(|attributes| strings(attributes, &mut faults)).unwrap_or_default();
    for (key, _) in pairs.iter().filter(|(key, _)| key.starts_with(KUBELET_PREFIX)) {
        findings.warning(&place, format!("{key:?} is set by kubelet, and is not an attribute: remove it"));
    }
    let in_pod = |spec: Spec| {
        if spec.has_built_in_sources() { spec.with_volumes(sources) } else { Ok(spec) }
    };
    let spec = Spec::parse(pairs, policy).and_then(in_pod).map_err(|refusal| faults.extend(refusal.lines())).ok();
    if let Some(Err(over)) = spec.as_ref().map(|spec| policy.limits.check(Limit::Files, least_files(spec))) {
        faults.push(over.to_string());
    }
    if let Some(object) = spec.as_ref().and_then(|spec| spec.objects().first()).filter(|_| driver == NODE_DRIVER_NAME) {
        faults.push(format!(
            "{NODE_DRIVER_NAME} gets no token with which to read {object}: name the driver {DRIVER_NAME}, or take the \
             object from a built-in volume"
        ));
    }
    if let Some(empty_dir) = spec.as_ref().and_then(Spec::env_volume) {
        faults.extend(empty_dirs.check(empty_dir).err().map(|refusal| refusal.to_string()));
        if !mounted.contains(name) {
            faults.push(
                "no container mounts it, so kubelet will not ask for its variables: add a volumeMount".to_owned(),
            );
        }
    }

    faults.iter().for_each(|fault| findings.error(&place, fault));
    spec.filter(|_| faults.is_empty()).map(|spec| ValidVolume { name, place, spec })
}

/// Returns an entry's path, with `*` for the names that only the cluster knows.
pub fn path_pattern(listed: &Listed) -> String {
    match listed.shape {
        Shape::Directory => format!("{}/", listed.path),
        Shape::Keys(_) if listed.path.is_empty() => "*".to_owned(),
        Shape::Keys(_) | Shape::NodeLabels => format!("{}/*", listed.path),
        _ => listed.path.clone(),
    }
}

/// Whether kubectl reads this node as the boolean true.
pub fn is_true(node: &Yaml) -> bool {
    matches!(&node.value, Value::Scalar { text, plain: true } if scalars::boolean(text) == Some(true))
}

/// Returns the attributes that have a scalar value. Adds a message to `faults` for each attribute that Kubernetes would
/// not accept as a string.
fn strings<'a>(attributes: &'a Yaml, faults: &mut Vec<String>) -> Vec<(&'a str, &'a str)> {
    if !matches!(attributes.value, Value::Map(_)) {
        faults.push("volumeAttributes is not a map: write one \"name: value\" on each line".to_owned());
    }
    let mut pairs = Vec::new();
    for (key, node) in attributes.pairs() {
        let fault = match &node.value {
            _ if node.is_null() => Some("has no value: give it one, or remove it".to_owned()),
            Value::Scalar { text, plain } => {
                pairs.push((&**key, &**text));
                (*plain && scalars::is_typed(text)).then(|| format!("is not a string: write {text:?}, in quotes"))
            }
            _ if key.eq_ignore_ascii_case("files") => {
                Some("is not a string: write \"files: |\" above the list".to_owned())
            }
            _ if key.eq_ignore_ascii_case("env") => Some("is not a string: write \"env: |\" above the map".to_owned()),
            _ => Some("is not a string: put it in quotes".to_owned()),
        };
        faults.extend(fault.map(|fault| format!("the attribute {key:?} {fault}")));
    }
    pairs
}

/// Returns a lower bound for the count that the limit on files applies to. That count is the number of files or of
/// directories, whichever is larger. Objects' keys and optional entries can only add to it.
fn least_files(spec: &Spec) -> u64 {
    let mut files = 0;
    let mut directories = BTreeSet::new();
    let listing = spec.listing(None);
    for entry in listing.iter().filter(|entry| !entry.optional && !entry.is_built_in) {
        let is_file = usize::from(entry.shape == Shape::File);
        files += is_file;
        directories.extend(Path::new(&entry.path).ancestors().skip(is_file).filter(|path| *path != Path::new("")));
    }
    files.max(directories.len()) as u64
}
