//! Makes a pod with random built-in volumes, mounts, resources and users. The same seed always gives the same pod.

use std::collections::BTreeSet;

use fastrand::Rng;
use sanity_tests::*;

use super::objects::{LASTING_KEYS, LASTING_OBJECTS, METADATA_KEYS, OBJECTS, PASSING_KEYS, STAGE_KEY, pick};

/// The volume that shows which stage each object and the pod's labels have reached.
pub const WITNESS: &str = "witness";

pub struct Case {
    pub pod: PodSpec,
    pub volumes: Vec<GeneratedVolume>,
    pub containers: Vec<&'static str>,
    pub mounts: Vec<GeneratedMount>,
}

pub struct GeneratedVolume {
    pub name: String,
    /// The volume's refresh mode in the pod where the driver serves it.
    pub refresh: &'static str,
    pub definition: Value,
}

pub struct GeneratedMount {
    pub container: &'static str,
    /// An index into `Case::volumes`.
    pub volume: usize,
    pub path: String,
    pub is_sub_path: bool,
    /// The place inside this mount where another volume is mounted, relative to `path`.
    pub inner: Option<&'static str>,
}

pub fn case(rng: &mut Rng, volumes: usize) -> Case {
    let containers = if rng.bool() { vec!["main", "side"] } else { vec!["main"] };
    let has_init = rng.bool();
    let named: Vec<_> = containers.iter().copied().chain(has_init.then_some("init")).collect();
    let mut case = Case { pod: PodSpec::new("pod"), volumes: vec![witness()], containers, mounts: Vec::new() };
    let mut sure_paths = vec![Vec::new()];
    for index in 1..=volumes {
        let mut source = SourceMaker { rng, containers: &named, item_paths: BTreeSet::new(), sure_paths: Vec::new() };
        let definition = source.volume();
        // Kubelet empties a directory under a `subPath` mount at each update, and the harness annotates pods at will.
        if definition.to_string().contains("\"metadata.annotations\"") {
            source.sure_paths.retain(|path| source.item_paths.contains(path));
        }
        sure_paths.push(source.sure_paths);
        let refresh = pick(rng, &["live", "live", "live", "onRestart", "onRestart", "never"]);
        case.volumes.push(GeneratedVolume { name: format!("v{index}"), refresh, definition });
    }

    let template = case.pod.0["spec"]["containers"][0].clone();
    let container = |rng: &mut Rng, name: &str, mounts: Vec<Value>| {
        let mut container = template.clone();
        let user = json!({"runAsUser": pick(rng, &[None, None, Some(0), Some(1001)])});
        let own = json!({"name": name, "volumeMounts": mounts, "resources": resources(rng), "securityContext": user});
        merge(&mut container, own);
        container
    };
    let mut running = Vec::new();
    for name in case.containers.clone() {
        let mounts = mounts(rng, &mut case, name, &sure_paths);
        running.push(container(rng, name, mounts));
    }
    let init = has_init.then(|| {
        let mut init = container(rng, "init", vec![json!({"name": "v1", "mountPath": "/v1"})]);
        init["command"] = json!(["true"]);
        [init]
    });
    let (user, group) = pick(rng, &[(None, None), (Some(1000), None), (Some(1000), Some(3000))]);
    let security = json!({
        "runAsUser": user,
        "runAsGroup": group,
        "fsGroup": pick(rng, &[None, None, Some(0), Some(1000), Some(2000), Some(i32::MAX)]),
        "fsGroupChangePolicy": pick(rng, &[None, Some("OnRootMismatch")]),
    });
    let scratch = [json!({"name": "scratch", "emptyDir": {}})];
    let named = |volume: &GeneratedVolume| {
        let mut definition = volume.definition.clone();
        definition["name"] = volume.name.clone().into();
        definition
    };
    let volumes: Value = case.volumes.iter().map(named).chain(scratch).collect();
    let spec = json!({"containers": running, "initContainers": init, "securityContext": security, "volumes": volumes});
    Case { pod: case.pod.with_spec(spec), ..case }
}

