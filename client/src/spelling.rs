//! Distinguishes a misspelt object name from one that is merely unused, and suggests the name that was probably meant.

use std::collections::BTreeSet;

use anyhow::bail;
use downward_csi_api::{Api, Permission, collection};
use downward_csi_model::pod::{self, Pod};
use downward_csi_model::source::{Kind, ObjectName};
use kube::api::{GetParams, ListParams};
use serde::de::IgnoredAny;

/// Returns a sentence to append, such as ` Did you mean secret/db?`, or an empty string if there are no `known` names.
///
/// Names have the form `KIND/NAME`. The part after the slash is compared first, so the right name with the wrong kind
/// is found too.
pub fn suggestion(typed: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let name = |text: &str| text.rsplit('/').next().unwrap_or(text).to_owned();
    let nearest = known.into_iter().min_by_key(|known| {
        let known = known.as_ref();
        (strsim::damerau_levenshtein(&name(typed), &name(known)), strsim::damerau_levenshtein(typed, known))
    });
    nearest.map(|nearest| format!(" Did you mean {}?", nearest.as_ref())).unwrap_or_default()
}

/// The Secrets and ConfigMaps that these pods use, as `KIND/NAME`.
pub fn used_by(pods: &[Pod]) -> BTreeSet<String> {
    pods.iter().flat_map(pod::all).filter_map(|used| Some(used.object?.short())).collect()
}

/// Fails if the object does not exist and no pod uses it, as far as the user's permissions can show that. `known` has
/// additional names to suggest.
pub async fn require_object(
    api: &Api,
    namespace: &str,
    object: &ObjectName,
    mut known: BTreeSet<String>,
) -> anyhow::Result<()> {
    let objects = |kind: Kind| collection("api/v1", namespace, kind.resource());
    let needs = Permission::new("get", object.kind.resource(), namespace).for_name(&object.name);
    let request = objects(object.kind).get_metadata(&object.name, &GetParams::default());
    let found = if_permitted(api.send::<IgnoredAny>(request, &needs).await)?;
    if let Some(Some(_)) = found {
        return Ok(());
    }
    let (name, pods) = (object.short(), collection("api/v1", namespace, "pods"));
    let pods = api.list::<Pod>(&pods, ListParams::default(), &Permission::new("list", "pods", namespace)).await;
    let used = if_permitted(pods)?.map(|pods| used_by(&pods.items));
    if used.as_ref().is_some_and(|used| used.contains(&name)) {
        return Ok(());
    }
    known.extend(used.iter().flatten().cloned());
    if found.is_none() {
        let suggestion = suggestion(&name, known);
        if used.is_some() {
            bail!("no pod in the namespace {namespace:?} uses {name}: check the name, and -n.{suggestion}");
        }
        eprintln!("warning: you may read neither {name} nor the pods, so its name was not checked.{suggestion}");
        return Ok(());
    }
    let needs = Permission::new("list", object.kind.resource(), namespace);
    let listed = if_permitted(api.list_metadata(&objects(object.kind), &needs).await)?.unwrap_or_default();
    known.extend(listed.into_iter().map(|metadata| ObjectName { kind: object.kind, name: metadata.name }.short()));
    bail!("there is no {name} in the namespace {namespace:?}: check the name, and -n.{}", suggestion(&name, known))
}

/// Turns a missing permission into `None`.
fn if_permitted<T>(result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if error.is::<Permission>() => Ok(None),
        result => result.map(Some),
    }
}
