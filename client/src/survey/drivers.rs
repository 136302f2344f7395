//! Queries the drivers of several nodes concurrently for the values that their containers hold.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use downward_csi_model::pod::Pod;
use downward_csi_model::protocol::{Answer, Question, VERSION};
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod as ApiPod;
use kube::api::{AttachParams, ListParams};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, DuplexStream};

use downward_csi_api::collection;
use downward_csi_api::{Api, Permission};

/// The timeout for querying one node. A driver takes up to 5 s when it has to read the object first.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// How many nodes are queried concurrently. Each query uses its own connection to the API server.
const NODES_AT_ONCE: usize = 64;
/// The names that the chart gives to the driver's pods, its container and its loopback port.
const SELECTOR: &str = "app.kubernetes.io/name=downward-csi";
const CONTAINER: &str = "driver";
const PORT: &str = "query";
const OTHER_VERSION: &str = "its version differs from this command's: use the same release of both";

/// The answer of each node's driver, or the reason why there is no answer, by node name.
pub type Answers = BTreeMap<String, Result<Answer, String>>;

/// A client for the installed drivers, which it reaches through the API server with the user's credentials.
pub struct Drivers<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
}

impl Drivers<'_> {
    /// Sends each node its question. Only a missing permission fails the call. Any other failure is recorded as that
    /// node's answer.
    pub async fn ask(&self, questions: BTreeMap<String, Question>) -> anyhow::Result<Answers> {
        // For many nodes, one list of all the driver's pods is quicker than a list for each node.
        let mut all = if questions.len() > NODES_AT_ONCE { Some(self.by_node().await?) } else { None };
        let asked = questions
            .into_iter()
            .map(|(node, question)| (all.as_mut().map(|all| all.remove(&node).unwrap_or_default()), node, question));
        let ask = async |(listed, node, question): (Option<Vec<Pod>>, String, Question)| {
            let body = async {
                let pods = if let Some(pods) = listed { pods } else { self.list(Some(&node)).await? };
                self.ask_pod(pods, &question).await
            };
            let answer = answer(body).await?;
            Ok((node, answer))
        };
        stream::iter(asked).map(ask).buffer_unordered(NODES_AT_ONCE).try_collect().await
    }

    /// Like [`Self::ask`], for every node that has a driver and for which `question` returns a question.
    pub async fn ask_all(&self, question: impl Fn(&str) -> Option<Question>) -> anyhow::Result<Answers> {
        let asked = self.by_node().await?.into_iter().filter_map(|(node, pods)| Some((question(&node)?, node, pods)));
        let ask = async |(question, node, pods)| Ok((node, answer(self.ask_pod(pods, &question)).await?));
        stream::iter(asked).map(ask).buffer_unordered(NODES_AT_ONCE).try_collect().await
    }

    /// Lists all of the driver's pods, by the name of their node.
    async fn by_node(&self) -> anyhow::Result<BTreeMap<String, Vec<Pod>>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for pod in self.list(None).await? {
            if let Some(node) = pod.spec.node_name.clone() {
                by_node.entry(node).or_default().push(pod);
            }
        }
        Ok(by_node)
    }

    /// Sends the question to the driver that serves a node. `pods` are the driver's pods on that node.
    async fn ask_pod(&self, pods: Vec<Pod>, question: &Question) -> anyhow::Result<Vec<u8>> {
        ensure!(
            !pods.is_empty(),
            "it has no pod in the namespace {:?}. If it is installed in another, pass --driver-namespace",
            self.namespace
        );
        let running = pods.into_iter().filter(|pod| pod.status.phase == "Running");
        // During an upgrade a node has two driver pods, and the newer one is on standby until the older one is deleted.
        let serving =
            running.min_by_key(|pod| (pod.metadata.deletion_timestamp.is_some(), pod.metadata.creation_timestamp));
        let pod = serving.context("its pod is not running")?;
        let query = &serde_json::to_string(question)?;
        let name = &pod.metadata.name;
        let mut ports = pod.spec.containers.iter().flat_map(|container| &container.ports);
        match ports.find(|port| port.name == PORT) {
            // A hostNetwork pod shares the node's loopback, where any program could be listening on the port.
            _ if pod.spec.host_network => self.by_exec(name, query).await,
            Some(port) => self.by_port(name, port.container_port, query).await,
            None => self.by_exec(name, query).await,
        }
    }

    /// Lists the driver's pods on one node, or on all nodes.
    async fn list(&self, node: Option<&str>) -> anyhow::Result<Vec<Pod>> {
        let needs = Permission::new("list", "pods", self.namespace).in_viewer_role();
        let mut params = ListParams::default().labels(SELECTOR);
        params.field_selector = node.map(|node| format!("spec.nodeName={node}"));
        Ok(self.api.list(&collection("api/v1", self.namespace, "pods"), params, &needs).await?.items)
    }

    fn pods(&self) -> kube::Api<ApiPod> {
        kube::Api::namespaced(self.api.client.clone(), self.namespace)
    }

    async fn by_port(&self, pod: &str, port: u16, query: &str) -> anyhow::Result<Vec<u8>> {
        let needs = Permission::new("get,create", "pods/portforward", self.namespace).in_viewer_role();
        let forwarded = self.pods().portforward(pod, &[port]).await;
        let mut forwarder = forwarded.map_err(|error| self.api.explain(&error, &needs))?;
        let stream = forwarder.take_stream(port).context("the port was not forwarded")?;
        let failure = forwarder.take_error(port).context("the port was not forwarded")?;
        tokio::select! {
            body = post(stream, query) => body,
            // The container runtime's own error is long, and adds nothing to this message.
            Some(_) = failure => bail!("nothing answers on its port {port}"),
        }
    }

    async fn by_exec(&self, pod: &str, query: &str) -> anyhow::Result<Vec<u8>> {
        let needs = Permission::new("get,create", "pods/exec", self.namespace);
        let params = AttachParams::default().container(CONTAINER).stderr(false);
        let started = self.pods().exec(pod, ["downward-csi", "inspect", "--query", query], &params).await;
        let mut process = started.map_err(|error| self.api.explain(&error, &needs))?;
        let ended = process.take_status().context("the command has no status")?;
        let mut body = Vec::new();
        process.stdout().context("the command has no output")?.read_to_end(&mut body).await?;
        let status = ended.await.context("the connection was lost")?;
        ensure!(
            status.status.as_deref() == Some("Success"),
            "`downward-csi inspect` fails in its pod, or {OTHER_VERSION}"
        );
        Ok(body)
    }
}