fn witness() -> GeneratedVolume {
    let label = json!({"path": "pod", "fieldRef": {"fieldPath": format!("metadata.labels['{STAGE_KEY}']")}});
    let mut sources = vec![json!({"downwardAPI": {"items": [label]}})];
    for kind in KINDS {
        sources.extend(OBJECTS.map(|name| {
            let item = json!({"key": STAGE_KEY, "path": format!("{}-{name}", kind.resource)});
            json!({kind.reference: {"name": name, "optional": true, "items": [item]}})
        }));
    }
    GeneratedVolume {
        name: WITNESS.to_owned(),
        refresh: "live",
        definition: json!({"projected": {"sources": sources}}),
    }
}

/// Adds one container's mounts to the case, and returns its `volumeMounts`. `main` mounts some part of every volume.
fn mounts(rng: &mut Rng, case: &mut Case, container: &'static str, sure_paths: &[Vec<String>]) -> Vec<Value> {
    let mut all = Vec::new();
    let mut add = |volume: usize, path: String, sub_path: &str, inner| {
        all.push(json!({"name": case.volumes[volume].name, "mountPath": path, "subPath": sub_path}));
        case.mounts.push(GeneratedMount { container, volume, path, is_sub_path: !sub_path.is_empty(), inner });
    };
    let mut scratch = Vec::new();
    add(0, format!("/{WITNESS}"), "", None);
    for (volume, sure) in sure_paths.iter().enumerate().skip(1) {
        if container != "main" && rng.u8(..3) > 0 {
            continue;
        }
        let has_sub_path = rng.u8(..3) == 0;
        if has_sub_path {
            let sub_path = match sure.is_empty() || rng.u8(..4) == 0 {
                true => pick(rng, &["absent", "absent-too/below"]).to_owned(),
                false => pick(rng, sure),
            };
            add(volume, format!("/part/{volume}"), &sub_path, None);
        }
        if !has_sub_path || rng.bool() {
            let inner = (rng.u8(..6) == 0).then(|| pick(rng, &["nested", "nested-too/below"]));
            add(volume, format!("/whole/{volume}"), "", inner);
            match inner.map(|inner| format!("/whole/{volume}/{inner}")) {
                Some(path) if rng.bool() => add(rng.usize(..sure_paths.len()), path, "", None),
                Some(path) => scratch.push(json!({"name": "scratch", "mountPath": path})),
                None => {}
            }
        }
    }
    [all, scratch].concat()
}

/// Random requests and limits. Requests are small, so that many pods fit on the node. A limit always comes with a
/// request, since the request would otherwise default to the limit.
fn resources(rng: &mut Rng) -> Value {
    let mut resources = json!({"requests": {}, "limits": {}});
    for (name, requests, limits) in [
        ("cpu", ["0", "1m", "0.0125"], ["1", "1250m", "1.5"]),
        ("memory", ["0", "1000001", "1.5Mi"], ["129e6", "200M", "0.25Gi"]),
        ("ephemeral-storage", ["0", "1k", "3Mi"], ["1G", "1025Mi", "999999999"]),
    ] {
        let how_much = rng.u8(..3);
        for (list, amounts) in [("requests", requests), ("limits", limits)].into_iter().take(how_much.into()) {
            resources[list][name] = pick(rng, &amounts).into();
        }
    }
    resources
}

/// Makes the definition of one volume.
struct SourceMaker<'a> {
    rng: &'a mut Rng,
    containers: &'a [&'a str],
    /// The API server refuses a `projected` volume in which two items have one path.
    item_paths: BTreeSet<String>,
    /// Files and directories that the volume has at every stage.
    sure_paths: Vec<String>,
}

