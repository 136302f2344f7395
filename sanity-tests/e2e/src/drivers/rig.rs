//! A *rig*: a driver process that belongs to one test. The test makes the calls that kubelet would make.
//!
//! The rig's "host" is a private mount namespace whose only shared mount is the rig's kubelet directory. The real
//! binary runs in a child of that namespace, as it would in a container. It uses the real API server, with the chart's
//! ClusterRole, and has `nodeIdentity` if the installed driver does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use downward_csi_proto::csi::{NodeUnpublishVolumeRequest, node_client::NodeClient};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use rustix::mount::{OpenTreeFlags, open_tree};
use serde_json::{Value, json};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use super::driver;
use super::volume::{RigPod, Volume};
use crate::cluster::{api, node};
use crate::support::files::{Files, Mount, mounts};
use crate::support::metrics::Metrics;
use crate::support::wait::{block_on, eventually, eventually_eq};
use crate::workloads::namespace::Namespace;
use crate::workloads::pod_spec::{ACCOUNT, PodSpec};

const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";

/// The script that sets up the host's mount namespace. It first unmounts the namespace's copies of the real node's
/// mounts, which would keep other tests' snapshots in memory.
const HOST: &str = r#"umount -l /var/lib /run && mount --bind "$0" "$0" && mount --make-shared "$0" && echo up && cat"#;

/// A driver process that belongs to one test, with its own Node and kubelet directory.
pub struct Rig {
    /// The name of the rig's Node, and of its driver's service account in `default`.
    pub node: String,
    pub kubelet_dir: PathBuf,
    pub work_dir: PathBuf,
    /// The flags for the driver's next start.
    pub flags: Vec<String>,
    /// Additional environment variables for the driver's next start.
    pub env: Vec<(String, String)>,
    host: Child,
    driver: Mutex<Option<Child>>,
    channel: Mutex<Channel>,
    directory: tempfile::TempDir,
}

/// A gRPC channel to a Unix socket, which connects at its first call.
pub fn connect(socket: &Path) -> Channel {
    let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).expect("a socket's address");
    block_on(async { endpoint.connect_lazy() })
}

/// The value for `--swap`: `beneath` on Linux 6.5 or later, and `auto` on older kernels, which cannot mount beneath a
/// mount.
pub fn newest_swap() -> &'static str {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").expect("read the kernel's version");
    let version: Vec<u32> = release.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
    if version >= vec![6, 5] { "beneath" } else { "auto" }
}

/// Makes each `fn(&str)` into two tests, one for each value of `--swap`. On an older kernel, `sanity-tests/lab/gate`
/// lists the test of `beneath` as not run.
#[macro_export]
macro_rules! test_each_swap {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn tuck() {
                super::$test("tuck");
            }

            #[test]
            fn beneath_needs_linux_6_5() {
                assert_eq!($crate::newest_swap(), "beneath", "this test needs Linux 6.5");
                super::$test("beneath");
            }
        }
    )+};
}

impl Rig {
    /// The binary under test: `DRIVER_BINARY`, or the one that was built with this program.
    pub fn binary() -> PathBuf {
        let this = std::env::current_exe().expect("this program's path");
        let beside = || this.ancestors().skip(1).take(2).map(|dir| dir.join("downward-csi")).find(|path| path.exists());
        let binary = std::env::var_os("DRIVER_BINARY").map(PathBuf::from).or_else(beside);
        binary.and_then(|path| path.canonicalize().ok()).expect("no downward-csi binary: run `cargo build --workspace`")
    }

    /// A rig whose driver is serving, with these flags after `serve`.
    pub fn start(flags: &[&str]) -> Self {
        let rig = Self::new(flags);
        rig.serve();
        rig
    }

