//! Counts the old snapshots that containers kept from an earlier run of the driver. No target leads to those any more, so
//! only the containers' own mounts show them.

use std::sync::Arc;

use crate::context::Context;

pub async fn count(context: Arc<Context>) {
    // A snapshot counts against its pod's namespace, which only the API server knows.
    context.cluster.pods.listed().await;
    let scan = context.scanner.fresh(&context.threads).await;
    for (uid, path, device) in scan.iter().flat_map(|scan| scan.abandoned()) {
        let Some(pod) = context.cluster.pods.get(&uid) else { continue };
        let (storage, namespace) = (context.storage.clone(), pod.namespace.clone());
        context.threads.run(&pod.namespace, move || storage.count_abandoned(&path, device, &namespace)).await;
    }
}
