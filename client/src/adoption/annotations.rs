//! Reads a pod's `env.downward.csi/NAME` annotations, as the chart's `templates/variables.yaml` does.

use std::collections::BTreeMap;

use downward_csi_model::policy::Policy;
use downward_csi_model::spec::{ENV_ANNOTATION_PREFIX, Spec};
use downward_csi_model::syntax::is_label_key;
use downward_csi_model::syntax::yaml::{Value, Yaml};

use super::rules::never_adopted;
use crate::manifest::lookup::env_annotations;
use crate::manifest::{Findings, FoundSpec, scalars, sources};

/// The names of the two volumes that are added to a pod which has the annotations.
pub const EMPTY_DIR: &str = "downward-env";
pub const DRIVER_VOLUME: &str = "downward-env-driver";

/// A note to print when a manifest uses variables. An older API server would only report an unknown field or an empty
/// `valueFrom`, which does not point to the cause.
pub const VERSION_NOTE: &str = "note: variables need Kubernetes 1.35 or later\n";

/// The environment variables that a pod's `env.downward.csi/` annotations ask for.
pub struct Annotated<'a> {
    /// The names of the variables, sorted.
    pub names: Vec<&'a str>,
    /// The value of the volume attribute `env` that defines the variables.
    pub attribute: String,
    /// The location of the annotations, with which messages about them start.
    pub place: String,
}

impl<'a> Annotated<'a> {
    /// Reads the pod's annotations, and reports those that the API server would refuse. Returns `None` if the pod has
    /// no such annotation, or if they can have no effect.
    pub fn read(pod: &FoundSpec<'a>, findings: &mut Findings) -> Option<Self> {
        let (_, first) = env_annotations(pod.metadata).next()?;
        let place = format!("{}, annotations {ENV_ANNOTATION_PREFIX}*", pod.object.place(first));
        if pod.spec.get("containers").is_none() {
            findings.warning(
                place,
                "these annotations are not on a pod, and so do nothing: move them to the pod template's metadata",
            );
            return None;
        }
        if let Some(reason) = never_adopted(pod) {
            findings.error(place, format!("the pod cannot use these annotations, since {reason}: remove them"));
            return None;
        }
        let mut values = BTreeMap::new();
        for (key, node) in env_annotations(pod.metadata) {
            match value(key, node) {
                Ok(text) => drop(values.insert(&key[ENV_ANNOTATION_PREFIX.len()..], text)),
                Err(fault) => findings.error(pod.object.place(node), format!("the annotation {key:?} {fault}")),
            }
        }
        let lines = values.iter().map(|(name, text)| format!("{}: {}\n", quoted(name), quoted(text)));
        Some(Self { attribute: lines.collect(), names: values.into_keys().collect(), place })
    }

    /// Parses the volume that the annotations expand to. If the driver would refuse it, reports why and returns `None`.
    pub fn parse(&self, pod: &FoundSpec, policy: &Policy, findings: &mut Findings) -> Option<Spec> {
        let spec = Spec::parse([("env", &*self.attribute), ("envVolume", EMPTY_DIR)], policy);
        let spec = spec.and_then(|spec| spec.with_volumes(&sources::of(pod.spec)));
        spec.map_err(|refusal| refusal.lines().iter().for_each(|line| findings.error(&self.place, line))).ok()
    }
}

fn value<'a>(key: &str, node: &'a Yaml) -> Result<&'a str, &'static str> {
    match &node.value {
        _ if !is_label_key(key) => Err(
            "has a key that Kubernetes refuses: after the slash, use at most 63 letters, digits, '_', '-' and '.', and \
             start and end with a letter or digit",
        ),
        _ if node.is_null() => Err("has no value: give it one, or remove it"),
        Value::Scalar { text, plain } if !(*plain && scalars::is_typed(text)) => Ok(text),
        _ => Err("is not a string: put it in quotes"),
    }
}

/// Quotes a string as CEL's `strings.quote` does. YAML reads the result back as the same string.
fn quoted(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' => format!("\\{character}"),
        '\x07'..='\r' => format!("\\{}", char::from(b"abtnvfr"[character as usize - 7])),
        _ => character.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}
