//! A pod that uses the Secret `db` and the ConfigMap `db` in every possible way, and the means to read which values its
//! programs really have.

use std::collections::BTreeMap;
use std::time::Instant;

use sanity_tests::*;

/// The containers that keep running. Unless the list says otherwise, each mounts every volume whole, and reads it once.
///
/// - `main` has variables too.
/// - `parts` mounts single files, by `subPath`.
/// - `sidecar` is an init container, and mounts the Secret's file in `live` a second time.
/// - `reloader` reads its files whenever it needs them.
/// - `listener` reads its files again on a signal.
pub const CONTAINERS: [&str; 5] = ["main", "parts", "sidecar", "reloader", "listener"];
/// An init container that copies every value that `main` has, and exits.
pub const COPY: &str = "copy";
/// The pod's volumes: one of the driver's for each refresh mode, and one that kubelet serves.
const VOLUMES: [&str; 4] = ["onrestart", "live", "never", "kubelet"];
const SECOND_MOUNT: &str = "/pinned";

/// Every value of one object that one container has, by route. A route is the name of a volume, `env` or `envFrom`.
pub type View = BTreeMap<String, Vec<String>>;

/// What a container can read now, and what its program has in memory.
#[derive(Clone, Debug)]
pub struct Has {
    pub files: View,
    pub memory: View,
    /// The runtime's ID of this run.
    pub run: String,
}

pub struct Holder {
    pub pod: Pod,
    pub node: Node,
    pub account: &'static str,
    pub is_terminating: bool,
    spec: PodSpec,
}

/// Where a container finds one value.
enum Source {
    File(String),
    Variable(String),
}

fn file(volume: &str, kind: Kind) -> String {
    format!("/{volume}/{}", kind.path("db", "key"))
}

/// Each source of the object's key `key` in the container, with its route.
fn sources(container: &str, kind: Kind) -> Vec<(&'static str, Source)> {
    let mut all = Vec::from_iter(VOLUMES.map(|volume| (volume, Source::File(file(volume, kind)))));
    all.extend(((container, kind) == ("sidecar", SECRET)).then(|| ("live", Source::File(SECOND_MOUNT.into()))));
    if ["main", COPY].contains(&container) {
        all.push(("env", Source::Variable(kind.name.to_owned())));
        all.push(("envFrom", Source::Variable(format!("{}_key", kind.name))));
    }
    all
}

fn view(container: &str, kind: Kind, read: impl Fn(usize, &Source) -> Option<String>) -> Option<View> {
    let mut view = View::new();
    for (index, (route, source)) in sources(container, kind).into_iter().enumerate() {
        view.entry(route.to_owned()).or_default().push(read(index, &source)?);
    }
    Some(view)
}

/// A script that prints all that the container can read, as `KIND-INDEX=VALUE`.
fn print_all(container: &str) -> String {
    let line = |kind: Kind, (index, (_, source))| match source {
        Source::File(path) => format!("echo {}-{index}=$(cat {path})", kind.name),
        Source::Variable(name) => format!("echo {}-{index}=${name}", kind.name),
    };
    let lines = KINDS
        .into_iter()
        .flat_map(|kind| sources(container, kind).into_iter().enumerate().map(move |it| line(kind, it)));
    Vec::from_iter(lines).join("; ")
}

fn printed_view(container: &str, kind: Kind, printed: &str) -> Option<View> {
    view(container, kind, |index, _| lookup(printed, &format!("{}-{index}", kind.name)))
}

