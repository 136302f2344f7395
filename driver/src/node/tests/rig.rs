//! A driver on one node, for which the test acts as kubelet. The tests use the namespace `shop` and its Secret `db`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::call::{Call, Target};
use downward_csi_model::policy::Policy;
use downward_csi_model::protocol::Reason;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::store::Memory;
use crate::budget::Budget;
use crate::cluster::Cluster;
use crate::containers::tests::proc::Proc;
use crate::containers::{Runtime, Scanner};
use crate::context::{Context, FILE_WORK};
use crate::fake_api::{DRIVER_TOKEN, Key, NODE, Role, Server, World};
use crate::kube::{Endpoint, NodeIdentity, OwnToken};
use crate::metrics::Metrics;
use crate::node::volumes::Volumes;
use crate::store::{Histories, Inherited, PodDirectories};
use crate::turns::Threads;
use crate::volumes::{Error, State};

/// How long a publish waits.
pub const WAIT: Duration = Duration::from_secs(110);

pub struct Node {
    pub world: Arc<Mutex<World>>,
    pub store: Arc<Memory>,
    pub proc: Arc<Proc>,
    pub volumes: Arc<Volumes>,
    identity: NodeIdentity,
}

/// The one volume of a pod.
#[derive(Clone)]
pub struct Volume {
    pub target: Target,
    context: HashMap<String, String>,
}

impl Volume {
    /// Another volume of the same pod, with the same attributes.
    pub fn beside(&self, name: &str) -> Self {
        Self { target: self.target.beside(name), context: self.context.clone() }
    }

    /// Removes the token, as kubelet does when the CSIDriver requests no tokens.
    pub fn without_token(mut self) -> Self {
        self.context.remove("csi.storage.k8s.io/serviceAccount.tokens");
        self
    }
}

pub fn db() -> Key {
    Key::new("secrets", "shop", "db")
}

pub async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

impl Node {
    pub fn new() -> Self {
        Self::with(Policy::default(), NodeIdentity::Off)
    }

    pub fn with(policy: Policy, identity: NodeIdentity) -> Self {
        fastrand::seed(1);
        let mut world = World::default();
        world.set_zone("z1");
        world.put(&db(), "v1", "");
        Self::start(Arc::new(Mutex::new(world)), Arc::default(), Arc::new(Proc::new()), policy, identity)
    }

    fn start(
        world: Arc<Mutex<World>>,
        store: Arc<Memory>,
        proc: Arc<Proc>,
        policy: Policy,
        identity: NodeIdentity,
    ) -> Self {
        let endpoint =
            Endpoint { transport: Arc::new(Server(world.clone())), token: OwnToken::Fixed(DRIVER_TOKEN.into()) };
        let budget = Budget::new(policy.limits);
        let metrics = Metrics::default();
        let cluster = Cluster::start(endpoint, NODE, identity, &policy, budget.clone(), &metrics);
        let mounted = store.0.lock().mounted.clone().into_iter();
        let inherited = mounted.map(|(target, snapshot)| Inherited { target, meta: Some(snapshot.meta) }).collect();
        let context = Context {
            policy,
            cluster,
            storage: store.clone(),
            threads: Threads::new(FILE_WORK),
            budget,
            metrics,
            gathers: Mutex::new(0),
            reservations: Default::default(),
            scanner: Scanner::new(proc.processes()),
            runtime: Runtime::new(proc.pods_dir().into(), None),
            pod_directories: PodDirectories::new(Path::new(&proc.pods_dir())),
            histories: Arc::new(Histories::open(None)),
            snapshot_replaced: Default::default(),
            containers_unsure: Default::default(),
            containers_behind: Default::default(),
        };
        Self {
            volumes: Volumes::new("/kubelet".into(), context, inherited, false, async {}),
            world,
            store,
            proc,
            identity,
        }
    }

    /// Stops the driver, and starts another on the same store.
    pub async fn restart(self) -> Self {
        self.volumes.stop().await;
        Self::start(self.world, self.store, self.proc, self.volumes.context.policy.clone(), self.identity)
    }

    /// Creates a pod whose name and UID are `name`.
    pub fn pod(&self, name: &str, attributes: &[(&str, &str)]) -> Volume {
        self.pod_in("shop", name, attributes)
    }

    pub fn pod_in(&self, namespace: &str, name: &str, attributes: &[(&str, &str)]) -> Volume {
        let account = (namespace.to_owned(), "web".to_owned());
        let mut world = self.world.lock();
        world.create_pod(name, &account);
        world.roles.entry(account.clone()).or_insert(Role::Full);
        world.tokens.insert(name.to_owned(), account);
        let tokens = json!({"": {"token": name, "expirationTimestamp": "2999-01-01T00:00:00Z"}}).to_string();
        let from_kubelet = [
            ("pod.name", name),
            ("pod.uid", name),
            ("pod.namespace", namespace),
            ("serviceAccount.name", "web"),
            ("serviceAccount.tokens", &tokens),
            ("ephemeral", "true"),
        ];
        let from_kubelet = from_kubelet.map(|(key, value)| (format!("csi.storage.k8s.io/{key}"), value.to_owned()));
        let path = format!("/kubelet/pods/{name}/volumes/kubernetes.io~csi/v/mount");
        Volume {
            target: Target::parse(Path::new("/kubelet"), &path).unwrap(),
            context: attributes.iter().map(|&(key, value)| (key.into(), value.into())).chain(from_kubelet).collect(),
        }
    }

    pub fn publish(&self, volume: &Volume) -> impl Future<Output = Result<(), Error>> + use<> {
        let (volumes, Volume { target, context }) = (self.volumes.clone(), volume.clone());
        async move {
            let call = Call { context: &context, secrets: &HashMap::new(), read_only: true, mount_group: "" };
            volumes.publish(&target.path().to_string_lossy(), &call, Instant::now() + WAIT).await
        }
    }

    /// Publishes the volume of a new pod, and gives its watches time to open.
    pub async fn mount(&self, name: &str, attributes: &[(&str, &str)]) -> Volume {
        let volume = self.pod(name, attributes);
        self.publish(&volume).await.unwrap();
        seconds(2).await;
        volume
    }

    pub fn text(&self, volume: &Volume, path: &str) -> String {
        String::from_utf8_lossy(self.store.0.lock().mounted[&volume.target].tree.files[path].content.bytes()).into()
    }

    pub fn installs(&self) -> usize {
        self.store.0.lock().installs
    }

    /// Returns each volume's state and reason, as `inspect` shows them.
    pub fn states(&self) -> Vec<(State, Option<Reason>)> {
        let volumes = self.volumes.report().volumes.into_iter();
        volumes.map(|volume| (volume.state, volume.blocked.map(|blocked| blocked.reason))).collect()
    }

    /// Returns the given field of each Event posted so far.
    pub fn events(&self, field: &str) -> Vec<String> {
        let field = |event: &String| serde_json::from_str::<Value>(event).unwrap()[field].as_str().unwrap().to_owned();
        self.world.lock().events.iter().map(field).collect()
    }
}
