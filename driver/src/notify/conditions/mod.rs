//! Maintains the condition `downward.csi/Current` on the pods to which the label `downward.csi/on-change` applies.
//!
//! Each namespace has its own task (`reporter.rs`), so that a slow namespace does not delay the others. The task
//! follows the pods' objects (`followed.rs`). When something changes, it asks `holders` which containers have old
//! values, summarises the findings for each pod (`summary.rs`), and writes the condition (`writer.rs`).
//!
//! A condition names the version of an object at which the data that the pod uses last changed. `used.rs` digests that
//! data, and `revisions.rs` tracks the version. `tracked.rs` holds the state of one pod.

mod followed;
mod reporter;
mod revisions;
mod summary;
mod tracked;
mod used;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::change::OnChange;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::reporter::Reporter;
use crate::cluster::namespaces;
use crate::context::Context;
use crate::pacer::Pacer;
use crate::volumes::Registry;

const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const WRITE_BURST: u32 = 50;

pub async fn run(context: Arc<Context>, registry: Arc<Mutex<Registry>>) {
    let (mut labels, _mirror) = namespaces::mirror(context.cluster.api.clone());
    // This cannot fail, because the mirror keeps the sender alive.
    drop(labels.wait_for(Option::is_some).await);
    let (mut changes, pacer) = (context.cluster.pods.changes(), Arc::new(Pacer::new(WRITE_INTERVAL, WRITE_BURST)));
    let mut reporters = HashMap::new();
    loop {
        let mut earlier = std::mem::take(&mut reporters);
        for pod in context.cluster.pods.all() {
            let of_namespace = labels.borrow().as_ref().and_then(|labels| labels.get(&pod.namespace).copied());
            // A pod that no longer has the label still needs a reporter, which removes its condition.
            let has_work = OnChange::decide(pod.on_change, of_namespace) != OnChange::None || pod.report.is_some();
            if has_work && !reporters.contains_key(&pod.namespace) {
                let start = || {
                    let reporter = Reporter::new(context.clone(), registry.clone(), pacer.clone(), &pod.namespace);
                    AbortOnDropHandle::new(tokio::spawn(reporter.run(labels.clone())))
                };
                reporters.insert(pod.namespace.clone(), earlier.remove(&pod.namespace).unwrap_or_else(start));
            }
        }
        drop(earlier);
        tokio::select! {
            _ = changes.changed() => {}
            _ = labels.changed() => {}
        }
    }
}
