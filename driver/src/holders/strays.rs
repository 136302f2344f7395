//! Finds strays: containers that are still running although their pod is gone from the API server, as after a forced
//! deletion.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use downward_csi_model::protocol::{Question, Stray};
use downward_csi_model::source::is_earlier;
use parking_lot::Mutex;

use crate::cluster::PodFacts;
use crate::containers::Session;
use crate::context::Context;
use crate::volumes::Registry;

/// Returns the strays that concern the question. The flag is true if there may be more, because the driver's watch has
/// not yet seen every deletion that the client has seen.
pub async fn find(
    context: &Context,
    registry: &Mutex<Registry>,
    runtime: Option<&Session>,
    question: &Question,
) -> (Vec<Stray>, bool) {
    let pods = &context.cluster.pods;
    let listed: HashSet<_> = question.pods.iter().collect();
    let statuses = registry.lock().statuses();
    let in_question = |pod: &PodFacts| {
        let volumes = statuses.iter().filter(|(target, _)| target.pod_uid() == pod.source.version.uid);
        let objects = volumes.flat_map(|(_, status)| status.objects()).chain(pod.uses.objects().into_iter().cloned());
        let objects = objects.filter(|object| question.is_in(&pod.namespace) && question.is_about(object));
        Vec::from_iter(BTreeSet::from_iter(objects))
    };
    let was_in_list = |version: &str| version == question.listed_at || is_earlier(version, &question.listed_at);
    // Check this before the scan, so that a pod deleted in between is counted twice instead of being missed.
    let is_lagging = !pods.is_listed()
        || pods.all().iter().any(|pod| {
            let version = &pod.source.version;
            let is_gone = !listed.contains(&version.uid) && was_in_list(&version.resource_version);
            is_gone && !pod.uses.containers.is_empty() && !in_question(pod).is_empty()
        });

    let scan = context.scanner.fresh(&context.threads).await;
    let departed = pods.departed();
    let mut running = BTreeMap::<&str, (BTreeSet<String>, &[String])>::new();
    for (name, found) in scan.iter().flat_map(|scan| scan.named()) {
        // Skip static pods, which cannot use objects. They have a hash with no dashes in place of a UID.
        if name.pod_uid.contains('-') && pods.exists(&name.pod_uid) == Some(false)
            || departed.contains_key(&name.pod_uid)
        {
            running.entry(&name.pod_uid).or_insert(([].into(), &found.ids)).0.insert(name.container.clone());
        }
    }
    // If the driver cannot see a deleted pod's processes, assume that they run until kubelet deletes the pod's
    // directory.
    for (uid, pod) in departed.iter().filter(|(_, pod)| scan.is_err() || pod.has_runtime_class) {
        running.entry(uid).or_insert_with(|| (pod.uses.containers.iter().map(|it| it.name.clone()).collect(), &[]));
    }

    let mut strays = Vec::new();
    for (uid, (containers, ids)) in running.into_iter().filter(|(uid, _)| !listed.contains(&(*uid).to_owned())) {
        let mut stray = Stray {
            uid: uid.to_owned(),
            namespace: None,
            name: None,
            containers: Vec::from_iter(containers),
            objects: None,
        };
        if let Some(pod) = departed.get(uid) {
            (stray.namespace, stray.name) = (Some(pod.namespace.clone()), Some(pod.source.name.clone()));
            stray.objects = Some(in_question(pod));
        } else if let Some(runtime) = runtime {
            for id in ids {
                if let Ok(record) = runtime.record(id).await {
                    (stray.namespace, stray.name) = (record.namespace, record.pod);
                }
            }
        }
        let is_elsewhere = stray.namespace.as_ref().is_some_and(|namespace| !question.is_in(namespace));
        if !is_elsewhere && stray.objects.as_ref().is_none_or(|objects| !objects.is_empty()) {
            strays.push(stray);
        }
    }
    (strays, is_lagging)
}