/// The value after `NAME=`, in a list of such entries.
fn lookup(entries: &str, name: &str) -> Option<String> {
    entries.split(['\0', '\n']).find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// Both objects, at the paths that the driver's own volumes give them.
pub fn projection() -> Value {
    let source =
        |kind: Kind| json!({kind.reference: {"name": "db", "items": [{"key": "key", "path": kind.path("db", "key")}]}});
    json!({"projected": {"sources": KINDS.map(source)}})
}

fn with_volume(spec: PodSpec, mode: &str, through_from: bool) -> PodSpec {
    let name = mode.to_lowercase();
    match through_from {
        true => spec.any_volume(&name, projection()).behind_from(&name, &[("refresh", mode)]),
        false => spec.volume(&name, &[("secrets", "db"), ("configMaps", "db"), ("refresh", mode)]),
    }
}

/// Builds one container of the pod. `whole` is a pod whose container has every volume's mount and nothing else.
fn container(name: &str, whole: &PodSpec) -> Value {
    let mut spec = whole.clone().with_container(json!({"name": name}));
    if ["main", COPY].contains(&name) {
        let from_key = |kind: Kind| json!({format!("{}KeyRef", kind.reference): {"name": "db", "key": "key"}});
        spec = spec.with_container(json!({
            "env": KINDS.map(|kind| json!({"name": kind.name, "valueFrom": from_key(kind)})),
            "envFrom": KINDS.map(|it| json!({"prefix": format!("{}_", it.name), format!("{}Ref", it.reference): {"name": "db"}})),
        }));
    }
    spec = match name {
        "sidecar" => (spec.sub_path("live", &SECRET.path("db", "key"), SECOND_MOUNT))
            .with_container(json!({"restartPolicy": "Always"})),
        "parts" => {
            let files = VOLUMES.into_iter().flat_map(|volume| KINDS.map(|kind| (volume, kind)));
            files.fold(spec.with_container(json!({"volumeMounts": []})), |spec, (volume, kind)| {
                spec.sub_path(volume, &kind.path("db", "key"), &file(volume, kind))
            })
        }
        _ => spec,
    };
    // The containers ignore SIGTERM, so a deleted pod stays until the test kills them.
    let read = format!("trap '' TERM; load() {{ ({}) >/new; mv /new /memory; }}", print_all(name));
    spec = spec.script(&match name {
        COPY => format!("({}) >/copies/memory; exit", print_all(name)),
        "listener" => format!("{read}; trap load HUP; load; while :; do sleep 2147483647 & wait || kill $!; done"),
        _ => format!("{read}; load"),
    });
    spec.0["spec"]["containers"][0].take()
}

impl Holder {
    pub fn start(ns: &Namespace, node: Node, account: &'static str, through_from: bool) -> Self {
        let spec = PodSpec::new(&format!("{}-{account}", node.name)).on(node).account(account);
        let spec = MODES.iter().fold(spec, |spec, mode| with_volume(spec, mode, through_from));
        let whole = spec.any_volume("kubelet", projection()).any_volume("copies", json!({"emptyDir": {}}));
        let spec = whole.clone().with_spec(json!({
            "terminationGracePeriodSeconds": 3600,
            "initContainers": ([COPY, "sidecar"].map(|name| container(name, &whole))),
            "containers": (["main", "parts", "reloader", "listener"].map(|name| container(name, &whole))),
        }));
        let spec =
            spec.annotation("downward.csi/reloads", "reloader").annotation("signal.downward.csi/listener", "HUP");
        let holder = Self { pod: ns.start(&spec), node, account, is_terminating: false, spec };
        holder.wait_until_running();
        holder
    }

    pub fn terminate(&mut self) {
        self.pod.delete();
        self.is_terminating = true;
    }

    /// Ends the pod, and starts another like it.
    pub fn replace(&mut self, ns: &Namespace) {
        self.end();
        self.pod.wait_until_gone();
        self.pod = ns.start(&self.spec);
        self.is_terminating = false;
        self.wait_until_running();
    }

    /// Shortens the grace period to a second, after which kubelet kills the containers.
    fn end(&self) {
        let _ = api::request("DELETE", &self.pod.path(), &json!({"gracePeriodSeconds": 1}));
        CONTAINERS.iter().filter_map(|name| self.pod.running(name)).for_each(|container| container.kill());
    }

    /// Waits until every program has read its values, and the pod's status shows that it runs.
    pub fn wait_until_running(&self) {
        let mut last_sync = Instant::now();
        eventually(&format!("every container of {} runs", self.pod.name), || {
            // After a back-off, kubelet would not look at the pod again for 10 s or more.
            if last_sync.elapsed().as_millis() > 1500 {
                self.pod.republish();
                last_sync = Instant::now();
            }
            let status = self.pod.object()["status"].take();
            let statuses =
                ["containerStatuses", "initContainerStatuses"].iter().filter_map(|list| status[list].as_array());
            let running = statuses.flatten().filter(|it| it["state"]["running"].is_object());
            let ids = Value::from_iter(running.map(|it| it["containerID"].clone())).to_string();
            CONTAINERS.iter().all(|name| self.has(name, SECRET).is_some_and(|has| ids.contains(&has.run)))
        });
    }

    /// The values of the object that the container has. `None` between two runs, and until the program has read its
    /// values.
    pub fn has(&self, container: &str, kind: Kind) -> Option<Has> {
        if container == COPY {
            let memory = printed_view(COPY, kind, &self.pod.empty_dir("copies").text("memory"))?;
            return Some(Has { files: memory.clone(), memory, run: self.pod.uid.clone() });
        }
        let running = self.pod.running(container).filter(|running| running.exists("memory"))?;
        let environment = std::fs::read_to_string(format!("/proc/{}/environ", running.pid)).unwrap();
        let files = view(container, kind, |_, source| match source {
            // Kubelet deletes the old files as soon as the new ones are in place.
            Source::File(path) => {
                Some(eventually("the file can be read", || std::fs::read_to_string(running.path(path))))
            }
            Source::Variable(name) => lookup(&environment, name),
        })?;
        let memory = if container == "reloader" {
            files.clone()
        } else {
            printed_view(container, kind, &running.text("memory"))?
        };
        Some(Has { files, memory, run: running.id })
    }

    /// [`Has::files`], as `kubectl exec` reads it. A new process gets the variables with which the container was created.
    pub fn files_by_exec(&self, container: &str, kind: Kind) -> Option<View> {
        let (Pod { namespace, name, .. }, script) = (&self.pod, print_all(container));
        let exec = ["kubectl", "-n", namespace, "exec", name, "-c", container, "--", "sh", "-c", &script];
        printed_view(container, kind, &node::try_run(&exec, "").ok()?)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.end();
    }
}

/// The key in a [`View`] for a row of `holders -o json`.
pub fn route_of(row: &Value) -> &str {
    row["volume"].as_str().or(row["through"].as_str()).unwrap()
}
