//! A pod that has been created, and its containers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::cluster::nodes::{NODE_1, Node};
use crate::cluster::{api, node};
use crate::support::files::{Files, Mount};
use crate::support::wait::eventually;

const TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

#[derive(Clone, Debug)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    first_container: String,
    /// The pod's node. `None` if the pod had not been scheduled yet, or if it is on a rig.
    bound_to: Option<Node>,
    /// Maps the name of each adopted volume to the name of the CSI volume that replaces it.
    adopted: BTreeMap<String, String>,
}

/// One run of a container. It derefs to the root directory that the container sees.
#[derive(Clone, Debug)]
pub struct Container {
    pub id: String,
    pub pid: u32,
    root: Files,
}

impl std::ops::Deref for Container {
    type Target = Files;
    fn deref(&self) -> &Files {
        &self.root
    }
}

impl Container {
    /// The environment that the container's first process started with.
    pub fn variables(&self) -> BTreeMap<String, String> {
        // Until the runtime has run the container's program, the process is the runtime's own.
        eventually("the container's program runs", || {
            let text = std::fs::read_to_string(format!("/proc/{}/environ", self.pid)).ok()?;
            let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
            let variables: BTreeMap<_, _> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            variables.contains_key("HOSTNAME").then_some(variables)
        })
    }

    /// Sends SIGKILL, and waits for the exit.
    pub fn kill(&self) {
        node::signal(self.pid, Signal::SIGKILL);
        eventually("the container has exited", || !node::is_running(self.pid));
    }
}

