//! The model of one pod's volume, and the guarantees that can be checked from its files.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use downward_csi_driver::kube::NodeIdentity;
use downward_csi_model::call::Target;
use downward_csi_model::render::Meta;
use downward_csi_model::spec::{KUBELET_PREFIX, Refresh};
use serde_json::{Value, json};

use crate::api::{Account, Key, NODE, Role, SET, World, Write, controller};
use crate::support::{self, Container};

pub const OBJECTS: [(&str, &str); 3] = [("secrets", "one"), ("secrets", "two"), ("configmaps", "one")];
pub const MARKER: &str = "MARKER";

/// The values that a container would read from the volume if it started now.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    /// The value of each source, including the node's zone.
    pub values: BTreeMap<Key, Option<String>>,
    pub inodes: BTreeMap<Key, (u64, u64)>,
    /// The name at the top of the chain of owners, if the volume has one and it is complete.
    top: Option<String>,
    meta: String,
}

pub struct Pod {
    pub uid: String,
    pub account: Account,
    pub target: Target,
    pub refresh: Refresh,
    /// Each object, and whether it is optional.
    pub objects: BTreeMap<Key, bool>,
    matched: bool,
    zone: bool,
    chain: bool,
    /// True when the objects come through the pod's projected volume instead of being named directly.
    built_in: bool,
    /// True when the objects are read with the node's identity, so that the pod's Role does not matter.
    as_node: bool,
    pub token: String,
    /// For each source, the index of the earliest write in its history that the volume may still show.
    floors: BTreeMap<Key, usize>,
    pub view: Option<View>,
    /// The run of the driver in which `view` was made.
    pub view_run: usize,
    /// The run in which the volume was first mounted.
    first_run: Option<usize>,
    /// A required object whose deletion the driver has had time to notice, with the length of its history at that time.
    gone: Option<(Key, usize)>,
    containers: Vec<(Container, View)>,
}

