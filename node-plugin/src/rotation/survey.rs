//! One look at the cluster: who uses the object, and what each of them has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use downward_csi_driver::source::ObjectName;
use kube::api::{GetParams, ListParams};

use super::api::{Api, Partial, collection};
use super::drivers::Drivers;
use super::object::{Version, short_name};
use super::permission::Permission;
use super::pod::{Metadata, Pod};
use super::routes;
use super::rows::{Evidence, Row};

/// How often to start again because the object changed meanwhile.
const ATTEMPTS: usize = 5;

/// Which object to ask about, and where.
pub struct Question {
    pub api: Api,
    pub object: ObjectName,
    pub namespace: String,
    pub driver_namespace: String,
}

/// Every use of the object, judged against one version of it.
pub struct Survey {
    /// What the API had both before the pods were listed and after the drivers had answered. `None` if the object does
    /// not exist.
    pub version: Option<Version>,
    pub rows: Vec<Row>,
}

impl Question {
    /// A command's first survey. It refuses a name that neither the API nor any pod knows, since a typing mistake must
    /// not pass for an all-clear.
    pub async fn first_survey(&self) -> anyhow::Result<Survey> {
        let survey = self.survey().await?;
        ensure!(
            survey.version.is_some() || !survey.rows.is_empty(),
            "there is no {} in the namespace {:?}, and no pod there uses one: check the name, and -n",
            short_name(&self.object),
            self.namespace
        );
        Ok(survey)
    }

    pub async fn survey(&self) -> anyhow::Result<Survey> {
        let mut version = self.version().await?;
        for _ in 0..ATTEMPTS {
            let rows = self.rows(version.as_ref()).await?;
            let latest = self.version().await?;
            if latest == version {
                return Ok(Survey { version, rows });
            }
            version = latest;
        }
        bail!("{} changed during each of {ATTEMPTS} attempts: ask again once it is steady", short_name(&self.object))
    }

    async fn version(&self) -> anyhow::Result<Option<Version>> {
        let ObjectName { kind, name } = &self.object;
        let needs = Permission::new("get", kind.resource(), &self.namespace).for_name(name);
        let request = collection("api/v1", &self.namespace, kind.resource()).get_metadata(name, &GetParams::default());
        Ok(self.api.send(request, &needs).await?.map(|object: Partial<Version>| object.metadata))
    }

    async fn rows(&self, version: Option<&Version>) -> anyhow::Result<Vec<Row>> {
        let needs = Permission::new("list", "pods", &self.namespace);
        let pods = collection("api/v1", &self.namespace, "pods");
        let pods: Vec<Pod> = self.api.list(&pods, ListParams::default(), &needs).await?;
        let mut uses = Vec::new();
        for pod in &pods {
            uses.extend(
                routes::of_pod(pod, &self.object).into_iter().map(|(container, route)| (pod, container, route)),
            );
        }

        let mut uids_by_node: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (pod, ..) in uses.iter().filter(|(.., route)| route.is_tracked()) {
            if let Some(node) = &pod.spec.node_name {
                uids_by_node.entry(node).or_default().insert(&pod.metadata.uid);
            }
        }
        let queries = uids_by_node.into_iter().map(|(node, uids)| (node, self.query(version, uids))).collect();
        let drivers = Drivers { api: &self.api, namespace: &self.driver_namespace };
        let replica_sets = self.replica_sets(uses.iter().map(|(pod, ..)| *pod)).await?;
        let answers = drivers.ask(queries).await?;

        let known_write = version.and_then(Version::known_write);
        let evidence = Evidence { known_write, answers: &answers, replica_sets: &replica_sets };
        let mut rows: Vec<_> =
            uses.into_iter().map(|(pod, container, route)| Row::new(pod, container, route, &evidence)).collect();
        rows.sort_by(|a, b| (&a.workload, &a.pod).cmp(&(&b.workload, &b.pod)));
        Ok(rows)
    }

    /// The query string for a driver. Names, UIDs and resourceVersions have no character that a URL would escape.
    fn query(&self, version: Option<&Version>, pod_uids: BTreeSet<&str>) -> String {
        let ObjectName { kind, name } = &self.object;
        let version =
            version.map(|version| format!("&uid={}&resourceVersion={}", version.uid, version.resource_version));
        let pods = Vec::from_iter(pod_uids).join(",");
        format!("kind={kind}&namespace={}&name={name}{}&pods={pods}", self.namespace, version.unwrap_or_default())
    }

    /// The namespace's ReplicaSets, which lead from pods to Deployments. None are read unless one owns a holder.
    async fn replica_sets(&self, holders: impl Iterator<Item = &Pod>) -> anyhow::Result<Vec<Metadata>> {
        if !holders.filter_map(|pod| pod.metadata.controller()).any(|owner| owner.kind == "ReplicaSet") {
            return Ok(Vec::new());
        }
        let needs = Permission::new("list", "replicasets.apps", &self.namespace);
        self.api.list_metadata(&collection("apis/apps/v1", &self.namespace, "replicasets"), &needs).await
    }
}