impl SourceMaker<'_> {
    fn volume(&mut self) -> Value {
        let (kind, mut fields) = match self.rng.u8(..6) {
            0 | 1 => {
                let mut fields = self.object(true);
                fields["secretName"] = fields.as_object_mut().unwrap().remove("name").unwrap();
                ("secret", fields)
            }
            2 => ("configMap", self.object(true)),
            3 => ("downwardAPI", self.downward()),
            _ => ("projected", json!({"sources": Value::from_iter((0..self.rng.u8(..5)).map(|_| self.projection()))})),
        };
        fields["defaultMode"] = self.mode();
        json!({kind: fields})
    }

    fn projection(&mut self) -> Value {
        match self.rng.u8(..5) {
            0 | 1 => json!({"secret": self.object(false)}),
            2 | 3 => json!({"configMap": self.object(false)}),
            _ => json!({"downwardAPI": self.downward()}),
        }
    }

    fn mode(&mut self) -> Value {
        let any = self.rng.u32(..=0o777);
        json!(pick(self.rng, &[None, None, None, Some(0), Some(0o400), Some(0o440), Some(0o755), Some(any)]))
    }

    fn object(&mut self, may_repeat_paths: bool) -> Value {
        let optional = pick(self.rng, &[None, Some(false), Some(true), Some(true)]);
        let is_required = optional != Some(true);
        let name = pick(self.rng, &OBJECTS[..if is_required { LASTING_OBJECTS } else { OBJECTS.len() }]);
        let keys = if is_required { LASTING_KEYS.to_vec() } else { [&LASTING_KEYS[..], &PASSING_KEYS].concat() };
        let count = pick(self.rng, &[0, 0, 0, 1, 2, 5]);
        if count == 0 && is_required {
            self.sure_paths.extend(LASTING_KEYS.map(str::to_owned));
        }
        let item = |_| {
            let path = self.path(may_repeat_paths, is_required);
            json!({"key": pick(self.rng, &keys), "path": path, "mode": self.mode()})
        };
        json!({"name": name, "optional": optional, "items": Value::from_iter((0..count).map(item))})
    }

    fn downward(&mut self) -> Value {
        let count = self.rng.u8(..6);
        let item = |_| {
            let (field, selector) =
                if self.rng.bool() { ("fieldRef", self.field()) } else { ("resourceFieldRef", self.resource()) };
            json!({"path": self.path(false, true), "mode": self.mode(), field: selector})
        };
        json!({"items": Value::from_iter((0..count).map(item))})
    }

    fn field(&mut self) -> Value {
        let field = pick(self.rng, &["name", "namespace", "uid", "labels", "labels", "annotations", "annotations"]);
        let has_key = field.ends_with('s') && self.rng.u8(..3) == 0;
        let key = if has_key { format!("['{}']", pick(self.rng, &METADATA_KEYS)) } else { String::new() };
        json!({"fieldPath": format!("metadata.{field}{key}")})
    }

    fn resource(&mut self) -> Value {
        let name = pick(self.rng, &["cpu", "cpu", "memory", "memory", "ephemeral-storage", "hugepages-2Mi"]);
        let divisors: &[_] =
            if name == "cpu" { &["1", "1m"] } else { &["1", "1k", "1M", "1G", "1Ki", "1Mi", "1Gi", "1Ei"] };
        json!({
            "containerName": pick(self.rng, self.containers),
            "resource": format!("{}.{name}", pick(self.rng, &["limits", "requests"])),
            "divisor": (self.rng.u8(..3) > 0).then(|| pick(self.rng, divisors)),
        })
    }

    /// A random path for an item. It is often the name of a key, so that it collides with the files of a whole object.
    /// No file has the name of a directory.
    fn path(&mut self, may_repeat: bool, is_sure: bool) -> String {
        let deep = "d/".repeat(40);
        let directory = pick(self.rng, &["", "", "", "", "dir/", "dir/sub/", ".dot/", "x..y.d/", &deep]).to_owned();
        let name =
            pick(self.rng, &["a", "b", "tls.crt", ".hidden", "app.yaml", "with space", "世界", "tab\tand\nline"]);
        let mut path = format!("{directory}{name}");
        let mut typed = path.clone();
        // In kubelet, chance decides which of two spellings of one path wins. So a path with an unusual spelling gets a
        // unique name.
        let is_odd = self.rng.u8(..8) == 0;
        if is_odd || !may_repeat && self.item_paths.contains(&path) {
            path += &format!("-{}", self.item_paths.len());
            typed = if is_odd { format!("./{}", path.replace('/', "//")) } else { path.clone() };
        }
        self.item_paths.insert(path.clone());
        if is_sure {
            self.sure_paths.push(path);
            self.sure_paths.extend(directory.strip_suffix('/').map(str::to_owned));
        }
        typed
    }
}
