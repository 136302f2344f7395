//! Charges namespaces for the old snapshots that containers still hold from an earlier run of the driver. Those
//! snapshots are no longer mounted at any target, so they can be found only in the containers' own mount tables.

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
