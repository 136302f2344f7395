//! Takes a survey of the cluster: which containers use the objects, and whether each has the newest value.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{bail, ensure};
use downward_csi_model::pod::{self, Pod, Use};
use downward_csi_model::protocol::{Question, Seen};
use downward_csi_model::source::{self, ObjectName};
use kube::api::ListParams;

use super::drivers::{Answers, Drivers};
use super::rows::{Allow, Conclusion, Evidence, Row, State};
use super::versions::{self, Key, Version, Versions};
use super::workload::ReplicaSets;
use crate::spelling;
use downward_csi_api::collection;
use downward_csi_api::{Api, Listed, Permission};

/// The most attempts at a survey. It is repeated if an object changed during it, or if a driver had not yet heard of a
/// pod's deletion.
const ATTEMPTS: usize = 5;
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The objects and the namespace that a survey covers, and the cluster to read them from.
pub struct Scope {
    pub api: Api,
    /// The objects to survey. If this is empty, the survey covers every object that the pods use.
    pub objects: Vec<ObjectName>,
    /// The namespace, or `None` for all namespaces.
    pub namespace: Option<String>,
    pub driver_namespace: String,
}

/// The result of a survey: every use of the objects, each compared with one version of its object.
pub struct Survey {
    /// The version of each object that the user or a driver could read. It is `None` for an object that does not exist.
    pub versions: BTreeMap<Key, Option<source::Version>>,
    pub rows: Vec<Row>,
    pub pods: Vec<Pod>,
    pub replica_sets: ReplicaSets,
    /// The nodes whose drivers may have missed a pod that was deleted by force.
    pub lagging: Vec<String>,
    /// The nodes that have no row, and whose drivers could not be asked about pods that were deleted by force.
    pub unreachable: Vec<String>,
    /// The objects that changed during the survey.
    changed: BTreeSet<Key>,
}

impl Survey {
    /// Returns the worst conclusion of any row. A lagging node counts as [`Conclusion::Behind`].
    pub fn conclusion(&self, allow: Allow) -> Conclusion {
        let of_rows = self.rows.iter().map(|row| row.conclusion(allow));
        of_rows.chain(self.lagging.first().map(|_| Conclusion::Behind)).max().unwrap_or(Conclusion::Clear)
    }
}

impl Scope {
    /// True if the user has named specific objects in one namespace. Otherwise there can be thousands of rows.
    pub fn is_narrow(&self) -> bool {
        !self.objects.is_empty() && self.namespace.is_some()
    }

