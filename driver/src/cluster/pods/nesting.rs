//! Finds the mounts that a pod's containers make inside this driver's volumes.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};

use downward_csi_model::pod::parser::{Mount, Pod};
use downward_csi_model::source::MountPoint;
use downward_csi_model::spec::{KNOWN_FIELDS, PodVolumes, is_own_volume};
use downward_csi_model::syntax::paths;
use serde_json::Value;

/// The parts of a pod's spec that determine which mounts are nested inside others. Ephemeral containers are ignored.
pub struct Nesting {
    volumes: Vec<Volume>,
    /// The mounts of each container.
    containers: Vec<Vec<Mount>>,
}

struct Volume {
    name: String,
    is_ours: bool,
    host_path_type: Option<String>,
    /// The paths that the `items` of a built-in volume name. `None` for a volume of any other kind.
    item_paths: Option<Vec<String>>,
}

impl Nesting {
    pub fn of(pod: &Pod) -> Self {
        let containers = pod.lasting_containers().map(|container| container.volume_mounts.clone()).collect();
        Self { volumes: pod.spec.volumes.iter().map(Volume::of).collect(), containers }
    }
}

impl Volume {
    fn of(volume: &Value) -> Self {
        let kinds = || KNOWN_FIELDS.kinds.iter();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let sources = volume["projected"]["sources"].as_array().into_iter().flatten().chain([volume]);
        let items = sources.flat_map(|source| kinds().filter_map(|kind| source[*kind]["items"].as_array())).flatten();
        let is_built_in = kinds().chain(&["projected"]).any(|kind| volume[kind].is_object());
        Self {
            name: text(&volume["name"]),
            is_ours: is_own_volume(volume),
            host_path_type: volume.get("hostPath").map(|host_path| text(&host_path["type"])),
            item_paths: is_built_in.then(|| items.map(|item| text(&item["path"])).collect()),
        }
    }
}

/// Returns the mount points that each of this driver's volumes needs, by volume name.
pub fn mount_points(spec: &Nesting, sources: &PodVolumes) -> HashMap<String, Vec<MountPoint>> {
    let volumes: HashMap<_, _> = spec.volumes.iter().map(|volume| (volume.name.as_str(), volume)).collect();
    let mut found = HashMap::<&str, BTreeMap<String, MountPoint>>::new();
    for mounts in &spec.containers {
        let by_place: HashMap<_, _> = mounts.iter().map(|mount| (place(mount), mount)).collect();
        for (inner_place, inner) in &by_place {
            let nearest =
                inner_place.ancestors().skip(1).take(paths::MAX_DEPTH).find_map(|above| by_place.get_key_value(above));
            let Some((outer_place, outer)) = nearest else { continue };
            // Only kubelet knows the path that a `subPathExpr` expands to.
            if !volumes.get(&*outer.name).is_some_and(|volume| volume.is_ours) || !outer.sub_path_expr.is_empty() {
                continue;
            }
            let below = inner_place.strip_prefix(outer_place).unwrap_or(inner_place);
            let Ok(path) = paths::clean(&Path::new(&outer.sub_path).join(below).to_string_lossy()) else { continue };
            let kind =
                volumes.get(&*inner.name).map_or(Mounted::Either, |volume| mounted(volume, inner, outer, sources));
            let (is_file, needs_directory) = (kind == Mounted::File, kind == Mounted::Directory);
            let new = MountPoint { path: path.clone(), is_file, needs_directory, in_whole_mount: false };
            let point = found.entry(&outer.name).or_default().entry(path).or_insert(new);
            point.needs_directory &= needs_directory;
            point.in_whole_mount |= outer.is_whole();
        }
    }
    // A `live` volume creates symbolic links in the parent directories of an `in_whole_mount` point. Those links would
    // point outside a `subPath` mount of such a directory, so clear the flag if a `subPath` may contain the point.
    for mount in spec.containers.iter().flatten().filter(|mount| !mount.is_whole()) {
        let sub_path = paths::clean(&mount.sub_path).ok();
        for point in found.get_mut(&*mount.name).into_iter().flat_map(BTreeMap::values_mut) {
            point.in_whole_mount &= match &sub_path {
                Some(sub_path) => !Path::new(&point.path).starts_with(sub_path),
                None => !point.path.contains('/'),
            };
        }
    }
    found.into_iter().map(|(volume, points)| (volume.to_owned(), points.into_values().collect())).collect()
}