    /// A rig whose driver has not been started.
    pub fn new(flags: &[&str]) -> Self {
        let node = format!("rig-{:08x}", fastrand::u32(..));
        let installed = driver::daemon_set()["spec"]["template"]["spec"].take();
        let as_node = driver::has_node_identity();
        let token = register(&node, &installed["serviceAccountName"], as_node);
        let env = Vec::from_iter(as_node.then(|| ("DOWNWARD_CSI_NODE_IDENTITY".to_owned(), "true".to_owned())));
        // The directory is directly in /tmp, because a socket's path can have at most 107 bytes.
        let directory = tempfile::Builder::new().prefix("rig").tempdir_in("/tmp").expect("make a directory");
        let [kubelet_dir, work_dir] = ["kubelet", "work"].map(|name| directory.path().join(name));
        for path in [&work_dir, &kubelet_dir.join("pods"), &kubelet_dir.join("plugins_registry")] {
            fs::create_dir_all(path).expect("make a directory");
        }
        fs::write(directory.path().join("token"), token).expect("write the token");
        let mut host = Command::new("unshare")
            .args(["--mount", "--propagation", "private", "sh", "-c", HOST])
            .arg(&kubelet_dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("run unshare");
        let said = BufReader::new(host.stdout.take().expect("a pipe")).lines().next();
        let channel = Mutex::new(connect(&kubelet_dir));
        let flags = flags.iter().map(ToString::to_string).collect();
        let rig = Self { node, kubelet_dir, work_dir, flags, env, host, driver: None.into(), channel, directory };
        assert!(said.is_some(), "cannot make the rig's mount namespace");
        rig.use_server("https://127.0.0.1:443");
        rig
    }

    /// Sets where the driver finds the API server, from its next start.
    pub fn use_server(&self, url: &str) {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": {"server": url, "certificate-authority": node::state().join("pki/ca.crt")}}],
            "users": [{"name": "rig", "user": {"tokenFile": self.file("token")}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
        });
        fs::write(self.file("kubeconfig"), config.to_string()).expect("write a kubeconfig");
    }

    /// A path in the rig's temporary directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.kubelet_dir.join("plugins/downward.csi/csi.sock")
    }

    /// A command that runs the binary in a new mount namespace. It has the rig's settings in its environment, and no
    /// arguments yet.
    pub fn command(&self) -> Command {
        self.command_of(&Self::binary())
    }