    pub fn drivers(&self) -> Drivers<'_> {
        Drivers { api: &self.api, namespace: &self.driver_namespace }
    }

    /// Takes a command's first survey. Fails if an object neither exists nor is used by a pod, so that a typo cannot be
    /// mistaken for a success.
    pub async fn first_survey(&self) -> anyhow::Result<Survey> {
        let survey = self.consistent_survey(true).await?;
        for object in &self.objects {
            let exists = survey.versions.iter().any(|((_, name), version)| name == object && version.is_some());
            let is_used = survey.rows.iter().any(|row| row.object.as_ref().is_none_or(|own| own == object));
            let object = ObjectName::short(object);
            let suggestion = || spelling::suggestion(&object, spelling::used_by(&survey.pods));
            match &self.namespace {
                _ if exists || is_used => {}
                Some(namespace) => bail!(
                    "there is no {object} in the namespace {namespace:?}, and no pod there uses one: check the name, and -n.{}",
                    suggestion()
                ),
                None => bail!("no pod in any namespace uses a {object}: check the name.{}", suggestion()),
            }
        }
        if let Some(namespace) = self.namespace.as_ref().filter(|_| self.objects.is_empty()) {
            let is_empty = survey.pods.is_empty() && survey.rows.is_empty();
            ensure!(!is_empty, "there is no pod in the namespace {namespace:?}: check -n");
        }
        Ok(survey)
    }

    pub async fn survey(&self) -> anyhow::Result<Survey> {
        self.consistent_survey(false).await
    }

    /// Takes a survey, and repeats it if an object changed meanwhile or a driver was lagging.
    async fn consistent_survey(&self, is_first: bool) -> anyhow::Result<Survey> {
        let mut survey = self.survey_once(is_first).await?;
        // In a broad survey some objects may never stop changing, so it gets only one retry.
        for _ in 1..if self.is_narrow() { ATTEMPTS } else { 2 } {
            if survey.changed.is_empty() && survey.lagging.is_empty() {
                break;
            }
            tokio::time::sleep(RETRY_DELAY).await;
            survey = self.survey_once(is_first).await?;
        }
        if let Some((_, object)) = survey.changed.first().filter(|_| self.is_narrow()) {
            bail!(
                "{} changed during each of {ATTEMPTS} attempts: try again when it has stopped changing",
                ObjectName::short(object)
            );
        }
        for row in &mut survey.rows {
            let key = row.object.clone().map(|object| (row.namespace.clone(), object));
            if let Some((_, object)) = key.filter(|key| survey.changed.contains(key)) {
                row.state = State::Unknown;
                row.cause =
                    Some(format!("{} keeps changing: try again when it has stopped", ObjectName::short(&object)));
            }
        }
        Ok(survey)
    }

    /// Makes one attempt at a survey.
    ///
    /// 1. Reads the objects' versions, and lists the pods.
    /// 2. Queries the drivers of the nodes on which an object is used.
    /// 3. Asks all other drivers for pods that were deleted by force. A repeated survey skips this step while a row is
    ///    old or unknown, since the wait would continue anyway.
    /// 4. Reads the versions again, to detect a change during the survey.
    async fn survey_once(&self, is_first: bool) -> anyhow::Result<Survey> {
        let named = self.namespace.iter().flat_map(|it| self.objects.iter().map(|object| (it.clone(), object.clone())));
        let mut versions = versions::read(&self.api, named).await?;
        let Listed { items: pods, resource_version: listed_at } = self.pods().await?;
        let blank = Question {
            namespace: self.namespace.clone(),
            objects: self.objects.clone(),
            listed_at,
            ..Question::default()
        };
        let is_asked = |used: &Use| used.object.as_ref().is_none_or(|object| blank.is_about(object));
        let uses: Vec<_> = pods
            .iter()
            .flat_map(|pod| pod::all(pod).into_iter().filter(is_asked).map(move |used| (pod, used)))
            .collect();
        let unread = uses.iter().filter_map(|(pod, used)| key_of(pod, used)).filter(|key| !versions.contains_key(key));
        versions.extend(versions::read(&self.api, BTreeSet::from_iter(unread)).await?);

        let mut uids = HashMap::<&str, Vec<String>>::new();
        for (node, pod) in pods.iter().filter_map(|pod| Some((pod.spec.node_name.as_deref()?, pod))) {
            uids.entry(node).or_default().push(pod.metadata.uid.clone());
        }
        let question = |node: &str| Question { pods: uids.get(node).cloned().unwrap_or_default(), ..blank.clone() };
        let replica_sets = self.replica_sets(uses.iter().map(|(pod, _)| *pod)).await?;
        let mut answers = self.drivers().ask(questions(&uses, &versions, question)).await?;
        let evidence = Evidence::new(&versions, &answers, &replica_sets);
        let mut rows: Vec<_> = uses.iter().map(|(pod, used)| evidence.row(pod, used)).collect();

        let mut unreachable = Vec::new();
        if is_first || !rows.iter().any(|row| matches!(row.state, State::Old | State::Unknown)) {
            let others = self.drivers().ask_all(|node| (!answers.contains_key(node)).then(|| question(node))).await?;
            unreachable.extend(others.iter().filter(|(_, answer)| answer.is_err()).map(|(node, _)| node.clone()));
            answers.extend(others);
        }
        let answered = || answers.iter().filter_map(|(node, answer)| Some((node, answer.as_ref().ok()?)));
        for (node, answer) in answered() {
            rows.extend(answer.strays.iter().flat_map(|stray| Row::of_stray(node, stray)));
        }
        rows.sort_by(|a, b| {
            (&a.namespace, &a.object, &a.workload, &a.pod).cmp(&(&b.namespace, &b.object, &b.workload, &b.pod))
        });
        let lagging = answered().filter(|(_, answer)| answer.is_lagging).map(|(node, _)| node.clone()).collect();

        self.require_permissions(&versions, &rows)?;
        let readable = versions.iter().filter(|(_, version)| version.is_ok()).map(|(key, _)| key.clone());
        let (versions, changed) = compare_versions(&versions, &versions::read(&self.api, readable).await?, &answers);
        Ok(Survey { versions, rows, pods, replica_sets, lagging, unreachable, changed })
    }

    async fn pods(&self) -> anyhow::Result<Listed<Pod>> {
        let namespace = self.namespace.as_deref();
        let needs = Permission::new("list", "pods", namespace);
        self.api.list(&collection("api/v1", namespace, "pods"), ListParams::default(), &needs).await
    }

    /// Lists the survey's pods again. The rows stay as they are, since no driver is queried.
    pub async fn list_pods_again(&self, survey: &mut Survey) -> anyhow::Result<()> {
        let pods = self.pods().await?.items;
        let is_known = |pod: &Pod| pod.metadata.controller().is_none_or(|it| survey.replica_sets.contains_key(&it.uid));
        if !survey.replica_sets.is_empty() {
            let more = self.replica_sets(pods.iter().filter(|pod| !is_known(pod))).await?;
            survey.replica_sets.extend(more);
        }
        survey.pods = pods;
        Ok(())
    }

    /// Fails if the user may not read a named object, and no driver can stand in. That is so when the object has no
    /// row, and must be shown to exist, or when a row depends on the time of the object's last write.
    fn require_permissions(&self, versions: &Versions, rows: &[Row]) -> Result<(), Permission> {
        for ((_, object), version) in versions.iter().filter(|_| self.is_narrow()) {
            let own: Vec<_> = rows.iter().filter(|row| row.object.as_ref() == Some(object)).collect();
            if own.is_empty() || own.iter().any(|row| row.gap.is_some()) {
                version.as_ref().map_err(Permission::clone)?;
            }
        }
        Ok(())
    }

    /// Returns the ReplicaSets by UID, to find the Deployment of a pod. Reads nothing unless a ReplicaSet owns one of
    /// `holders`.
    async fn replica_sets(&self, holders: impl Iterator<Item = &Pod>) -> anyhow::Result<ReplicaSets> {
        if !holders.filter_map(|pod| pod.metadata.controller()).any(|owner| owner.kind == "ReplicaSet") {
            return Ok(HashMap::new());
        }
        let namespace = self.namespace.as_deref();
        let needs = Permission::new("list", "replicasets.apps", namespace);
        let all = self.api.list_metadata(&collection("apis/apps/v1", namespace, "replicasets"), &needs).await?;
        Ok(all.into_iter().map(|metadata| (metadata.uid.clone(), metadata)).collect())
    }
}