impl Pod {
    /// Creates a pod. Pods with the same `shape` have the same volume, as replicas do.
    pub fn create(world: &mut World, account: Account, identity: NodeIdentity, shape: u64) -> Self {
        let random = &mut fastrand::Rng::with_seed(shape);
        let uid = format!("pod-{}", world.serial());
        let chosen = random.choice([1, 1, 3, 3, 5, 7]).expect("a set of objects");
        let chosen = OBJECTS.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1);
        let objects: BTreeMap<_, _> =
            chosen.map(|(_, (resource, name))| (Key::new(resource, &account.0, name), random.u8(..4) == 0)).collect();
        let mut floors: BTreeMap<_, _> =
            objects.keys().map(|key| (key.clone(), world.history[key].len() - 1)).collect();
        let built_in = random.bool();
        let zone = random.u8(..3) == 0;
        floors.extend(zone.then(|| (Key::new("nodes", "", NODE), 0)));
        let mut pod = Self {
            target: support::target(&uid),
            refresh: random
                .choice([Refresh::OnRestart, Refresh::OnRestart, Refresh::Live, Refresh::Live, Refresh::Never])
                .expect("a mode"),
            matched: random.u8(..4) == 0,
            chain: random.u8(..3) == 0,
            as_node: built_in && identity != NodeIdentity::Off,
            built_in,
            token: String::new(),
            view: None,
            view_run: 0,
            first_run: None,
            gone: None,
            containers: Vec::new(),
            uid,
            account,
            objects,
            zone,
            floors,
        };
        pod.renew_token(world);
        world.create_pod_with(&pod.uid, &pod.account, |object| {
            object["metadata"]["ownerReferences"] = json!([controller("ReplicaSet", "rs")]);
            object["spec"]["volumes"] = pod.volumes();
        });
        pod
    }

    /// The pod's `volumes`. The projected volume puts each key at the path that it would have if its object were named
    /// directly.
    fn volumes(&self) -> Value {
        let project = |(key, optional): (&Key, &bool)| {
            let items = ["a", "b"].map(|file| json!({"key": file, "path": path_of(key, file)}));
            let kind = if key.resource == "secrets" { "secret" } else { "configMap" };
            json!({kind: {"name": key.name, "optional": optional, "items": items}})
        };
        let sources: Vec<_> = self.objects.iter().filter(|_| self.built_in).map(project).collect();
        let mut attributes = self.context();
        attributes.retain(|key, _| !key.starts_with(KUBELET_PREFIX));
        json!([
            {"name": "source", "projected": {"sources": sources}},
            {"name": "v", "csi": {"driver": "downward.csi", "readOnly": true, "volumeAttributes": attributes}},
        ])
    }

    pub fn renew_token(&mut self, world: &mut World) {
        self.token = format!("{MARKER}-{}", fastrand::u64(..));
        world.tokens.insert(self.token.clone(), self.account.clone());
    }

    /// The volume context that kubelet sends with a publish.
    pub fn context(&self) -> HashMap<String, String> {
        let names = |resource: &str| {
            let named = self.objects.iter().filter(|(key, _)| key.resource == resource && !self.built_in);
            named
                .map(|(key, optional)| format!("{}{} ", key.name, if *optional { "?" } else { "" }))
                .collect::<String>()
        };
        let tokens = json!({"": {"token": self.token, "expirationTimestamp": "2999-01-01T00:00:00Z"}});
        let context = [
            ("secrets", names("secrets")),
            ("configMaps", names("configmaps")),
            ("from", if self.built_in { "source" } else { "" }.to_owned()),
            ("refresh", self.refresh.to_string()),
            // A small ConfigMap is shared only if the volume asks for that.
            ("shared", if self.built_in || self.refresh != Refresh::Live { "true" } else { "" }.to_owned()),
            ("topology", if self.zone { "zone" } else { "" }.to_owned()),
            ("owners", if self.chain { "chain" } else { "" }.to_owned()),
            ("matchAnnotation", if self.matched { SET } else { "" }.to_owned()),
            ("csi.storage.k8s.io/pod.name", self.uid.clone()),
            ("csi.storage.k8s.io/pod.uid", self.uid.clone()),
            ("csi.storage.k8s.io/pod.namespace", self.account.0.clone()),
            ("csi.storage.k8s.io/serviceAccount.name", self.account.1.clone()),
            ("csi.storage.k8s.io/ephemeral", "true".to_owned()),
            ("csi.storage.k8s.io/serviceAccount.tokens", tokens.to_string()),
        ];
        context.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// Reads the volume as a container would, and checks guarantee 1: whatever a container binds is a complete
    /// snapshot.
    fn read(&self, container: &Container) -> Option<View> {
        // A volume with `from` may be empty, so only the device number shows whether it is mounted.
        let device = |path: &Path| path.metadata().expect("examine a directory").dev();
        if device(&container.path("")) == device(Path::new(support::KUBELET_DIR)) {
            return None;
        }
        let root = match self.refresh {
            Refresh::Live => container.path("").join(fs::read_link(container.path("..data")).expect("..data")),
            _ => container.path(""),
        };
        let read = |path: &str| fs::read_to_string(root.join(path)).ok();
        let meta = if self.built_in { hidden_meta(&root) } else { read("..meta/snapshot.json").expect("the metadata") };
        let top = read("owners/top.json").map(|json| serde_json::from_str::<Value>(&json).expect("JSON"));
        assert_eq!(top.is_some(), self.chain, "{} lacks its owners", self.uid);
        let top = top.and_then(|top| top["name"].as_str().map(str::to_owned));
        let mut view = View { values: BTreeMap::new(), inodes: BTreeMap::new(), top, meta };
        for (key, optional) in &self.objects {
            let [a, b] = ["a", "b"].map(|file| path_of(key, file));
            assert_eq!(read(&a), read(&b), "{} has a mixed {key:?}", self.uid);
            assert!(*optional || read(&a).is_some(), "{} lacks {key:?}", self.uid);
            view.values.insert(key.clone(), read(&a));
            view.inodes.extend(root.join(a).metadata().map(|found| (key.clone(), (found.dev(), found.ino()))));
        }
        view.values.extend(self.zone.then(|| (Key::new("nodes", "", NODE), read("topology/zone"))));
        Some(view)
    }

    pub fn restart_container(&mut self) {
        if self.view.is_some() {
            let container = Container::start(&self.target);
            let view = self.read(&container).expect("a mounted volume");
            self.containers.insert(0, (container, view));
            self.containers.truncate(2);
        }
    }

    pub fn stop_containers(&mut self) {
        self.containers.clear();
    }

    /// Checks the guarantees that must hold at every instant.
    pub fn check(&mut self, world: &World, run: usize) {
        let uid = self.uid.clone();
        for (container, first) in self.containers.iter().filter(|_| self.refresh != Refresh::Live) {
            assert_eq!(self.read(container).as_ref(), Some(first), "the files changed under a container of {uid}");
        }
        let view = self.target.path().exists().then(|| self.read(&Container::start(&self.target))).flatten();
        if view == self.view {
            return;
        }
        let view = view.unwrap_or_else(|| panic!("{uid} has lost its files"));
        assert!(self.view.is_none() || self.refresh != Refresh::Never, "{uid} is `never`, and changed");
        if let Some((key, length)) = &self.gone {
            assert!(world.history[key].len() > *length, "last good: {uid} changed while {key:?} is gone");
        }
        let last_top = self.view.as_ref().and_then(|last| last.top.as_ref());
        assert!(last_top.is_none() || last_top == view.top.as_ref(), "last good: {uid} has lost its complete chain");
        // The reason why a chain is incomplete can change, too.
        let mut moved = self.chain && last_top.is_none();
        for (key, value) in &view.values {
            let floor = self.floors.get_mut(key).expect("a source");
            let ahead = world.history[key][*floor..].iter().position(|write| write.value == *value);
            *floor += ahead.unwrap_or_else(|| panic!("fresh and ordered: {uid} has an old {key:?}: {value:?}"));
            // Two changes between two checks can undo each other.
            moved |= self.view.as_ref().is_none_or(|last| last.values[key] != *value)
                || world.history[key][*floor..].iter().any(|write| write.value != *value);
        }
        assert!(moved, "ordered: {uid} has a new snapshot of the same bytes");

        let meta: Meta = serde_json::from_str(&view.meta).expect("readable metadata");
        let mut writes = Vec::new();
        for key in self.objects.keys().filter(|key| view.values[key].is_some()) {
            let kind = if key.resource == "secrets" { "Secret" } else { "ConfigMap" };
            let source = meta.sources.iter().find(|source| source.kind == kind && source.name == key.name);
            let version =
                source.and_then(|source| source.resource_version.parse().ok()).expect("each source's version");
            // After a restore, several writes can have one version.
            let is_it = |write: &&Write| write.version == version && write.value == view.values[key];
            let candidates: Vec<_> = world.history[key].iter().filter(is_it).collect();
            assert!(!candidates.is_empty(), "the metadata of {uid} names another version");
            let given = self.as_node || world.given.contains(&(self.account.clone(), key.clone(), version));
            assert!(given, "authorised: {uid} has a version of {key:?} that its account never got");
            writes.push(candidates);
        }
        let all_in = |set: &str| writes.iter().all(|candidates| candidates.iter().any(|write| write.set == set));
        assert!(!self.matched || all_in("1") || all_in("2"), "matched: {uid} has {writes:?}");
        self.view = Some(view);
        self.view_run = run;
        self.first_run.get_or_insert(run);
    }

    /// The objects that the volume shows, once it is mounted.
    pub fn present_objects(&self) -> Option<Vec<Key>> {
        let values = &self.view.as_ref()?.values;
        Some(self.objects.keys().filter(|key| values[key].is_some()).cloned().collect())
    }

    /// For a mounted `live` volume, a key that is equal for volumes that must share a tmpfs, and the device number of
    /// the volume's tmpfs.
    pub fn live_group(&self, identity: NodeIdentity) -> Option<(String, u64)> {
        let run = self.first_run.filter(|_| self.refresh == Refresh::Live && self.built_in && !self.chain)?;
        let account = (identity != NodeIdentity::On).then_some(&self.account);
        let group = format!("{:?}", (run, account, &self.objects, self.matched, self.zone));
        Some((group, self.target.path().metadata().expect("examine a target").dev()))
    }

    fn matches(&self, writes: &[&Write]) -> bool {
        !self.matched || writes.iter().all(|write| !write.set.is_empty() && write.set == writes[0].set)
    }

    /// Checks that, once the driver has had time to settle, a volume that nothing blocks is up to date.
    pub fn check_settled(&mut self, world: &World, is_at_limit: bool) {
        if world.roles[&self.account] == Role::Revoked && !self.as_node {
            return;
        }
        let missing = self.objects.iter().find(|(key, optional)| !**optional && world.current(key).is_none());
        self.gone = missing.map(|(key, _)| (key.clone(), world.history[key].len()));
        let writes: Vec<_> = self.objects.keys().filter_map(|key| world.current(key)).collect();
        if self.gone.is_some() || !self.matches(&writes) || is_at_limit {
            return;
        }
        let view = self.view.as_ref().unwrap_or_else(|| panic!("{} still waits", self.uid));
        if self.refresh == Refresh::Never {
            return;
        }
        assert_eq!(view.top.as_deref(), self.chain.then_some("web"), "{} has not found its top owner", self.uid);
        for (key, value) in &view.values {
            let current = world.current(key).and_then(|write| write.value.clone());
            assert_eq!(*value, current, "{} has not caught up with {key:?}", self.uid);
        }
    }
}

fn path_of(key: &Key, file: &str) -> String {
    format!("{}/{}/{file}", key.resource.replace("maps", "Maps"), key.name)
}

fn hidden_meta(root: &Path) -> String {
    assert!(!root.join("..meta").exists(), "a volume with from shows its metadata");
    let mut json = [0; 4096];
    let length = rustix::fs::getxattr(root, "trusted.downward.csi.snapshot.0", &mut json).expect("the metadata");
    String::from_utf8_lossy(&json[..length]).into()
}
