//! Tests how pods and workloads are read from the API's JSON.

use std::time::Duration;

use serde_json::{Value, json};

use crate::kinds::{KINDS, pod};
use crate::plan::{Actor, MinReady, Pod, Spec};

fn read(kind: &str, object: Value) -> Spec {
    (KINDS.iter().find(|it| it.name == kind).unwrap().read)(&object.to_string(), Actor::Controller).unwrap()
}

#[test]
fn max_unavailable_is_rounded_as_kubernetes_rounds_it() {
    let rolling =
        |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
    let default = rolling(json!("25%"), json!("25%"));
    for (replicas, strategy, expected) in [
        (3, &default, 0),
        (4, &default, 1),
        (12, &default, 3),
        (3, &rolling(json!(0), json!("25%")), 1),
        (12, &rolling(json!(1), json!(0)), 0),
        (5, &rolling(json!("1%"), json!("100%")), 5),
        (5, &json!({"type": "Recreate"}), 5),
    ] {
        let spec = read("Deployment", json!({"metadata": {}, "spec": {"replicas": replicas, "strategy": strategy}}));
        assert_eq!(spec.max_unavailable, expected, "{replicas} with {strategy}");
    }
    for (strategy, expected) in [(rolling(json!(0), json!("10%")), 2), (rolling(json!("1%"), json!(0)), 0)] {
        let object =
            json!({"metadata": {}, "spec": {"updateStrategy": strategy}, "status": {"desiredNumberScheduled": 11}});
        assert_eq!(read("DaemonSet", object).max_unavailable, expected);
    }
}

#[test]
fn min_ready_seconds_belongs_to_whoever_has_set_it_even_to_zero() {
    let owned = |seconds| MinReady::Owned(Duration::from_secs(seconds));
    for (managers, seconds, expected) in [
        (&[][..], 0, MinReady::Unset),
        (&[], 7, owned(7)),
        (&["helm"], 0, owned(0)),
        (&["downward-csi-controller"], 30, MinReady::SetByEngine),
        (&["downward-csi-restart"], 30, MinReady::SetByEngine),
        (&["downward-csi-controller", "helm"], 30, owned(30)),
    ] {
        let owners =
            managers.iter().map(|name| json!({"manager": name, "fieldsV1": {"f:spec": {"f:minReadySeconds": {}}}}));
        let fields =
            Value::from_iter(owners.chain([json!({"manager": "other", "fieldsV1": {"f:spec": {"f:replicas": {}}}})]));
        let object = json!({"metadata": {"managedFields": fields}, "spec": {"minReadySeconds": seconds}});
        assert_eq!(read("Deployment", object).min_ready, expected, "{managers:?}");
    }
    for (manifest, expected) in [(json!({"minReadySeconds": 0}), owned(0)), (json!({"replicas": 1}), MinReady::Unset)] {
        let annotations =
            json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"spec": manifest}).to_string()});
        assert_eq!(
            read("Deployment", json!({"metadata": {"annotations": annotations}, "spec": {}})).min_ready,
            expected
        );
    }
}

#[test]
fn a_trial_outlasts_the_liveness_probe_and_stays_below_the_progress_deadline() {
    let probe = json!({"initialDelaySeconds": 20, "periodSeconds": 10, "failureThreshold": 3, "timeoutSeconds": 1});
    let template = json!({"spec": {"terminationGracePeriodSeconds": 1200, "containers": [{"livenessProbe": probe}]}});
    for (deadline, trial, until_ready) in [(600, 81, 1800), (60, 59, 1260)] {
        let strategy = json!({"rollingUpdate": {"maxSurge": 1}});
        let spec =
            json!({"replicas": 1, "strategy": strategy, "progressDeadlineSeconds": deadline, "template": template});
        let (spec, settings) = (read("Deployment", json!({"metadata": {}, "spec": spec})), super::world::SETTINGS);
        assert_eq!((settings.trial_length(&spec).as_secs(), settings.deadline(&spec).as_secs()), (trial, until_ready));
    }
}

fn pod_with(init: Value, main: Value) -> Pod {
    let status = |name: &str, mut status: Value| {
        status["name"] = name.into();
        [status]
    };
    let object = json!({
        "spec": {"initContainers": [{"name": "init"}], "containers": [{"name": "main"}]},
        "status": {"initContainerStatuses": status("init", init), "containerStatuses": status("main", main)},
    });
    pod::read(&serde_json::from_value(object).unwrap(), Actor::Controller)
}

#[test]
fn only_a_pod_that_has_run_and_keeps_exiting_is_in_a_crash_loop() {
    let waiting = |reason: &str| json!({"state": {"waiting": {"reason": reason}}});
    let exited = |status: u8, restarts: u8| json!({"state": {"terminated": {"exitCode": status, "reason": "Error", "message": "hunter2"}}, "restartCount": restarts});
    let held_back = json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": exited(7, 0)["state"]});
    for (init, main, has_started, is_crash_looping) in [
        (waiting("PodInitializing"), waiting("PodInitializing"), false, false),
        (exited(0, 0), waiting("ImagePullBackOff"), false, false),
        (exited(0, 5), json!({"state": {"running": {}}}), true, false),
        (exited(0, 0), exited(7, 0), true, false),
        (exited(0, 0), exited(7, 1), true, true),
        (exited(0, 0), held_back.clone(), true, true),
        (held_back, waiting("PodInitializing"), true, true),
    ] {
        let pod = pod_with(init.clone(), main.clone());
        assert_eq!((pod.has_started, pod.is_crash_looping()), (has_started, is_crash_looping), "{init} {main}");
        assert!(!pod.trouble().contains("hunter2") && pod.trouble().contains("status 7") == is_crash_looping);
    }
}
