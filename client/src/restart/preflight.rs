//! Finds out, before a rollout, whether the new pods would have to wait for an object, a key or a permission.

use std::collections::BTreeMap;

use downward_csi_model::pod::{Pod, Uses};
use downward_csi_model::protocol::Question;
use kube::api::GetParams;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::survey::Scope;
use downward_csi_api::collection;
use downward_csi_api::{Api, Permission};

/// The keys of a Secret or ConfigMap, without their values.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Keys {
    data: BTreeMap<String, IgnoredAny>,
    binary_data: BTreeMap<String, IgnoredAny>,
}

/// Returns the reason if a new pod like `pod` would not start, or if its node's driver cannot tell yet.
pub async fn obstacle(scope: &Scope, pod: &Pod) -> anyhow::Result<Option<String>> {
    let would_not_start = |cause: String| format!("new pods would not start: {cause}");
    let (namespace, account) = (&pod.metadata.namespace, &pod.spec.service_account_name);
    if !account.is_empty()
        && matches!(get::<IgnoredAny>(&scope.api, namespace, "serviceaccounts", account).await?, Some(None))
    {
        return Ok(Some(would_not_start(format!("the service account {account:?} does not exist"))));
    }
    if let Some(node) = &pod.spec.node_name {
        let uids = vec![pod.metadata.uid.clone()];
        let (namespace, objects) = (Some(namespace.clone()), scope.objects.clone());
        let question = Question { namespace, objects, pods: uids.clone(), successors: uids, ..Question::default() };
        let answers = scope.drivers().ask([(node.clone(), question)].into()).await?;
        let checked = answers.values().flatten().find_map(|answer| Some((answer.successors.first()?, answer.gap)));
        match checked.map(|(successor, gap)| (&successor.obstacle, gap)) {
            None => return Ok(Some(format!("the driver on {node} cannot tell yet whether new pods would start"))),
            Some((Some(obstacle), _)) => return Ok(Some(would_not_start(obstacle.clone()))),
            Some((None, None)) => return Ok(None),
            Some((None, Some(_))) => {}
        }
    }
    Ok(missing_for_kubelet(&scope.api, pod).await?.map(would_not_start))
}

/// Finds a missing object or key that kubelet needs for the pod's variables and built-in volumes. This is the fallback
/// when no driver has checked them, and it covers only the objects that the user may read.
async fn missing_for_kubelet(api: &Api, pod: &Pod) -> anyhow::Result<Option<String>> {
    let uses = Uses::of(pod);
    let mut objects = BTreeMap::new();
    for object in uses.objects() {
        objects.insert(object, get::<Keys>(api, &pod.metadata.namespace, object.kind.resource(), &object.name).await?);
    }
    Ok(uses.kubelet_sources().find_map(|sources| {
        sources.missing(|object, key, binary_counts| {
            let has =
                |keys: &Keys, key| keys.data.contains_key(key) || (binary_counts && keys.binary_data.contains_key(key));
            objects[object]
                .as_ref()
                .is_none_or(|found| found.as_ref().is_some_and(|keys| key.is_none_or(|key| has(keys, key))))
        })
    }))
}

/// Gets an object. Returns `None` if the user may not read it, and `Some(None)` if it does not exist.
async fn get<T: DeserializeOwned>(
    api: &Api,
    namespace: &str,
    resource: &str,
    name: &str,
) -> anyhow::Result<Option<Option<T>>> {
    let request = collection("api/v1", namespace, resource).get(name, &GetParams::default());
    match api.send(request, &Permission::new("get", resource, namespace)).await {
        Err(error) if error.is::<Permission>() => Ok(None),
        found => found.map(Some),
    }
}