/// Returns the normalised path of a mount in the container. Nearly every image links `/var/run` to `/run`, so the
/// service account's token is mounted inside a volume at `/run/secrets`.
fn place(mount: &Mount) -> PathBuf {
    let mut place = PathBuf::from("/");
    for part in Path::new(&mount.mount_path).components() {
        match part {
            Component::Normal(name) => place.push(name),
            Component::ParentDir => drop(place.pop()),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    place.strip_prefix("/var/run").map_or_else(|_| place.clone(), |rest| Path::new("/run").join(rest))
}

/// Whether a mount is a file or a directory, as far as the pod's spec shows. The container runtime cannot bind-mount a
/// file onto a directory, or a directory onto a file.
#[derive(Clone, Copy, PartialEq)]
enum Mounted {
    File,
    Directory,
    Either,
}

fn mounted(volume: &Volume, mount: &Mount, outer: &Mount, sources: &PodVolumes) -> Mounted {
    // In a built-in volume, kubelet always creates the mount point as a directory. A pod that starts with a built-in
    // volume must also start when that volume is served through `from`.
    let has_from = sources.has_from(&outer.name);
    let unknown = if has_from { Mounted::Directory } else { Mounted::Either };
    match volume.host_path_type.as_deref() {
        Some("File" | "FileOrCreate" | "Socket" | "CharDevice" | "BlockDevice") => return Mounted::File,
        Some("") => return unknown,
        _ if mount.is_whole() => return Mounted::Directory,
        _ => {}
    }
    let source = sources.source(&volume.name).ok();
    let entries = || source.iter().flat_map(|source| &source.entries);
    let paths: Vec<_> = match &volume.item_paths {
        Some(paths) => paths.iter().map(String::as_str).collect(),
        None if source.is_some() => entries().map(|entry| entry.path.as_str()).collect(),
        None if volume.is_ours => return Mounted::Either,
        None => return unknown,
    };
    let is_below = |path: &str| Path::new(path).parent().is_some_and(|parent| parent.starts_with(&mount.sub_path));
    if !mount.sub_path.is_empty() && paths.into_iter().any(is_below) {
        return Mounted::Directory;
    }
    // A `subPath` that does not exist is created as a directory. So with `from`, a mount only counts as a file if the
    // file is certain to exist.
    let path = paths::clean_item(&mount.sub_path);
    let is_sure = entries().any(|entry| !entry.optional && path.as_ref() == Ok(&entry.path));
    if is_sure || !has_from { Mounted::File } else { Mounted::Either }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the mount points of the volume `v`. Each item of `mounts` has the form `volume:mountPath:subPath`. In
    /// the result, a file ends with `=`, and a point that a `live` volume keeps outside its generations starts with
    /// `+`.
    fn points(attributes: Value, mounts: &str) -> Vec<String> {
        let mount = |text: &str| {
            let parts: Vec<_> = text.split(':').collect();
            json!({"name": parts[0], "mountPath": parts[1], "subPath": parts.get(2).unwrap_or(&"")})
        };
        let spec = json!({
            "volumes": [
                {"name": "v", "csi": {"driver": downward_csi_model::DRIVER_NAME, "volumeAttributes": attributes}},
                {"name": "tls", "secret": {"secretName": "tls", "items": [{"key": "key", "path": "dir/key"}]}},
                {"name": "adopted", "csi": {"driver": downward_csi_model::DRIVER_NAME, "volumeAttributes": {"from": "tls"}}},
                {"name": "tmp", "emptyDir": {}},
                {"name": "socket", "hostPath": {"type": "Socket"}},
                {"name": "conf", "projected": {"sources": [{"configMap": {"items": [{"path": "dir/key"}]}}]}},
            ],
            "containers": [{"volumeMounts": Value::from_iter(mounts.split(' ').map(mount))}],
        });
        let show = |point: &MountPoint| {
            let lasting = if point.in_whole_mount { "+" } else { "" };
            format!("{lasting}{}{}", point.path, if point.is_file { "=" } else { "" })
        };
        let sources = PodVolumes::new(spec["volumes"].as_array().unwrap(), &[]);
        mount_points(&Nesting::of(&serde_json::from_value(json!({"spec": spec})).unwrap()), &sources)
            .get("v")
            .into_iter()
            .flatten()
            .map(show)
            .collect()
    }

    #[test]
    fn a_volume_gets_a_point_for_each_mount_directly_inside_it() {
        for (mounts, expected) in [
            ("v:/v tmp:/v2 conf:/", ""),
            ("v:/v/ tmp:/v//a/./b/", "+a/b"),
            ("v:v tmp:/x/../v/a", "+a"),
            ("v:/v tmp:/v/a conf:/v/a/b", "+a"),
            ("v:/run/secrets conf:/var/run/secrets/kubernetes.io/serviceaccount", "+kubernetes.io/serviceaccount"),
            ("v:/v socket:/v/s conf:/v/d:dir conf:/v/k:dir/key tmp:/v/t:part", "+d +k= +s= +t"),
            ("v:/v:part tmp:/v/a", "part/a"),
            ("v:/v v:/w:part tmp:/v/part/a tmp:/v/b", "+b part/a"),
            ("v:/v tmp:/v/..data", ""),
        ] {
            assert_eq!(points(json!({}), mounts).join(" "), expected, "{mounts}");
        }
    }

    #[test]
    fn under_from_only_a_file_that_is_sure_to_exist_gets_a_file() {
        let mounts = "v:/v adopted:/v/a:dir/key adopted:/v/b:dir adopted:/v/c:other adopted:/v/d tls:/v/e:other";
        assert_eq!(points(json!({}), mounts).join(" "), "+a= +b +c= +d +e=");
        assert_eq!(points(json!({"from": "tls"}), mounts).join(" "), "+a= +b +c +d +e");
    }
}
