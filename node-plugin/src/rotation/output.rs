//! The rows as a table, as JSON, and as notes for standard error. No I/O.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::routes::Route;
use super::rows::{Replacement, Row, State};
use super::survey::{Question, Survey};
use crate::{table, word};

/// The version of `-o json`. A new field or a new word does not change it.
const JSON_VERSION: u32 = 1;

/// Two volumes of one container can give the same line, which is then shown once.
pub fn table(rows: &[Row]) -> String {
    let cells =
        |row: &Row| [row.workload.to_string(), row.pod.clone(), row.container.clone(), through(&row.route), state(row)];
    let mut lines = vec![["WORKLOAD", "POD", "CONTAINER", "THROUGH", "STATE"].map(str::to_owned)];
    lines.extend(rows.iter().map(cells));
    lines.dedup();
    table::align(&lines)
}

fn through(route: &Route) -> String {
    match route {
        Route::Driver { refresh: Some(refresh), .. } => format!("volume ({refresh})"),
        Route::BuiltIn { .. } => "built-in volume".to_owned(),
        Route::BuiltInSubPath { .. } => "built-in subPath".to_owned(),
        _ => route_name(route).to_owned(),
    }
}

fn route_name(route: &Route) -> &'static str {
    match route {
        Route::Driver { .. } => "volume",
        Route::BuiltIn { .. } => "builtInVolume",
        Route::BuiltInSubPath { .. } => "builtInSubPath",
        Route::Env => "env",
        Route::EnvFrom => "envFrom",
        Route::ImagePullSecrets => "imagePullSecrets",
        Route::SecretRef { .. } => "secretRef",
    }
}

fn state(row: &Row) -> String {
    match row.replacement {
        Some(Replacement::Done) => format!("{} (replaced)", word(row.state)),
        Some(Replacement::Awaited) if row.state == State::Untracked => "untracked (to be replaced)".to_owned(),
        _ => word(row.state),
    }
}

/// How many rows have each state, such as `2 current, 1 old`.
pub fn summary(rows: &[Row]) -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for row in rows {
        *counts.entry(state(row)).or_default() += 1;
    }
    counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

/// A line for each reason why a row is unknown or a volume is blocked, with the pods that it applies to.
pub fn notes(rows: &[Row]) -> String {
    let mut pods_by_note: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for row in rows {
        let blocked = row.blocked.as_ref().map(|reason| {
            format!("a volume is blocked ({reason}), and cannot take the new value: see `kubectl describe pod`")
        });
        for note in row.cause.clone().into_iter().chain(blocked) {
            pods_by_note.entry(note).or_default().push(&row.pod);
        }
    }
    let line = |(note, mut pods): (String, Vec<&str>)| {
        pods.dedup();
        let others = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
        format!("pod {}{others}: {note}\n", pods[0])
    };
    pods_by_note.into_iter().map(line).collect()
}

/// The document for `-o json`.
pub fn json(question: &Question, survey: &Survey) -> Value {
    let version = survey.version.as_ref();
    let object = without_nulls(json!({
        "kind": question.object.kind,
        "namespace": question.namespace,
        "name": question.object.name,
        "uid": version.map(|version| &version.uid),
        "resourceVersion": version.map(|version| &version.resource_version),
    }));
    json!({"version": JSON_VERSION, "object": object, "holders": Vec::from_iter(survey.rows.iter().map(holder))})
}

fn holder(row: &Row) -> Value {
    let (volume, refresh) = match &row.route {
        Route::Driver { volume, refresh } => (Some(volume), *refresh),
        Route::BuiltIn { volume } | Route::BuiltInSubPath { volume } | Route::SecretRef { volume } => {
            (Some(volume), None)
        }
        Route::Env | Route::EnvFrom | Route::ImagePullSecrets => (None, None),
    };
    without_nulls(json!({
        "workload": row.workload.to_string(),
        "pod": row.pod,
        "podUid": row.pod_uid,
        "terminating": row.is_terminating,
        "node": row.node,
        "container": row.container,
        "through": route_name(&row.route),
        "volume": volume,
        "refresh": refresh,
        "state": row.state,
        "cause": row.cause,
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
