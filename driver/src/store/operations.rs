//! Implements `Storage` on the node's real filesystem.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use downward_csi_model::call::Target;
use downward_csi_model::render::KeyDigests;
use downward_csi_model::spec::Refresh;

use super::error::{During, Error, Result};
use super::records::{Records, VariablesVersion, key_digests, marks, variables};
use super::shared::Store;
use super::storage::{Files, Storage};
use super::system::{Usage, files, mounts};
use super::volume::Volume;

impl Storage for Store {
    fn is_mounted(&self, target: &Target) -> Result<bool> {
        self.require_prepared(target)?;
        mounts::is_mounted(target.path()).during("examine the target")
    }

    fn remove(&self, target: &Target) -> Result<()> {
        self.unmount(target)
    }

    fn usage(&self, target: &Target) -> Result<Option<Usage>> {
        match self.is_mounted(target) {
            Ok(true) => files::usage(target.path()).map(Some).during("measure the volume"),
            Ok(false) | Err(Error::Layout(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn was_warned(&self, target: &Target) -> bool {
        marks::was_warned(target)
    }

    fn set_warned(&self, target: &Target, warned: bool) -> Result<()> {
        self.require_prepared(target)?;
        marks::set_warned(target, warned).during("mark kubelet's directory for the volume")
    }

    fn signalled(&self, target: &Target) -> Option<String> {
        marks::signalled(target)
    }

    fn set_signalled(&self, target: &Target, generation: &str) {
        if self.require_prepared(target).is_ok() {
            marks::set_signalled(target, generation);
        }
    }

    fn sent(&self, target: &Target, generation: &str) -> BTreeSet<String> {
        marks::sent(target, generation)
    }

    fn set_sent(&self, target: &Target, generation: String, containers: BTreeSet<String>) {
        if self.require_prepared(target).is_ok() {
            marks::set_sent(target, generation, containers);
        }
    }

    fn records(&self, target: &Target) -> Result<Option<Records>> {
        self.is_mounted(target)?
            .then(|| key_digests::read(target.path()).during("read the volume's records"))
            .transpose()
    }

    fn variables_versions(&self, target: &Target, empty_dir: &str) -> Option<Vec<VariablesVersion>> {
        self.require_prepared(target).ok()?;
        variables::variables_versions(target, empty_dir)
    }

    fn set_last_read(&self, target: &Target, key_digests: &KeyDigests) -> Result<()> {
        self.write_record(target, |root| key_digests::write_last_read(root, key_digests))
    }

    fn count_abandoned(&self, path: &Path, device: u64, namespace: &str) {
        if let Err(error) = self.workspace.lifetimes.adopt(path, device, namespace) {
            tracing::debug!(%error, "cannot count an old snapshot against the memory limits");
        }
    }

    fn files(self: Arc<Self>, target: Target, namespace: String, refresh: Refresh) -> Box<dyn Files> {
        Box::new(Volume::new(self, target, namespace, refresh))
    }
}