fn key_of(pod: &Pod, used: &Use) -> Option<Key> {
    Some((pod.metadata.namespace.clone(), used.object.clone()?))
}

/// Builds a question for each node whose driver can check some use. It carries the versions of the objects that are
/// used on that node.
fn questions(
    uses: &[(&Pod, Use)],
    versions: &Versions,
    blank: impl Fn(&str) -> Question,
) -> BTreeMap<String, Question> {
    let mut keys = BTreeMap::<&str, BTreeSet<Key>>::new();
    for (pod, used) in uses.iter().filter(|(_, used)| used.route.reaches_container()) {
        if let Some(node) = &pod.spec.node_name {
            keys.entry(node).or_default().extend(key_of(pod, used));
        }
    }
    let seen = |key: Key| {
        let version = versions.get(&key)?.as_ref().ok()?.as_ref().map(Version::id);
        Some(Seen { namespace: key.0, object: key.1, version })
    };
    let question = |(node, keys): (&str, BTreeSet<Key>)| {
        (node.to_owned(), Question { versions: keys.into_iter().filter_map(seen).collect(), ..blank(node) })
    };
    keys.into_iter().map(question).collect()
}

/// Compares the versions that the two reads and the drivers saw. Returns the version of each object, and the objects
/// for which more than one version was seen.
fn compare_versions(
    before: &Versions,
    after: &Versions,
    answers: &Answers,
) -> (BTreeMap<Key, Option<source::Version>>, BTreeSet<Key>) {
    let own = before
        .iter()
        .chain(after)
        .filter_map(|(key, it)| Some((key.clone(), it.as_ref().ok()?.as_ref().map(Version::id))));
    let by_drivers = answers.values().flatten().flat_map(|answer| &answer.versions);
    let by_drivers = by_drivers.map(|seen| ((seen.namespace.clone(), seen.object.clone()), seen.version.clone()));
    let (mut versions, mut changed) = (BTreeMap::new(), BTreeSet::new());
    for (key, version) in own.chain(by_drivers) {
        if versions.insert(key.clone(), version.clone()).is_some_and(|other| other != version) {
            changed.insert(key);
        }
    }
    (versions, changed)
}
