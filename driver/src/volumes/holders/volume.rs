//! One volume as a question finds it, and what is written on its snapshots.

use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;

use crate::cluster::{PodFacts, Reader};
use crate::request::{Refresh, Target};
use crate::store::{Edition, Records};
use crate::volumes::context::Context;
use crate::volumes::registry::Registry;
use crate::volumes::report::Status;

pub struct Volume {
    pub target: Target,
    pub status: Status,
    pub pod: Arc<PodFacts>,
}

impl Volume {
    /// The node's volumes whose pods the driver knows, in the order of their targets.
    pub fn all(context: &Context, registry: &Mutex<Registry>) -> Vec<Self> {
        let statuses = registry.lock().statuses();
        let with_pod = |(target, status): (Target, Status)| {
            Some(Self { pod: context.cluster.pods.get(target.pod_uid())?, target, status })
        };
        let mut volumes: Vec<_> = statuses.into_iter().filter_map(with_pod).collect();
        volumes.sort_by(|one, other| one.target.cmp(&other.target));
        volumes
    }

    pub fn refresh(&self) -> Option<Refresh> {
        self.status.refresh.or(self.status.meta.as_ref().map(|meta| meta.refresh))
    }

    /// The names of the containers that mount the volume or take variables from it, each once.
    pub fn containers(&self) -> Vec<&str> {
        let name = self.target.volume();
        let mut names: Vec<_> = self.pod.mounts(name).map(|mount| mount.container.as_str()).collect();
        names.dedup();
        let others =
            self.pod.readers(name).map(|reader| reader.container.as_str()).filter(|it| !self.is_mounted_by(it));
        names.extend(others);
        names
    }

    pub fn is_mounted_by(&self, container: &str) -> bool {
        self.pod.mounts(self.target.volume()).any(|mount| mount.container == container)
    }

    /// How the container takes variables from the volume, if it does.
    pub fn reader(&self, container: &str) -> Option<&Reader> {
        self.pod.readers(self.target.volume()).find(|reader| reader.container == container)
    }

    /// Of the volume's variables. There are none if no container reads them, or if their record is lost.
    pub async fn editions(&self, context: &Context) -> Vec<Edition> {
        let Some(reader) = self.pod.readers(self.target.volume()).next() else { return Vec::new() };
        let (storage, target, empty_dir) = (context.storage.clone(), self.target.clone(), reader.empty_dir.clone());
        context
            .threads
            .run(&self.pod.namespace, move || storage.editions(&target, &empty_dir))
            .await
            .unwrap_or_default()
    }

    /// `None` if the volume is not mounted, or cannot be read.
    pub async fn records(&self, context: &Context) -> Option<Records> {
        let (storage, target) = (context.storage.clone(), self.target.clone());
        let records = context.threads.run(&self.pod.namespace, move || storage.records(&target)).await;
        records.inspect_err(|error| tracing::debug!(%error, "a volume's holders are unknown")).ok().flatten()
    }
}

pub async fn records_of(context: &Context, volumes: &[Volume]) -> Vec<Option<Records>> {
    join_all(volumes.iter().map(|volume| volume.records(context))).await
}

/// Call this after a census, so that it has every edition that a process in that census can have.
pub async fn editions_of(context: &Context, volumes: &[Volume]) -> Vec<Vec<Edition>> {
    join_all(volumes.iter().map(|volume| volume.editions(context))).await
}
