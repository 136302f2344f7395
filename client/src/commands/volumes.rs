//! `downward-csi volumes`: lists the volumes that the driver serves, and why it does not serve the other built-in
//! volumes.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use downward_csi_model::policy::Policy;
use downward_csi_model::spec::{Refresh, Spec};
use downward_csi_model::syntax::yaml::Yaml;
use kube::api::{GetParams, ListParams};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::args::{self, ConnectionArgs, Format};
use crate::adoption::{Choice, LABEL, rules};
use crate::manifest::lookup::{list, text};
use crate::manifest::{Findings, input, pod_specs, sources, workloads};
use crate::terminal::{align, print, word};
use downward_csi_api::collection;
use downward_csi_api::{Api, Partial, Permission};

const NOT_ADOPTED: &str = "it was not adopted when the pod was made: replace the pod. If that does not help, check that \
                           the chart has nodeIdentity and adoption. A volume that a webhook adds is never adopted";

#[derive(clap::Args)]
pub struct Args {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// The output format
    #[arg(short, long, default_value = "table", ignore_case = true)]
    output: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    pod: String,
    volume: String,
    /// `driver` or `kubelet`.
    served_by: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    refresh: Option<Refresh>,
    /// Why the volume is not adopted, if kubelet serves it.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Labelled {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

pub fn run(args: &Args) -> ExitCode {
    args::exit_status(async {
        let (api, namespace) = args.connection.connect(args.all_namespaces, args::Retry::Yes).await?;
        let rows = rows(&api, namespace.as_deref()).await?;
        print(&match args.output {
            Format::Json => serde_json::to_string_pretty(&serde_json::json!({"version": 1, "volumes": rows}))? + "\n",
            Format::Table if rows.is_empty() => "No pod has a built-in volume or a volume of the driver.\n".to_owned(),
            Format::Table => table(&rows, args.all_namespaces),
        })?;
        Ok(0)
    })
}

async fn rows(api: &Api, namespace: Option<&str>) -> anyhow::Result<Vec<Row>> {
    let mut modes = BTreeMap::new();
    if let Some(namespace) = namespace {
        modes.insert(namespace.to_owned(), mode_of(api, namespace).await?);
    }
    let params = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let needs = Permission::new("list", "pods", namespace);
    let pods = api.list::<Box<RawValue>>(&collection("api/v1", namespace, "pods"), params, &needs).await?;
    let mut rows = Vec::new();
    for json in pods.items {
        // The adoption rules work on manifests, so wrap the pod in a list and parse it as one.
        let manifest = format!(r#"{{"kind": "PodList", "items": [{json}]}}"#);
        let documents =
            input::documents(&manifest).map_err(|_| anyhow!("the API server has sent a pod that cannot be read"))?;
        let is_pod_spec = |spec: &Yaml, _: Option<&Yaml>| spec.get("containers").is_some();
        let ignored = &mut Findings::default();
        for pod in documents.iter().flat_map(|document| pod_specs::find("", document, None, is_pod_spec, ignored)) {
            let namespace = pod.object.namespace.unwrap_or_default();
            if !modes.contains_key(namespace) {
                modes.insert(
                    namespace.to_owned(),
                    mode_of(api, namespace).await.unwrap_or_else(|it| Err(format!("{it:#}"))),
                );
            }
            rows.extend(of_pod(&pod, modes[namespace].as_ref().copied().map_err(String::as_str)));
        }
    }
    Ok(rows)
}

/// Returns the refresh mode that the namespace's label asks for. The inner error says why the namespace has no mode.
async fn mode_of(api: &Api, name: &str) -> anyhow::Result<Result<Refresh, String>> {
    let request = collection("api/v1", None, "namespaces").get_metadata(name, &GetParams::default());
    let found: Partial<Labelled> = match api.send(request, &Permission::new("get", "namespaces", name)).await {
        Err(error) if error.is::<Permission>() => {
            return Ok(Err(format!("the pod has no label {LABEL}, and you may not read its namespace's labels")));
        }
        Ok(None) => bail!("there is no namespace {name:?}: check -n"),
        Ok(Some(found)) => found,
        Err(error) => return Err(error),
    };
    Ok(match found.metadata.labels.get(LABEL) {
        None => Err(format!("neither the pod nor its namespace has the label {LABEL}")),
        Some(value) => {
            value.parse().ok().and_then(Choice::refresh).ok_or(format!("the namespace's label {LABEL} is {value:?}"))
        }
    })
}

fn of_pod(pod: &pod_specs::FoundSpec, mode: Result<Refresh, &str>) -> Vec<Row> {
    let row = |volume: &str, served_by, refresh, reason| Row {
        namespace: pod.object.namespace.unwrap_or_default().to_owned(),
        pod: pod.object.name.to_owned(),
        volume: volume.to_owned(),
        served_by,
        refresh,
        reason,
    };
    let (mut rows, names) = (BTreeMap::new(), sources::of(pod.spec));
    let volumes = list(pod.spec, "volumes");
    for (index, volume) in volumes.iter().enumerate().filter(|(_, volume)| workloads::is_own(volume)) {
        let refresh = Spec::parse(workloads::attributes(volume), &Policy::lenient()).ok().map(|spec| spec.refresh);
        rows.insert(index, row(names.authors_name(text(volume, "name")), "driver", refresh, None));
    }
    let why_not = rules::too_large_for_policy(pod.spec).unwrap_or_else(|| NOT_ADOPTED.to_owned());
    for (index, volume, decision) in rules::decisions(pod, mode, &mut Findings::default()) {
        let reason = decision.err().unwrap_or_else(|| why_not.clone());
        rows.insert(index, row(text(volume, "name"), "kubelet", None, Some(reason)));
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| row.served_by);
    rows
}

fn table(rows: &[Row], with_namespace: bool) -> String {
    let head = ["NAMESPACE", "POD", "VOLUME", "SERVED BY", "REASON"].map(str::to_owned);
    let cells = |row: &Row| {
        let mode = row.refresh.map(|refresh| format!(" ({})", word(refresh))).unwrap_or_default();
        let reason = row.reason.clone().unwrap_or_default();
        [row.namespace.clone(), row.pod.clone(), row.volume.clone(), format!("{}{mode}", row.served_by), reason]
    };
    let lines = std::iter::once(head).chain(rows.iter().map(cells));
    align(&Vec::from_iter(lines.map(|line| line[usize::from(!with_namespace)..].to_vec())))
}
