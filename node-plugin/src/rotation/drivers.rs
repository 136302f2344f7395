//! Asks the drivers of several nodes, side by side, what their containers hold.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod as ApiPod;
use kube::api::{AttachParams, ListParams};
use tokio::io::{AsyncReadExt, DuplexStream};

use super::answer::Answer;
use super::api::{Api, collection};
use super::permission::Permission;
use super::pod::Pod;
use super::rows::Answers;

/// The time for one node. A driver takes up to 5 s, when it has to read the object first.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Each node that is being asked takes a connection to the API server.
const NODES_AT_ONCE: usize = 64;
/// The chart's names for the driver's pods, its container, and the port on its loopback.
const SELECTOR: &str = "app.kubernetes.io/name=downward-csi";
const CONTAINER: &str = "driver";
const PORT: &str = "query";
const UPGRADE: &str = "it may be too old to know this query: upgrade the driver";

/// The installed drivers, as the user reaches them.
pub struct Drivers<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
}

impl Drivers<'_> {
    /// Sends each node its query string. Only a missing permission is an error: any other failure is that node's own.
    pub async fn ask(&self, queries: BTreeMap<&str, String>) -> anyhow::Result<Answers> {
        let ask = async |(node, query): (&str, String)| {
            let answer = match tokio::time::timeout(TIME_LIMIT, self.ask_node(node, &query)).await {
                Ok(Ok(body)) => Answer::parse(&body),
                Ok(Err(error)) if error.is::<Permission>() => return Err(error),
                Ok(Err(error)) => Err(format!("{error:#}")),
                Err(_) => Err(format!("it gave no answer in {TIME_LIMIT:?}")),
            };
            Ok((node.to_owned(), answer))
        };
        stream::iter(queries).map(ask).buffer_unordered(NODES_AT_ONCE).try_collect().await
    }

    async fn ask_node(&self, node: &str, query: &str) -> anyhow::Result<Vec<u8>> {
        let pod = self.pod_on(node).await?;
        let name = &pod.metadata.name;
        let mut ports = pod.spec.containers.iter().flat_map(|container| &container.ports);
        match ports.find(|port| port.name == PORT) {
            // The loopback of such a pod is the node's, where any program could be listening on the port.
            _ if pod.spec.host_network => self.by_exec(name, query).await,
            Some(port) => self.by_port(name, port.container_port, query).await,
            // The cure for a pod with no port is to give it one, rather than to let more people into a privileged pod.
            None => match self.by_exec(name, query).await {
                Err(error) if error.is::<Permission>() => {
                    bail!("its pod has no port named {PORT}: upgrade the driver, with the chart's value queryPort set")
                }
                result => result,
            },
        }
    }

    async fn pod_on(&self, node: &str) -> anyhow::Result<Pod> {
        let namespace = self.namespace;
        let needs = Permission::new("list", "pods", namespace).in_viewer_role();
        // The API server's cache is indexed by node. If it is behind, the worst outcome is `unknown`.
        let params = ListParams::default().labels(SELECTOR).fields(&format!("spec.nodeName={node}")).match_any();
        let pods: Vec<Pod> = self.api.list(&collection("api/v1", namespace, "pods"), params, &needs).await?;
        ensure!(
            !pods.is_empty(),
            "it has no pod in the namespace {namespace:?}. If it is installed in another, pass --driver-namespace"
        );
        let running = pods.into_iter().filter(|pod| pod.status.phase == "Running");
        running.min_by_key(|pod| pod.metadata.deletion_timestamp.is_some()).context("its pod is not running")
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
            body = get(stream, query) => body,
            // The runtime's message is long, and says no more than this.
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
        if status.status.as_deref() == Some("Success") {
            return Ok(body);
        }
        // An unknown flag ends the command with status 2.
        let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
        let is_unknown_flag = causes.iter().any(|cause| cause.message.as_deref() == Some("2"));
        bail!(if is_unknown_flag { UPGRADE } else { "`downward-csi inspect` fails in its pod" })
    }
}

/// Makes the one HTTP request of a forwarded connection, and gives the response's body.
async fn get(stream: DuplexStream, query: &str) -> anyhow::Result<Vec<u8>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = http::Request::get(format!("/holders?{query}")).header(http::header::HOST, "localhost");
    let response = sender.send_request(request.body(String::new())?).await.context("it closed the connection")?;
    ensure!(response.status().is_success(), "it answered with status {}", response.status());
    Ok(response.into_body().collect().await?.to_bytes().into())
}
