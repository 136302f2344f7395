//! One volume's state at the time of a question, with access to the records on its snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;

use downward_csi_model::call::Target;
use downward_csi_model::spec::Refresh;
use parking_lot::Mutex;

use crate::cluster::{PodFacts, Reader};
use crate::containers::Name;
use crate::context::Context;
use crate::store::{Place, Records, VariablesVersion};
use crate::volumes::{Registry, Status};

#[derive(Clone)]
pub struct Volume {
    pub target: Target,
    pub status: Status,
    pub pod: Arc<PodFacts>,
}

impl Volume {
    /// Lists the node's volumes whose pods the driver knows, sorted by target.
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

    pub fn authors_name(&self) -> &str {
        self.pod.volumes.authors_name(self.target.volume())
    }

    pub fn name_of(&self, container: &str) -> Name {
        Name { pod_uid: self.target.pod_uid().to_owned(), container: container.to_owned() }
    }

    pub fn is_mounted_by(&self, container: &str) -> bool {
        self.pod.mounts(self.target.volume()).any(|mount| mount.container == container)
    }

    /// How the container takes variables from the volume, if it does.
    pub fn reader(&self, container: &str) -> Option<&Reader> {
        self.pod.readers(self.target.volume()).find(|reader| reader.container == container)
    }

    /// The versions of the volume's variables file. The list is empty if no container reads the file, or if its record
    /// is lost.
    pub async fn variables_versions(&self, context: &Context) -> Vec<VariablesVersion> {
        let Some(reader) = self.pod.readers(self.target.volume()).next() else { return Vec::new() };
        let (storage, target, empty_dir) = (context.storage.clone(), self.target.clone(), reader.empty_dir.clone());
        context
            .threads
            .run(&self.pod.namespace, move || storage.variables_versions(&target, &empty_dir))
            .await
            .unwrap_or_default()
    }

    /// Reads the records of the volume's snapshots. Returns `None` if the volume is not mounted or cannot be read.
    pub async fn records(&self, context: &Context) -> Option<Records> {
        let (storage, target) = (context.storage.clone(), self.target.clone());
        let records = context.threads.run(&self.pod.namespace, move || storage.records(&target)).await;
        records
            .inspect_err(|error| tracing::debug!(%error, "cannot read a volume's records, so its holders are unknown"))
            .ok()
            .flatten()
    }

    /// Reads which signals the pod has received for the newest generation of a `live` volume.
    pub async fn marks(&self, context: &Context, records: &Records) -> Marks {
        let Place::Generation(newest) = records.newest.clone() else { return Marks::default() };
        let (storage, target) = (context.storage.clone(), self.target.clone());
        // The driver writes these marks in the opposite order, so a signal that is sent meanwhile shows in at least
        // one.
        let read = move || Marks {
            is_settled: storage.signalled(&target).is_none_or(|generation| generation == newest),
            sent: storage.sent(&target, &newest),
        };
        context.threads.run(&self.pod.namespace, read).await
    }
}

#[derive(Default)]
pub struct Marks {
    /// True when no signal is pending: the volume was first mounted with this generation, or every signal has been
    /// sent.
    pub is_settled: bool,
    /// The containers that were signalled for this generation, or that started after it was written.
    pub sent: BTreeSet<String>,
}
