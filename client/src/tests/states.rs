use super::*;
use crate::survey::{Allow, State, Version};

fn tracked() -> Value {
    pod(json!([driver_volume(json!({"secrets": "db"}))]))
}

fn only(rows: Vec<Row>) -> Row {
    let [row] = rows.try_into().unwrap();
    row
}

fn says(verdict: protocol::Verdict) -> Answers {
    answered([finding(verdict)])
}

#[test]
fn the_drivers_verdict_decides_the_state_regardless_of_the_start_time() {
    use protocol::Verdict::*;
    for (verdict, state, is_catching_up) in [
        (Current, State::Current, false),
        (Delivered, State::Delivered, false),
        (SignalDue, State::Delivered, true),
        (FilesDue, State::Old, true),
        (Old, State::Old, false),
    ] {
        for started in [BEFORE, AFTER] {
            let mut pod = tracked();
            pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"] = started.into();
            let row = only(rows(&pod, &says(verdict.clone())));
            assert_eq!((row.state, row.is_catching_up), (state, is_catching_up), "{verdict:?}");
        }
    }
}

#[test]
fn a_use_that_the_driver_does_not_report_is_unknown_with_a_cause() {
    let current = || finding(protocol::Verdict::Current);
    for (answers, cause) in [
        (Answers::new(), "was not asked"),
        (Answers::from([("n1".to_owned(), Err("it is away".to_owned()))]), "the driver on n1: it is away"),
        (answered([Finding { pod: "u2".into(), ..current() }]), "does not list the use"),
        (answered([Finding { container: "other".into(), ..current() }]), "does not list the use"),
        (answered([Finding { object: named("cm/db"), ..current() }]), "does not list the use"),
        (answered([Finding { route: Route::Env, ..current() }]), "does not list the use"),
        (says(protocol::Verdict::Unknown(protocol::Doubt::RuntimeDown)), "cannot tell: the container runtime"),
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
            assert_eq!(only(rows(&pod, &answered([]))).state, expected, "{pod}");
        }
    }
    assert_eq!(only(rows(&whole, &answered([]))).state, State::Untracked, "kubelet updates a whole volume");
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
fn each_allow_flag_accepts_only_its_own_state() {
    use State::*;
    let flags =
        [(false, false), (true, false), (false, true)].map(|(delivered, untracked)| Allow { delivered, untracked });
    for (state, statuses) in
        [(Current, [0, 0, 0]), (Delivered, [1, 0, 1]), (Untracked, [3, 3, 0]), (Old, [1, 1, 1]), (Unknown, [1, 1, 1])]
    {
        let row = Row { state, ..only(rows(&tracked(), &Answers::new())) };
        assert_eq!(flags.map(|allow| row.conclusion(allow).exit_status()), statuses, "{state:?}");
    }
}

#[test]
fn an_old_last_run_is_noted_and_leaves_the_state_as_it_is() {
    for (verdict, state) in [
        (protocol::Verdict::Current, State::Current),
        (protocol::Verdict::Unknown(protocol::Doubt::Starting), State::Unknown),
    ] {
        assert!(!only(rows(&tracked(), &says(verdict.clone()))).last_run_is_old);
        let row = only(rows(&tracked(), &answered([Finding { last_run: protocol::LastRun::Old, ..finding(verdict) }])));
        assert_eq!((row.state, row.last_run_is_old), (state, true));
    }
}