    fn command_of(&self, binary: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--mount", "--target", &self.host.id().to_string(), "unshare", "-m", "--propagation", "unchanged"])
            .arg(binary)
            .env("KUBECONFIG", self.file("kubeconfig"))
            .env("DOWNWARD_CSI_NODE_NAME", &self.node)
            .env("DOWNWARD_CSI_KUBELET_DIR", &self.kubelet_dir)
            .env("DOWNWARD_CSI_WORK_DIR", &self.work_dir)
            .env("DOWNWARD_CSI_HTTP_PORT", "0")
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null());
        command
    }

    /// Starts the driver, and waits until it serves.
    #[track_caller]
    pub fn serve(&self) {
        self.serve_from(&Self::binary());
    }

    /// Starts another build of the driver for this one run, and waits until it serves.
    #[track_caller]
    pub fn serve_from(&self, binary: &Path) {
        let log = File::options().create(true).append(true).open(self.file("log")).expect("open the log");
        let mut driver = self.driver.lock();
        assert!(driver.is_none(), "the driver is running already");
        let child =
            driver.insert(self.command_of(binary).arg("serve").args(&self.flags).stderr(log).spawn().expect("nsenter"));
        eventually("the driver serves", || {
            assert_eq!(child.try_wait().expect("poll the driver"), None, "the driver exited");
            std::os::unix::net::UnixStream::connect(self.socket())
        });
        *self.channel.lock() = connect(&self.socket());
    }

    /// Signals the driver, and waits for its exit.
    #[track_caller]
    pub fn stop(&self, signal: Signal) -> ExitStatus {
        let mut driver = self.driver.lock();
        let child = driver.as_mut().expect("a running driver");
        assert_eq!(child.try_wait().expect("poll the driver"), None, "the driver had exited by itself");
        node::signal(child.id(), signal);
        let status = eventually("the driver exits", || child.try_wait().expect("poll the driver"));
        *driver = None;
        status
    }

    #[track_caller]
    pub fn kill(&self) {
        self.stop(Signal::SIGKILL);
    }

    /// Kills the driver and starts it again.
    #[track_caller]
    pub fn restart(&self) {
        self.kill();
        self.serve();
    }

    pub fn pid(&self) -> u32 {
        self.driver.lock().as_ref().expect("a running driver").id()
    }

    /// The log of every run of the driver.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file("log")).unwrap_or_default()).into()
    }

    /// The driver's HTTP port, from its log.
    pub fn port(&self) -> u16 {
        eventually("the driver has logged a port that answers", || {
            let logs = self.logs();
            let start = [" port=", "\"port\":"].iter().find_map(|field| Some(logs.rfind(field)? + field.len()))?;
            let port = logs[start..].split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
            std::net::TcpStream::connect(("127.0.0.1", port)).ok().map(|_| port)
        })
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::scrape(&format!("127.0.0.1:{}", self.port()))
    }

    /// What `inspect -o json` lists under `volumes`.
    pub fn inspect(&self) -> Vec<Value> {
        let output = self.command().args(["inspect", "-o", "json"]).output().expect("run inspect");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut report: Value = serde_json::from_slice(&output.stdout).expect("JSON from inspect");
        serde_json::from_value(report["volumes"].take()).expect("a list of volumes")
    }

    /// Sets or removes a label of the rig's Node.
    pub fn label(&self, key: &str, value: Option<&str>) {
        api::patch(&format!("/api/v1/nodes/{}", self.node), &json!({"metadata": {"labels": {key: value}}}));
    }

    /// Creates a pod on the rig's Node, with the service account [`ACCOUNT`].
    pub fn pod(&self, namespace: &Namespace, name: &str) -> RigPod {
        self.pod_from(namespace, PodSpec::new(name).account(ACCOUNT))
    }

    pub fn pod_from(&self, namespace: &Namespace, spec: PodSpec) -> RigPod {
        // With no grace period, a deletion does not wait for a kubelet.
        let spec = spec.with_spec(
            json!({"nodeName": self.node, "tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0}),
        );
        let (pod, account) = (namespace.start(&spec), api::text(&spec.0["spec"]["serviceAccountName"]));
        let token = api::token(&pod.namespace, &account, Some((&pod.name, &pod.uid)));
        let host_root = Files::new(format!("/proc/{}/root", self.host.id()));
        RigPod { pod, account, token, kubelet_dir: self.kubelet_dir.clone(), host_root }
    }

    pub fn channel(&self) -> Channel {
        self.channel.lock().clone()
    }

    pub fn try_publish(&self, volume: &Volume) -> Result<(), Status> {
        let mut request = tonic::Request::new(volume.request.clone());
        request.set_timeout(std::time::Duration::from_secs(120));
        block_on(NodeClient::new(self.channel()).node_publish_volume(request)).map(drop)
    }

    #[track_caller]
    pub fn publish(&self, volume: &Volume) {
        self.try_publish(volume).expect("publish");
    }

    /// Publishes a new volume, named `v`, of a new pod.
    #[track_caller]
    pub fn mount(&self, namespace: &Namespace, pod: &str, attributes: &[(&str, &str)]) -> Volume {
        let volume = self.pod(namespace, pod).volume("v", attributes);
        self.publish(&volume);
        volume
    }

    pub fn try_unpublish(&self, volume: &Volume) -> Result<(), Status> {
        let (volume_id, target_path) = (volume.request.volume_id.clone(), volume.request.target_path.clone());
        let mut request = tonic::Request::new(NodeUnpublishVolumeRequest { volume_id, target_path });
        request.set_timeout(std::time::Duration::from_secs(120));
        block_on(NodeClient::new(self.channel()).node_unpublish_volume(request)).map(drop)
    }

    #[track_caller]
    pub fn unpublish(&self, volume: &Volume) {
        self.try_unpublish(volume).expect("unpublish");
    }

    /// The host's mounts on pods' volumes.
    pub fn mounts(&self) -> Vec<Mount> {
        mounts(self.host.id(), self.kubelet_dir.join("pods"))
    }

    /// Waits until no volume has a mount, a target directory, a watch or a byte of memory.
    #[track_caller]
    pub fn wait_until_empty(&self) {
        assert_eq!(self.mounts(), []);
        let pods = self.kubelet_dir.join("pods");
        assert_eq!(node::run(&["find", &pods.to_string_lossy(), "-mindepth", "5"]), "", "left in kubelet's directory");
        eventually_eq("the driver holds nothing", [0; 4], || {
            let metrics = self.metrics();
            ["volumes", "cached_objects", "watches", "held_bytes"].map(|name| metrics.count(name, &[]))
        });
        eventually_eq("the driver has only its work directory mounted", 1, || mounts(self.pid(), &self.work_dir).len());
    }

    /// Runs `work` on a thread in the host's mount namespace.
    pub fn on_host<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/proc/{}/ns/mnt", self.host.id())).expect("open the host's namespace");
        let enter = || {
            unshare(CloneFlags::CLONE_FS).and_then(|()| setns(namespace, CloneFlags::CLONE_NEWNS)).expect("setns");
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter).join()).unwrap_or_else(|why| std::panic::resume_unwind(why))
    }

    /// Bind-mounts the volume, as a runtime does when it starts a container. The mount lasts until the result is
    /// dropped.
    pub fn container(&self, volume: &Volume) -> Files {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let bind = self.on_host(|| open_tree(rustix::fs::CWD, &volume.request.target_path, flags));
        Files::from_fd(bind.expect("bind the target"))
    }
}

