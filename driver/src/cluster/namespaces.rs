//! Mirrors the label `downward.csi/on-change` of the namespaces that have it.

use std::collections::HashMap;
use std::sync::Arc;

use downward_csi_model::change::OnChange;
use downward_csi_model::change::settings::ON_CHANGE;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::kube::{Api, Failure, Feed, Partial, Sink};

/// The value of the label `downward.csi/on-change`, by namespace name. `None` until the namespaces have been listed.
pub type Labels = Option<HashMap<String, OnChange>>;

pub fn mirror(api: Arc<Api>) -> (watch::Receiver<Labels>, AbortOnDropHandle<()>) {
    let (sender, labels) = watch::channel(None);
    let feed = Feed::labelled("namespaces", "/api/v1/namespaces", ON_CHANGE);
    let task = async move { feed.mirror(&api, Mirror(sender), watch::channel(String::new()).1).await };
    (labels, AbortOnDropHandle::new(tokio::spawn(task)))
}

struct Mirror(watch::Sender<Labels>);

fn label(Partial { metadata }: Partial) -> Option<(String, OnChange)> {
    Some((metadata.name, OnChange::of_label(metadata.labels.get(ON_CHANGE))?))
}

impl Sink for Mirror {
    type Item = Partial;
    const LIST_MAY_BE_STALE: bool = false;

    fn listed(&mut self, namespaces: Vec<Partial>) -> Result<(), Failure> {
        self.0.send_replace(Some(namespaces.into_iter().filter_map(label).collect()));
        Ok(())
    }

    fn changed(&mut self, namespace: Partial, deleted: bool) -> Result<(), Failure> {
        self.0.send_modify(|labels| {
            let labels = labels.get_or_insert_default();
            labels.remove(&namespace.metadata.name);
            labels.extend(label(namespace).filter(|_| !deleted));
        });
        Ok(())
    }
}
