//! Formats a survey as a table, as JSON, and as notes for standard error. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use downward_csi_model::pod::Route;
use downward_csi_model::source::ObjectName;
use serde_json::{Value, json};

use super::rows::{Allow, Replacement, Row, State};
use super::scope::{Scope, Survey};
use crate::terminal::{align, word};

/// The version of the `-o json` format. Adding a field or an enum value does not change it.
const JSON_VERSION: u32 = 1;

/// Returns the rows to print, and the number of current rows that are left out.
fn shown<'a>(scope: &Scope, survey: &'a Survey) -> (Vec<&'a Row>, usize) {
    let rows: Vec<_> = survey.rows.iter().filter(|row| scope.is_narrow() || row.state != State::Current).collect();
    let left_out = survey.rows.len() - rows.len();
    (rows, left_out)
}

/// Formats the rows as a table. If two volumes of one container give the same line, it is shown once.
pub fn table(scope: &Scope, survey: &Survey) -> String {
    if survey.rows.is_empty() {
        let place = scope.namespace.as_ref().map_or("the cluster".to_owned(), |name| format!("the namespace {name}"));
        let names = Vec::from_iter(scope.objects.iter().map(ObjectName::short)).join(" or ");
        return format!(
            "No container in {place} uses {}.\n",
            if names.is_empty() { "a Secret or ConfigMap" } else { &names }
        );
    }
    let line = |[namespace, object, rest @ ..]: [String; 7]| {
        let (namespace, object) =
            (scope.namespace.is_none().then_some(namespace), (scope.objects.len() != 1).then_some(object));
        Vec::from_iter(
            namespace.into_iter().chain(object).chain(rest).map(|it| if it.is_empty() { "-".into() } else { it }),
        )
    };
    let cells = |row: &&Row| {
        let object = row.object.as_ref().map(ObjectName::short).unwrap_or_default();
        let Row { namespace, workload, pod, container, .. } = row;
        line([namespace.clone(), object, workload.clone(), pod.clone(), container.clone(), through(row), state(row)])
    };
    let (rows, left_out) = shown(scope, survey);
    let mut lines =
        vec![line(["NAMESPACE", "OBJECT", "WORKLOAD", "POD", "CONTAINER", "THROUGH", "STATE"].map(str::to_owned))];
    lines.extend(rows.iter().map(cells));
    lines.dedup();
    match (rows.is_empty(), scope.is_narrow()) {
        (true, _) => format!("{left_out} current, and none in any other state.\n"),
        (false, true) => align(&lines),
        (false, false) => align(&lines) + &format!("{left_out} current, not shown.\n"),
    }
}

fn through(row: &Row) -> String {
    match (&row.route, row.refresh) {
        (_, Some(refresh)) => format!("volume ({refresh})"),
        (Some(Route::BuiltIn { .. }), _) => "built-in volume".to_owned(),
        (Some(Route::BuiltInSubPath { .. }), _) => "built-in subPath".to_owned(),
        (None, _) => "deleted pod".to_owned(),
        (route, _) => route_name(route.as_ref()).to_owned(),
    }
}

fn route_name(route: Option<&Route>) -> &'static str {
    match route {
        Some(Route::Driver { .. }) => "volume",
        Some(Route::BuiltIn { .. }) => "builtInVolume",
        Some(Route::BuiltInSubPath { .. }) => "builtInSubPath",
        Some(Route::Env) => "env",
        Some(Route::EnvFrom) => "envFrom",
        Some(Route::ImagePullSecrets) => "imagePullSecrets",
        Some(Route::SecretRef { .. }) => "secretRef",
        None => "deletedPod",
    }
}

fn state(row: &Row) -> String {
    match (row.state, row.replacement) {
        (State::Untracked, Some(Replacement::Done)) => "untracked (replaced)".to_owned(),
        (State::Untracked, Some(Replacement::Awaited)) => "untracked (to be replaced)".to_owned(),
        (state, _) => word(state),
    }
}

/// Counts the rows in each state, as in `2 current, 1 old`.
pub fn summary(rows: &[Row]) -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for row in rows {
        *counts.entry(state(row)).or_default() += 1;
    }
    counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

