//! A pod that has the Secret `db` and the ConfigMap `db` in every way, and what its containers really see of them.

use std::collections::BTreeMap;
use std::time::Instant;

use sanity_tests::*;

/// `main` mounts each volume whole, and has variables too. `parts` mounts single files, by `subPath`. `sidecar` is an
/// init container that keeps running. It mounts each volume whole, and the Secret's file in `live` a second time.
pub const CONTAINERS: [&str; 3] = ["main", "parts", "sidecar"];
const SECOND_MOUNT: &str = "/pinned";
/// The name of the variables' route, where a volume would have its own name.
const ENV: &str = "env";

/// By the name of a volume, or `env`, every value that one container has of one object there.
pub type View = BTreeMap<String, Vec<String>>;

pub struct Holder {
    pub pod: Pod,
    pub node: Node,
    pub account: &'static str,
    pub is_terminating: bool,
    spec: PodSpec,
}

fn variable(kind: Kind) -> String {
    kind.resource.to_uppercase()
}

fn file(volume: &str, kind: Kind) -> String {
    format!("/{volume}/{}", kind.path("db", "key"))
}

/// Both kinds of volume have the same paths.
fn with_volume(spec: PodSpec, mode: &str, through_from: bool) -> PodSpec {
    let name = mode.to_lowercase();
    if !through_from {
        return spec.volume(&name, &[("secrets", "db"), ("configMaps", "db"), ("refresh", mode)]);
    }
    let source =
        |kind: Kind| json!({kind.reference: {"name": "db", "items": [{"key": "key", "path": kind.path("db", "key")}]}});
    spec.any_volume(&name, json!({"projected": {"sources": KINDS.map(source)}}))
        .behind_from(&name, &[("refresh", mode)])
}

impl Holder {
    pub fn start(ns: &Namespace, node: Node, account: &'static str, through_from: bool) -> Self {
        // The containers ignore SIGTERM, so a deleted pod stays until the test kills them.
        let spec = PodSpec::new(&format!("{}-{account}", node.name)).script("trap '' TERM");
        let spec = spec.on(node).account(account).with_spec(json!({"terminationGracePeriodSeconds": 3600}));
        let spec = MODES.iter().fold(spec, |spec, mode| with_volume(spec, mode, through_from));
        let sidecar = (spec.clone().sub_path("live", &SECRET.path("db", "key"), SECOND_MOUNT))
            .with_container(json!({"name": "sidecar", "restartPolicy": "Always"}));
        let mut spec = spec.container("parts").with_container(json!({"volumeMounts": []}));
        for (volume, kind) in CELLS.map(|cell| (cell.mode.to_lowercase(), cell.kind)) {
            spec = spec.sub_path(&volume, &kind.path("db", "key"), &file(&volume, kind));
        }
        let from_key = |kind: Kind| json!({format!("{}KeyRef", kind.reference): {"name": "db", "key": "key"}});
        let variables = KINDS.map(|kind| json!({"name": variable(kind), "valueFrom": from_key(kind)}));
        spec.0["spec"]["containers"][0]["env"] = json!(variables);
        let spec = spec.with_spec(json!({"initContainers": sidecar.0["spec"]["containers"]}));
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

    pub fn wait_until_running(&self) {
        let mut last_sync = Instant::now();
        eventually(&format!("every container of {} runs", self.pod.name), || {
            // After a back-off, kubelet would not look at the pod again for 10 s or more.
            if last_sync.elapsed().as_millis() > 1500 {
                self.pod.republish();
                last_sync = Instant::now();
            }
            CONTAINERS.iter().all(|name| self.running(name).is_some())
        });
    }

    /// The container, once the runtime has given its process over to the pod's command.
    fn running(&self, name: &str) -> Option<Container> {
        let is_shell = |container: &Container| {
            std::fs::read(format!("/proc/{}/cmdline", container.pid)).is_ok_and(|line| line.starts_with(b"sh\0"))
        };
        self.pod.running(name).filter(is_shell)
    }

    /// What the container sees, through its root directory and its environment in `/proc`. `None` between two runs.
    pub fn view(&self, container: &str, kind: Kind) -> Option<View> {
        let running = self.running(container)?;
        let environment = std::fs::read_to_string(format!("/proc/{}/environ", running.pid)).unwrap();
        Some(view(container, kind, |path| running.text(path), &environment))
    }

    /// The same, as `kubectl exec` reads it. A new process gets the variables with which the container was created.
    pub fn view_by_exec(&self, container: &str, kind: Kind) -> View {
        let paths = paths(container, kind).into_values().flatten().collect::<Vec<_>>().join(" ");
        let script = format!("env; for path in {paths}; do echo $path=$(cat $path); done");
        let Pod { namespace, name, .. } = &self.pod;
        // Kubelet finds a container for `exec` only once it has noticed that it runs.
        let output = eventually("kubectl exec works", || {
            node::try_run(&["kubectl", "-n", namespace, "exec", name, "-c", container, "--", "sh", "-c", &script], "")
        });
        view(container, kind, |path| lookup(&output, path).unwrap(), &output)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.end();
    }
}

/// By volume, each path at which the container has the object's one key.
fn paths(container: &str, kind: Kind) -> BTreeMap<String, Vec<String>> {
    let of_volume = |volume: String| {
        let second = ((container, volume.as_str(), kind) == ("sidecar", "live", SECRET)).then(|| SECOND_MOUNT.into());
        let paths = [file(&volume, kind)].into_iter().chain(second).collect();
        (volume, paths)
    };
    MODES.map(str::to_lowercase).map(of_volume).into()
}

fn view(container: &str, kind: Kind, read: impl Fn(&str) -> String, environment: &str) -> View {
    let files = paths(container, kind).into_iter();
    let files = files.map(|(volume, paths)| (volume, paths.iter().map(|path| read(path)).collect()));
    files.chain(lookup(environment, &variable(kind)).map(|value| (ENV.to_owned(), vec![value]))).collect()
}

/// The value after `NAME=`, in a list of such entries.
fn lookup(entries: &str, name: &str) -> Option<String> {
    entries.split(['\0', '\n']).find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// The key in a [`View`] for a row of `holders -o json`.
pub fn route_of(row: &Value) -> &str {
    row["volume"].as_str().unwrap_or(ENV)
}
