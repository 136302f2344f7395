//! Writes one pod's conditions to the API server, with as few writes as possible.

use std::sync::Arc;

use downward_csi_model::call::PodIdentity;
use downward_csi_model::change::Report;
use downward_csi_model::source::is_earlier;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::{Backoff, OUTAGE};
use crate::context::Context;
use crate::kube::api::{collection, escape, parse};
use crate::kube::{Failure, Query, Verb, Versioned};
use crate::pacer::Pacer;

pub struct Writer {
    /// The report that the pod's conditions should show. `None` removes the conditions.
    pub wanted: watch::Sender<Option<Report>>,
    _task: AbortOnDropHandle<()>,
}

impl Writer {
    pub fn start(context: Arc<Context>, pacer: Arc<Pacer>, pod: PodIdentity, report: Option<Report>) -> Self {
        let (wanted, changes) = watch::channel(report);
        Self { wanted, _task: AbortOnDropHandle::new(tokio::spawn(run(context, pacer, pod, changes))) }
    }
}

async fn run(context: Arc<Context>, pacer: Arc<Pacer>, pod: PodIdentity, mut wanted: watch::Receiver<Option<Report>>) {
    let pods = &context.cluster.pods;
    let mut watch = pods.watch(&pod);
    // The pod's version after the last write, and the report that was written. The pod mirror lags behind the write.
    let mut written: Option<(String, Option<Report>)> = None;
    // True after a failed write, which the API server may have applied anyway.
    let mut is_in_doubt = false;
    let mut backoff = Backoff::default();
    while let Some(facts) = pods.get(&pod.uid) {
        // Forget the write once the mirror shows it, because a restore of etcd can return the pod to an earlier
        // version.
        written.take_if(|(version, _)| !is_earlier(&facts.source.version.resource_version, version));
        let present = written.as_ref().map_or(&facts.report, |(_, report)| report).clone();
        if is_in_doubt || present != *wanted.borrow_and_update() {
            pacer.wait(&pod.namespace).await;
            let report = wanted.borrow_and_update().clone();
            let result = write(&context, &pod, present.as_ref(), report.as_ref()).await;
            is_in_doubt = result.is_err();
            match result {
                Ok(version) => (written, backoff) = (Some((version, report)), Backoff::default()),
                Err(Failure::NotFound) => return,
                Err(failure) => {
                    tracing::warn!(namespace = pod.namespace, pod = pod.name, %failure, "cannot write a pod's condition");
                    sleep(backoff.next(OUTAGE)).await;
                    continue;
                }
            }
        }
        tokio::select! {
            _ = wanted.changed() => {}
            _ = watch.changed() => {}
        }
    }
}

/// Patches the pod's conditions, and returns the pod's new `resourceVersion`.
async fn write(
    context: &Context,
    pod: &PodIdentity,
    before: Option<&Report>,
    after: Option<&Report>,
) -> Result<String, Failure> {
    let conditions = Report::patch(before, after, Timestamp::now());
    // The UID makes the patch fail if the pod has been replaced by another with the same name.
    let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}});
    let uri = format!("{}/{}/status", collection(&pod.namespace, "pods"), escape(&pod.name));
    let query = Query { body: patch.to_string().into(), ..Query::new(Verb::Merge, "pods/status", uri).metadata_only() };
    Ok(parse::<Versioned>(&context.cluster.api.fetch_own(&query).await?)?.metadata.resource_version)
}