/// Waits for a driver's response, with a timeout, and parses it. No error quotes the response.
async fn answer(body: impl Future<Output = anyhow::Result<Vec<u8>>>) -> anyhow::Result<Result<Answer, String>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let read = |body: &[u8]| {
        let is_known = serde_json::from_slice::<Versioned>(body).is_ok_and(|answer| answer.version == VERSION);
        serde_json::from_slice(body).ok().filter(|_| is_known).ok_or(OTHER_VERSION.to_owned())
    };
    Ok(match tokio::time::timeout(TIME_LIMIT, body).await {
        Ok(Ok(body)) => read(&body),
        Ok(Err(error)) if error.is::<Permission>() => return Err(error),
        Ok(Err(error)) => Err(format!("{error:#}")),
        Err(_) => Err(format!("it gave no answer in {TIME_LIMIT:?}")),
    })
}

/// Posts the query over a forwarded connection, and returns the response's body.
async fn post(stream: DuplexStream, query: &str) -> anyhow::Result<Vec<u8>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = http::Request::post("/holders").header(http::header::HOST, "localhost");
    let response = sender.send_request(request.body(query.to_owned())?).await.context("it closed the connection")?;
    ensure!(response.status() != http::StatusCode::METHOD_NOT_ALLOWED, OTHER_VERSION);
    ensure!(response.status().is_success(), "it answered with status {}", response.status());
    Ok(response.into_body().collect().await?.to_bytes().into())
}
