//! Reads the users, groups and mounts of a pod's containers, and checks that the containers can read a volume's files.

use std::collections::HashMap;
use std::path::Path;

use downward_csi_model::render::META_PATH;
use downward_csi_model::spec::{Access, Listed, Shape};
use downward_csi_model::syntax::is_subdomain;
use downward_csi_model::syntax::yaml::Yaml;

use super::findings::Findings;
use super::object::{ManifestObject, NAME_RULE};
use super::volume::{ValidVolume, is_true, path_pattern};
use super::workloads::Workload;

/// The parts of a pod spec that affect its volumes.
pub struct PodSpec<'a> {
    /// The service account that the pod runs as.
    pub account: String,
    names_account: bool,
    fs_group: Option<u32>,
    containers: Vec<Container<'a>>,
}

struct Container<'a> {
    name: &'a str,
    /// `runAsUser`, from the container or else the pod. `None` means that the image chooses the user.
    user: Option<u32>,
    /// `runAsNonRoot`. If it is true, the image's user is known not to be root.
    non_root: bool,
    /// False if the container drops `DAC_OVERRIDE`. File modes then apply to root as they do to any other user.
    root_reads_all: bool,
    /// The groups that the manifest shows the container to be in. The image may add more.
    groups: Vec<u32>,
    /// The `subPath` of each mount, by volume name. The path is empty for a mount of the whole volume, and `None` for a
    /// `subPathExpr`, which is known only when the container starts.
    mounts: HashMap<&'a str, Vec<Option<&'a Path>>>,
}

fn items(node: Option<&Yaml>) -> impl Iterator<Item = &Yaml> {
    node.into_iter().flat_map(Yaml::items).map(|item| &**item)
}

impl<'a> PodSpec<'a> {
    /// Reads the workload's pod spec, and reports an error for each field that it reads and Kubernetes would refuse.
    pub fn read(workload: &Workload<'a>, findings: &mut Findings) -> Self {
        let Workload { object, spec, .. } = *workload;
        let mut field = |map: Option<&'a Yaml>, name| object.field(map?, name, findings);
        let accounts =
            ["serviceAccountName", "serviceAccount"].map(|name| field(Some(spec), name).and_then(Yaml::text));
        let named = accounts.into_iter().flatten().find(|name| !name.is_empty());
        let account = named.unwrap_or("default").to_owned();
        let security = field(Some(spec), "securityContext");
        let fs_group = field(security, "fsGroup");
        let lists = ["initContainers", "containers"].map(|name| field(Some(spec), name));
        let fs_group = object.id(fs_group, findings);
        if !is_subdomain(&account) {
            findings.error(object.place(spec), format!("the service account {account:?} is not valid: {NAME_RULE}"));
        }
        let containers =
            lists.into_iter().flat_map(items).map(|node| Container::read(object, node, security, findings));
        Self { account, names_account: named.is_some(), fs_group, containers: containers.collect() }
    }

    /// Uses `account` as the service account, unless it is `None` or the pod spec names its own.
    pub fn or_account(self, account: Option<&str>) -> Self {
        Self { account: account.filter(|_| !self.names_account).map_or(self.account, str::to_owned), ..self }
    }

    /// Lists the files that the volume will have in this pod.
    pub fn listing(&self, volume: &ValidVolume) -> Vec<Listed> {
        volume.spec.listing(self.fs_group)
    }

    /// Returns the user and group that the driver will give a file of the volume.
    pub fn owner(&self, volume: &str, access: Access) -> (u32, u32) {
        let mounting = self.containers.iter().filter(|container| container.mounts.contains_key(volume));
        let common = mounting.map(|container| container.user).reduce(|a, b| a.filter(|_| a == b));
        access.owner(common.flatten(), self.fs_group)
    }

    /// Warns if no container mounts the volume, if a container mounts a `subPath` that the volume does not have, or if
    /// a container cannot read one of the files.
    pub fn warn_about(&self, volume: &ValidVolume, findings: &mut Findings) {
        let listing = self.listing(volume);
        let mut mounted = self.containers.is_empty();
        for container in &self.containers {
            for sub_path in container.mounts.get(volume.name).into_iter().flatten() {
                mounted = true;
                let Some(sub_path) = *sub_path else { continue };
                let is_meta = volume.spec.has_meta() && Path::new(META_PATH).starts_with(sub_path);
                let is_made = volume.spec.has_from() && !sub_path.to_string_lossy().starts_with("..");
                let result = if is_made { ", and so gets an empty directory" } else { "" };
                let absent = (!is_meta && !may_hold(&listing, sub_path)).then(|| {
                    format!("mounts the subPath {sub_path:?}, which the volume does not have{result}: correct it")
                });
                for warning in self.unreadable(container, volume, &listing, sub_path).into_iter().chain(absent) {
                    findings.warning(&volume.place, format!("the container {:?} {warning}", container.name));
                }
            }
        }
        if !mounted {
            findings.warning(&volume.place, "no container mounts it: add a volumeMount");
        }
    }

