//! Checks whether a successor, which is a new pod like an existing one, could get its volumes and variables now.

use std::sync::Arc;

use downward_csi_model::protocol::{Question, Reason, Successor};
use futures::future::join_all;
use tokio::time::timeout;

use super::objects::{NodeReadings, READ_TIMEOUT};
use super::own::Volume;
use crate::backoff::Pace;
use crate::cluster::PodFacts;
use crate::context::Context;
use crate::volumes::{Blocked, Inputs, Plan, Rendering, Start, Update};

/// The result of one check. `None` means that the driver cannot tell, `Some(None)` that a new pod could start, and
/// `Some(Some(_))` describes what a new pod would wait for.
type Checked = Option<Option<String>>;

/// Checks each pod in `question.successors`, and omits the pods for which the driver cannot tell. `as_node` is true if
/// the driver may read objects as the node, which it needs to check what kubelet serves.
pub async fn check(
    context: &Arc<Context>,
    question: &Question,
    pods: &[Arc<PodFacts>],
    volumes: &[Volume],
    as_node: bool,
) -> Vec<Successor> {
    let check_pod = async |pod: &Arc<PodFacts>| {
        let uid = &pod.source.version.uid;
        let own = volumes.iter().filter(|volume| volume.target.pod_uid() == uid);
        let of_kubelet = async { if as_node { of_kubelet(context, pod).await } else { Some(None) } };
        let (mut all, of_kubelet) = tokio::join!(join_all(own.map(|volume| of_volume(context, volume))), of_kubelet);
        all.push(of_kubelet);
        let obstacle = all.iter().flatten().flatten().next().cloned();
        (obstacle.is_some() || all.iter().all(Option::is_some)).then(|| Successor { pod: uid.clone(), obstacle })
    };
    let asked = pods.iter().filter(|pod| question.successors.contains(&pod.source.version.uid));
    join_all(asked.map(check_pod)).await.into_iter().flatten().collect()
}

async fn of_kubelet(context: &Context, pod: &PodFacts) -> Checked {
    let names = pod.uses.objects();
    let wanted = names.iter().map(|name| (pod.namespace.clone(), (*name).clone())).collect();
    let objects = NodeReadings::read(context, wanted).await.get(&pod.namespace, names).ok()?;
    Some(pod.uses.kubelet_sources().find_map(|sources| {
        sources.missing(|name, key, binary_counts| {
            let has = |object: &Arc<downward_csi_model::source::Object>| {
                key.is_none_or(|key| {
                    object.data.contains_key(key) && (binary_counts || !object.binary_keys.contains(key))
                })
            };
            objects.get(name).is_some_and(has)
        })
    }))
}

/// Checks one volume by doing everything that a first publish does, except writing the files.
async fn of_volume(context: &Arc<Context>, volume: &Volume) -> Checked {
    let plan = volume.status.plan.clone()?;
    let Plan { pod, target, spec, identity, .. } = &*plan;
    let mut inputs =
        Inputs::new(context.clone(), pod.clone(), target.clone(), spec.clone(), identity.clone(), Start::Trial);
    let blocked = match timeout(READ_TIMEOUT, inputs.next(Pace::Urgent)).await.ok()? {
        Update::PodGone | Update::Final => return None,
        Update::Blocked(blocked) => Some(blocked),
        Update::Ready(gathered) => {
            let (plan, limits) = (plan.clone(), context.policy.limits);
            let render = move || Rendering::obstacle(&plan, &gathered, &limits);
            context.threads.run(&pod.namespace, render).await
        }
    };
    // Only a write can show that the namespace is out of memory, so use the existing volume's state for that.
    let for_memory =
        volume.status.blocked.as_ref().map(|(blocked, _)| blocked).filter(|it| it.cause.reason() == Reason::Limit);
    match blocked.as_ref().or(for_memory) {
        Some(blocked) if blocked.cause.reason() == Reason::Api => None,
        Some(Blocked { message, .. }) => Some(Some(format!("volume {:?} waits: {message}", volume.authors_name()))),
        None => Some(None),
    }
}
