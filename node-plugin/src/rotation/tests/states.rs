use super::*;
use crate::rotation::object::Version;
use crate::rotation::rows::{State, Verdict};

fn tracked() -> Value {
    pod(json!([driver_volume(json!({"secrets": "db"}))]))
}

fn only(rows: Vec<Row>) -> Row {
    let [row] = rows.try_into().unwrap();
    row
}

fn says(state: &str) -> Answers {
    answered(json!({"containers": [{"name": "main", "state": state, "ofALaterRelease": true}]}))
}

#[test]
fn the_drivers_word_stands_whenever_the_container_started() {
    assert_eq!(only(rows(&tracked(), &says("current"))).state, State::Current);
    let mut started_later = tracked();
    started_later["status"]["containerStatuses"][0]["state"]["running"]["startedAt"] = AFTER.into();
    assert_eq!(only(rows(&started_later, &says("old"))).state, State::Old);
}

#[test]
fn whatever_the_driver_does_not_show_is_unknown_with_a_cause() {
    let with_body = |body: &str| Answers::from([("n1".to_owned(), Answer::parse(body.as_bytes()))]);
    let current = r#""volumes": [{"name": "v", "containers": [{"name": "main", "state": "current"}]}]"#;
    for (answers, cause) in [
        (Answers::new(), "was not asked"),
        (Answers::from([("n1".to_owned(), Err("it is away".to_owned()))]), "the driver on n1: it is away"),
        (with_body("<html>"), "a form that this command does not know"),
        (with_body(&format!(r#"{{"version": 2, "pods": [{{"uid": "u1", {current}}}]}}"#)), "does not know"),
        (with_body(&format!(r#"{{"version": 1, "pods": [{{"uid": "u2", {current}}}]}}"#)), "does not list the volume"),
        (answered(json!({"containers": [{"name": "other", "state": "current"}]})), "does not say"),
        (says("fresh"), "does not say"),
        (answered(json!({"containers": [{"name": "main", "state": "unknown", "cause": "why"}]})), "cannot tell: why"),
    ] {
        let row = only(rows(&tracked(), &answers));
        assert_eq!(row.state, State::Unknown, "{answers:?}");
        assert!(row.cause.as_ref().unwrap().contains(cause), "{row:?}");
    }
}

#[test]
fn a_pod_with_no_node_will_get_the_current_value() {
    let mut pod = tracked();
    pod["spec"]["nodeName"].take();
    assert_eq!(only(rows(&pod, &Answers::new())).state, State::Current);
}

#[test]
fn a_timestamp_can_show_old_and_never_current() {
    let mut sub_path = pod(json!([{"name": "v", "secret": {"secretName": "db"}}]));
    let whole = sub_path.clone();
    sub_path["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = "password".into();
    for mut pod in [pod_with_env(), sub_path] {
        for (state, expected) in [
            (json!({"running": {"startedAt": BEFORE}}), State::Old),
            (json!({"running": {"startedAt": WRITE}}), State::Untracked),
            (json!({"running": {"startedAt": AFTER}}), State::Untracked),
            (json!({"terminated": {"exitCode": 1, "startedAt": BEFORE}}), State::Untracked),
            (json!({"waiting": {}}), State::Untracked),
        ] {
            pod["status"]["containerStatuses"][0]["state"] = state;
            assert_eq!(only(rows(&pod, &Answers::new())).state, expected, "{pod}");
        }
    }
    assert_eq!(only(rows(&whole, &Answers::new())).state, State::Untracked, "kubelet updates a whole volume");
}

#[test]
fn a_known_write_is_the_creation_or_that_of_a_client_that_owns_data() {
    let known_write = |entries: Value| {
        let metadata =
            json!({"uid": "u", "resourceVersion": "1", "creationTimestamp": BEFORE, "managedFields": entries});
        serde_json::from_value::<Version>(metadata).unwrap().known_write().unwrap().to_string()
    };
    let labeller = json!({"time": AFTER, "fieldsV1": {"f:metadata": {}}});
    assert_eq!(known_write(json!([])), BEFORE);
    assert_eq!(known_write(json!([labeller, {"fieldsV1": {"f:data": {}}}])), BEFORE);
    for field in ["f:data", "f:binaryData", "f:stringData"] {
        assert_eq!(known_write(json!([{"time": WRITE, "fieldsV1": {field: {}}}, labeller])), WRITE);
    }
}

#[test]
fn the_worst_row_gives_the_exit_status() {
    use State::*;
    for (states, status, allowing_untracked) in [
        (&[][..], 0, 0),
        (&[Current], 0, 0),
        (&[Untracked, Current], 3, 0),
        (&[Current, Old, Untracked], 1, 1),
        (&[Untracked, Unknown, Current], 1, 1),
    ] {
        let row = only(rows(&tracked(), &says("current")));
        let verdict = Verdict::of(&Vec::from_iter(states.iter().map(|&state| Row { state, ..row.clone() })));
        assert_eq!([false, true].map(|allow| verdict.exit_status(allow)), [status, allowing_untracked], "{states:?}");
    }
}