    /// Returns a warning if the container cannot read some of the files under `sub_path`. One warning covers all of
    /// them.
    fn unreadable(
        &self,
        container: &Container,
        volume: &ValidVolume,
        listing: &[Listed],
        sub_path: &Path,
    ) -> Vec<String> {
        let mut unreadable = listing.iter().filter(|entry| {
            let visible = Path::new(&entry.path).starts_with(sub_path)
                || (entry.shape != Shape::File && sub_path.starts_with(&entry.path) && !is_entry(listing, sub_path));
            let (uid, gid) = self.owner(volume.name, entry.access);
            visible && entry.shape != Shape::Directory && !container.can_read(entry.access.mode, uid, gid)
        });
        let Some(first) = unreadable.next() else { return Vec::new() };
        let (uid, gid) = self.owner(volume.name, first.access);
        let user = container.user.map_or("a user other than root".to_owned(), |user| format!("user {user}"));
        let more = Some(unreadable.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        vec![format!(
            "runs as {user}, and will not be able to read {:?} (mode {:04o}, owner {uid}:{gid}){}: set uid, or set the \
             pod's fsGroup and a mode such as 0440",
            path_pattern(first),
            first.access.mode,
            more.unwrap_or_default()
        )]
    }
}

impl<'a> Container<'a> {
    fn read(object: ManifestObject, node: &'a Yaml, pod: Option<&'a Yaml>, findings: &mut Findings) -> Self {
        let mut field = |map: Option<&'a Yaml>, name| object.field(map?, name, findings);
        let own = field(Some(node), "securityContext");
        let [user, group, non_root] =
            ["runAsUser", "runAsGroup", "runAsNonRoot"].map(|name| field(own, name).or(field(pod, name)));
        let groups = items(field(pod, "supplementalGroups")).chain(group).chain(field(pod, "fsGroup"));
        let capabilities = field(own, "capabilities");
        let [dropped, added] = ["drop", "add"].map(|list| {
            items(field(capabilities, list)).any(|name| matches!(name.text(), Some("ALL" | "DAC_OVERRIDE")))
        });
        let mut mounts = HashMap::<_, Vec<_>>::new();
        for mount in items(field(Some(node), "volumeMounts")) {
            let [name, sub_path, expression] = ["name", "subPath", "subPathExpr"]
                .map(|name| field(Some(mount), name).and_then(Yaml::text).unwrap_or_default());
            let sub_path = Path::new(sub_path);
            let sub_path = expression.is_empty().then(|| sub_path.strip_prefix(".").unwrap_or(sub_path));
            mounts.entry(name).or_default().push(sub_path);
        }
        let user = object.id(user, findings);
        let mut groups: Vec<_> = groups.filter_map(|group| object.id(Some(group), findings)).collect();
        if user == Some(0) && group.is_none() {
            groups.push(0);
        }
        Self {
            mounts,
            name: node.get("name").and_then(Yaml::text).unwrap_or_default(),
            user,
            non_root: non_root.is_some_and(is_true),
            root_reads_all: added || !dropped,
            groups,
        }
    }

    /// Whether the container can read a file with this mode and owner. Where that depends on the image's user, which
    /// the manifest does not show, the answer is yes, so that no warning is a guess.
    fn can_read(&self, mode: u32, uid: u32, gid: u32) -> bool {
        let as_non_owner = mode & if self.groups.contains(&gid) { 0o040 } else { 0o004 } != 0;
        match self.user {
            Some(0) if self.root_reads_all => true,
            Some(user) if user == uid => mode & 0o400 != 0,
            Some(_) => as_non_owner,
            None => {
                !self.non_root || as_non_owner || (uid != 0 && mode & 0o400 != 0) || (gid != 0 && mode & 0o040 != 0)
            }
        }
    }
}

/// True if the path is an entry of the listing, or a directory above an entry.
fn is_entry(listing: &[Listed], path: &Path) -> bool {
    listing.iter().any(|entry| Path::new(&entry.path).starts_with(path))
}

/// True if the volume might have this path. Only the cluster knows an object's keys and the node's labels, so any name
/// is accepted in a directory of keys or labels.
fn may_hold(listing: &[Listed], path: &Path) -> bool {
    path == Path::new("")
        || path.starts_with("..data")
        || is_entry(listing, path)
        || listing.iter().any(|entry| match entry.shape {
            Shape::Keys(_) => {
                path.parent() == Some(Path::new(&entry.path)) && !path.to_string_lossy().starts_with("..")
            }
            Shape::NodeLabels => path.starts_with(&entry.path),
            _ => false,
        })
}