/// Creates a Node that has no kubelet, and a service account with the installed driver's permissions. Returns the
/// account's token. With `as_node`, the token is bound to the Node, so that it may impersonate that Node.
fn register(name: &str, installed: &Value, as_node: bool) -> String {
    let is_installed = |subject: &Value| subject["name"] == *installed && subject["namespace"] == driver::NAMESPACE;
    let labels = json!({
        "topology.kubernetes.io/region": "r1", "topology.kubernetes.io/zone": "z1", "kubernetes.io/hostname": name,
    });
    let spec = json!({"taints": [{"key": "example.com/rig", "effect": "NoSchedule"}]});
    let node = api::create("/api/v1/nodes", &json!({"metadata": {"name": name, "labels": labels}, "spec": spec}));
    let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}]);
    let account = json!({"metadata": {"name": name, "ownerReferences": owners}});
    api::create("/api/v1/namespaces/default/serviceaccounts", &account);
    for binding in api::list(&format!("{BINDINGS}?labelSelector=app.kubernetes.io/name%3Ddownward-csi")) {
        if binding["subjects"].as_array().is_some_and(|subjects| subjects.iter().any(is_installed)) {
            let metadata = json!({"generateName": name, "ownerReferences": owners});
            let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": "default"});
            api::create(BINDINGS, &json!({"metadata": metadata, "roleRef": binding["roleRef"], "subjects": [subject]}));
        }
    }
    eventually("the chart's ClusterRole applies", || {
        api::can("default", name, &json!({"verb": "create", "resource": "events"}))
    });
    let request = json!({"spec": {"boundObjectRef": as_node.then(|| &owners[0])}});
    let answer = api::create(&format!("/api/v1/namespaces/default/serviceaccounts/{name}/token"), &request);
    api::text(&answer["status"]["token"])
}

impl Drop for Rig {
    fn drop(&mut self) {
        drop(self.host.stdin.take());
        for child in self.driver.get_mut().iter_mut().chain([&mut self.host]) {
            let _ = child.kill().and_then(|()| child.wait());
        }
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            eprintln!("the end of the driver's log:\n{}", lines[lines.len().saturating_sub(25)..].join("\n"));
        }
        let _ = api::request("DELETE", &format!("/api/v1/nodes/{}", self.node), &Value::Null);
    }
}
