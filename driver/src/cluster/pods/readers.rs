//! Finds the containers that take variables from this driver's volumes.

use std::collections::BTreeMap;

use downward_csi_model::pod::parser;
use downward_csi_model::spec::EmptyDirs;

use super::status::ContainerStatus;

/// One container's use of the variables of one volume.
pub struct Reader {
    pub volume: String,
    /// The volume's `envVolume`.
    pub empty_dir: String,
    pub container: String,
    /// The `key` of each of the container's `fileKeyRef`s. If this is empty, the container only mounts the `envVolume`,
    /// and so sees all the variables.
    pub variables: Vec<String>,
    /// Whether the container keeps the values that it got when it started. If false, it always sees the current file.
    pub is_pinned: bool,
    pub status: ContainerStatus,
}

impl Reader {
    pub fn all_of(
        container: &parser::Container,
        status: Option<&parser::ContainerStatus>,
        empty_dirs: &EmptyDirs,
    ) -> Vec<Self> {
        let mut by_empty_dir = BTreeMap::<&str, Vec<_>>::new();
        for reference in container.env.iter().filter_map(|variable| variable.value_from.as_ref()?.file_key_ref.as_ref())
        {
            by_empty_dir.entry(&reference.volume_name).or_default().push(reference.key.clone());
        }
        for mount in container.volume_mounts.iter().filter(|mount| !empty_dirs.writers(&mount.name).is_empty()) {
            by_empty_dir.entry(&mount.name).or_default();
        }
        let has_sub_path = |name| container.volume_mounts.iter().any(|mount| mount.name == name && !mount.is_whole());
        let reader = |(empty_dir, variables): (_, Vec<_>)| {
            Some(Self {
                is_pinned: !variables.is_empty() || has_sub_path(empty_dir),
                volume: empty_dirs.writers(empty_dir).first()?.clone(),
                empty_dir: empty_dir.to_owned(),
                container: container.name.clone(),
                variables,
                status: status.map(ContainerStatus::from).unwrap_or_default(),
            })
        };
        by_empty_dir.into_iter().filter_map(reader).collect()
    }
}