/// Formats the notes that follow the table: the causes of the states, and what the user can do.
pub fn notes(scope: &Scope, survey: &Survey, allow: Allow) -> String {
    let absent = survey.versions.iter().filter(|(_, version)| version.is_none() && scope.is_narrow());
    let mut lines =
        Vec::from_iter(absent.map(|((_, object), _)| format!("{} does not exist", ObjectName::short(object))));
    let mut pods_by_note: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for row in &survey.rows {
        let blocked = row.blocked.map(|reason| {
            format!("a volume is blocked ({}), and cannot take the new value: see `kubectl describe pod`", word(reason))
        });
        let pod = if scope.namespace.is_some() { row.pod.clone() } else { format!("{}/{}", row.namespace, row.pod) };
        for note in row.cause.clone().into_iter().chain(blocked).chain(row.gap.map(|gap| gap.to_string())) {
            pods_by_note.entry(note).or_default().insert(pod.clone());
        }
    }
    lines.extend(pods_by_note.iter().filter_map(|(note, pods)| note_about("pod", pods, note)));
    lines.extend(note_about("node", &survey.lagging, "the driver cannot yet rule out a pod that was deleted by force"));
    lines.extend(note_about(
        "node",
        &survey.unreachable,
        "the driver cannot be asked, so a pod that was deleted by force may still be running there",
    ));
    let has = |state| survey.rows.iter().any(|row| row.state == state && !row.is_catching_up);
    if has(State::Delivered) && !allow.delivered {
        lines.push(DELIVERED.to_owned());
    }
    if has(State::Untracked) && !allow.untracked {
        lines.push(
            "An untracked container may have the old value. If you know that it does not, pass --allow-untracked."
                .into(),
        );
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

const DELIVERED: &str = "A delivered container has the new files, but its program may have read only the old ones. Restart \
                         it. If it reloads by itself, list it in the pod's annotation downward.csi/reloads, or pass \
                         --allow-delivered.";

/// Formats a note about some pods or nodes, naming only the first. Returns `None` if there are no names.
fn note_about<'a>(kind: &str, names: impl IntoIterator<Item = &'a String>, note: &str) -> Option<String> {
    let mut names = names.into_iter();
    let first = names.next()?;
    Some(match names.count() {
        0 => format!("{kind} {first}: {note}"),
        others => format!("{kind} {first} and {others} more: {note}"),
    })
}

/// Builds the document for `-o json`.
pub fn json(scope: &Scope, survey: &Survey) -> Value {
    let object = |namespace: &String, object: &ObjectName| {
        let version = survey.versions.get(&(namespace.clone(), object.clone())).and_then(Option::as_ref);
        without_nulls(json!({
            "kind": object.kind,
            "namespace": namespace,
            "name": object.name,
            "uid": version.map(|version| &version.uid),
            "resourceVersion": version.map(|version| &version.resource_version),
        }))
    };
    let objects: Vec<_> = match &scope.namespace {
        Some(namespace) if scope.is_narrow() => scope.objects.iter().map(|name| object(namespace, name)).collect(),
        _ => survey.versions.keys().map(|(namespace, name)| object(namespace, name)).collect(),
    };
    without_nulls(json!({
        "version": JSON_VERSION,
        "object": objects.first().filter(|_| scope.is_narrow() && objects.len() == 1),
        "objects": objects,
        "holders": Vec::from_iter(shown(scope, survey).0.into_iter().map(holder)),
        "current": survey.rows.iter().filter(|row| row.state == State::Current).count(),
    }))
}

fn holder(row: &Row) -> Value {
    without_nulls(json!({
        "namespace": row.namespace,
        "object": row.object.as_ref().map(ObjectName::short),
        "workload": row.workload,
        "pod": row.pod,
        "podUid": row.pod_uid,
        "terminating": row.is_terminating,
        "node": row.node,
        "container": row.container,
        "through": route_name(row.route.as_ref()),
        "volume": row.volume,
        "refresh": row.refresh,
        "state": row.state,
        "cause": row.cause.clone().or(row.gap.map(|gap| gap.to_string())),
        "blocked": row.blocked,
        "replacement": row.replacement,
    }))
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