impl Pod {
    pub fn from_object(pod: &Value) -> Self {
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| api::text(&pod["metadata"][field]));
        let first_container = api::text(&pod["spec"]["containers"][0]["name"]);
        let bound_to = Node::all().find(|node| pod["spec"]["nodeName"] == node.name);
        let adopted = pod["spec"]["volumes"].as_array().into_iter().flatten().filter_map(|volume| {
            let name = volume["name"].as_str().filter(|name| name.starts_with("downward-"))?;
            Some((volume["csi"]["volumeAttributes"]["from"].as_str()?.to_owned(), name.to_owned()))
        });
        Self { namespace, name, uid, first_container, bound_to, adopted: adopted.collect() }
    }

    /// The node that runs the pod, or `node-1` while none does. This works while the API server is down.
    pub fn node(&self) -> Node {
        let has_directory = |node: &Node| node.path(self.directory_on_its_node()).exists();
        self.bound_to.or_else(|| Node::all().find(has_directory)).unwrap_or(NODE_1)
    }

    /// The pod's URL path.
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    pub fn object(&self) -> Value {
        api::get(&self.path())
    }

    /// The named container if it runs now. This asks the runtime, and so works while the API server is down.
    pub fn running(&self, name: &str) -> Option<Container> {
        // Kubelet keeps a directory for each container of a pod. Checking it is the quickest way to find that the
        // container was never created.
        self.directory().join("containers").join(name).metadata().ok()?;
        let prefix = format!("{}_{}_{name}-", self.name, self.namespace);
        let tasks = self.node().path(TASKS);
        std::fs::read_dir(self.node().path("/var/log/containers")).ok()?.flatten().find_map(|link| {
            let id = link.file_name().to_str()?.strip_prefix(&prefix)?.strip_suffix(".log")?.to_owned();
            let pid = std::fs::read_to_string(tasks.join(&id).join("init.pid")).ok()?.parse().ok()?;
            node::is_running(pid).then(|| Container { id, pid, root: Files::new(format!("/proc/{pid}/root")) })
        })
    }

    /// The named container, once it runs.
    #[track_caller]
    pub fn container(&self, name: &str) -> Container {
        eventually(&format!("{name} of {}/{} runs", self.namespace, self.name), || self.running(name))
    }

    /// The first container, once it runs.
    #[track_caller]
    pub fn main(&self) -> Container {
        self.container(&self.first_container)
    }

    /// Whether kubelet has ever created a container of the pod.
    pub fn has_started(&self) -> bool {
        self.directory().join("containers").exists()
    }

    /// Kills the first container, and returns its next run.
    #[track_caller]
    pub fn restart(&self) -> Container {
        self.restart_container(&self.first_container)
    }

    #[track_caller]
    pub fn restart_container(&self, name: &str) -> Container {
        self.container(name).kill();
        let mut last_sync = std::time::Instant::now();
        eventually(&format!("{name} of {}/{} has restarted", self.namespace, self.name), || {
            // After its back-off, kubelet would not look at the pod again for 10 s or more.
            if last_sync.elapsed().as_millis() > 1500 {
                self.republish();
                last_sync = std::time::Instant::now();
            }
            self.running(name)
        })
    }

    /// Makes kubelet sync the pod soon, which publishes its volumes again. Without the API server it does nothing.
    pub fn republish(&self) {
        let patch = json!({"metadata": {"annotations": {"example.com/sync": fastrand::u64(..).to_string()}}});
        let _ = api::request("PATCH", &self.path(), &patch);
    }

    /// Runs a script in the first container, as its user.
    pub fn exec(&self, script: &str) -> Result<String, String> {
        self.exec_in(&self.first_container, &["sh", "-c", script])
    }

    pub fn exec_in(&self, container: &str, command: &[&str]) -> Result<String, String> {
        let id = self.container(container).id;
        let exec_id = fastrand::u64(..).to_string();
        self.node().try_run(&[&["ctr", "-n", "k8s.io", "tasks", "exec", "--exec-id", &exec_id, &id], command].concat())
    }

    /// The output of the first container's current run.
    pub fn logs(&self) -> String {
        match api::get(&format!("{}/log?container={}", self.path(), self.first_container)) {
            Value::String(text) => text,
            one_json_line => one_json_line.to_string(),
        }
    }

    /// Kubelet's directory for the pod, as the harness reaches it.
    pub fn directory(&self) -> PathBuf {
        self.node().path(self.directory_on_its_node())
    }

    fn directory_on_its_node(&self) -> PathBuf {
        Path::new(node::KUBELET_DIR).join("pods").join(&self.uid)
    }

    /// The volume's target directory on the node. A container that started now would get these files.
    pub fn target(&self, volume: &str) -> Files {
        let volume = self.adopted.get(volume).map_or(volume, String::as_str);
        Files::new(self.directory().join(format!("volumes/kubernetes.io~csi/{volume}/mount")))
    }

    /// One of the pod's `emptyDir` volumes, on the node.
    pub fn empty_dir(&self, volume: &str) -> Files {
        Files::new(self.directory().join("volumes/kubernetes.io~empty-dir").join(volume))
    }

    /// The node's mounts in the pod's directory.
    pub fn mounts(&self) -> Vec<Mount> {
        self.node().mounts(self.directory_on_its_node())
    }

    /// The pod's Events, from kubelet and from the driver.
    pub fn events(&self) -> Vec<Value> {
        let selector = format!("fieldSelector=involvedObject.uid%3D{}", self.uid);
        api::list(&format!("/api/v1/namespaces/{}/events?{selector}", self.namespace))
    }

    pub fn driver_events(&self) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["source"]["component"] == "downward.csi").collect()
    }

    /// Waits for an Event with this reason whose message has all of `words`, and returns the message.
    #[track_caller]
    pub fn wait_for_event(&self, reason: &str, words: &[&str]) -> String {
        eventually(&format!("{}/{} has a {reason} Event with {words:?}", self.namespace, self.name), || {
            let events = self.events().into_iter().filter(|event| event["reason"] == reason);
            let messages: Vec<_> = events.map(|event| api::text(&event["message"])).collect();
            let found = messages.iter().find(|message| words.iter().all(|word| message.contains(word)));
            found.cloned().ok_or_else(|| format!("it has {messages:?}"))
        })
    }

    /// Deletes the pod, and does not wait for it to go.
    pub fn delete(&self) {
        api::delete(&self.path());
    }

    /// Waits until the API server has forgotten the pod and kubelet has removed its directory.
    #[track_caller]
    pub fn wait_until_gone(&self) {
        eventually(&format!("the directory of {} is gone", self.name), || !self.directory().exists());
        eventually(&format!("{} is gone", self.name), || {
            api::find(&self.path()).is_none_or(|pod| pod["metadata"]["uid"] != self.uid)
        });
    }
}
