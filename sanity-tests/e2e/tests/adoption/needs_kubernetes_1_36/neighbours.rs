//! Third-party controllers and programs, which must work in an adopted namespace as they do in any other.

use sanity_tests::*;

use crate::support::*;

/// Builds a patch as Istio's and Kyverno's webhooks do. It merges into the volume and the mount named `mesh` if they
/// exist, and adds them otherwise.
fn merge_mesh_by_name(pod: &Value) -> Value {
    let merged = |list: &str, item: Value| {
        let items = pod.pointer(list).and_then(Value::as_array).unwrap();
        match items.iter().position(|other| other["name"] == "mesh") {
            None => json!({"op": "add", "path": format!("{list}/-"), "value": item}),
            Some(index) => {
                let mut both = items[index].clone();
                merge(&mut both, item);
                json!({"op": "replace", "path": format!("{list}/{index}"), "value": both})
            }
        }
    };
    json!([
        merged("/spec/volumes", json!({"name": "mesh", "configMap": {"name": "mesh"}})),
        merged("/spec/containers/0/volumeMounts", json!({"name": "mesh", "mountPath": "/mesh"})),
    ])
}

/// istio#25931, kyverno#816
#[test]
fn a_webhook_that_merges_by_name_finds_its_volume_as_it_left_it() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("injector", "live");
    ns.put(CONFIG_MAP, "mesh", &[("key", "injected")]);
    let _webhook = Webhook::reinvoked(&ns, merge_mesh_by_name);
    eventually("the webhook is called", || admit(&ns, &controlled(ordinary("web"))).to_string().contains("/mesh"));

    ns.create(&ordinary("web").workload("Deployment"));
    let pod = pod_of(&ns, "web");
    assert_eq!(adopted(&pod.object()), ["downward-0 db live"]);
    assert_eq!(pod.exec("cat /mesh/key /db/key").unwrap(), "injectedv1");
    ns.cli("volumes").exits(0).says("A volume that a webhook adds is never adopted");
}

/// nifikop#541
#[test]
fn an_operator_can_apply_its_own_pod_twice() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("operator", "live");
    let owner = ns.put(CONFIG_MAP, "cluster", &[("key", "")])["metadata"].take();
    let reference =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "cluster", "uid": owner["uid"], "controller": true});
    let pod = with_metadata(ordinary("member"), json!({"ownerReferences": [reference]}));
    for _ in 0..2 {
        kubectl(&ns.name, &["apply", "--server-side", "-f-"], &pod.0.to_string());
    }
    assert_eq!(adopted(&api::get(&ns.path("v1", "pods/member"))), [""; 0]);
    ns.cli("volumes").exits(0).says("the operator of the pod's ConfigMap may compare it");
}

/// tektoncd/pipeline#4937
#[test]
fn a_job_that_waits_for_its_own_annotation_completes_in_every_mode() {
    let _cluster = shared_cluster();
    in_parallel(["onRestart", "never"], |mode| {
        let ns = labelled_namespace("steps", mode);
        let item = json!({"path": "ready", "fieldRef": {"fieldPath": "metadata.annotations['ready']"}});
        let step = ordinary("step").any_volume("own", json!({"downwardAPI": {"items": [item]}}));
        let wait = json!({"command": ["sh", "-c", "until [ -s /own/ready ]; do sleep 0.2; done"]});
        ns.create(&step.with_container(wait).workload("Job"));
        api::patch(&pod_of(&ns, "step").path(), &json!({"metadata": {"annotations": {"ready": "yes"}}}));
        eventually("the Job succeeds", || api::get(&ns.path("batch/v1", "jobs/step"))["status"]["succeeded"] == 1);
    });
}

#[test]
fn an_unready_pod_that_is_behind_is_told_of_live() {
    let _cluster = shared_cluster();
    let ns = namespace("unready");
    let probe = json!({"readinessProbe": {"exec": {"command": ["test", "-e", "/db/licence"]}, "periodSeconds": 5}});
    let waiting =
        ["onRestart", "never"].map(|mode| ns.run(&labelled(&mode.to_lowercase(), mode).with_container(probe.clone())));
    let ready = ns.run(&labelled("ready", "never"));
    ns.put(SECRET, "db", &[("key", "v1"), ("licence", "granted")]);
    for pod in waiting {
        pod.wait_for_event("OldSnapshot", &["not ready", "volume \"db\"", "adopt.downward.csi/db: live"]);
    }
    assert_eq!(ready.driver_events(), [Value::Null; 0]);
}

#[test]
fn velero_is_told_to_skip_every_volume_of_the_driver() {
    let _cluster = shared_cluster();
    let ns = namespace("velero");
    let excluded = |pod: PodSpec| excluded_from_backups(&admit(&ns, &pod));
    let by_hand = PodSpec::new("web").volume("files", &[("secrets", "db")]).variables("own", &[("A", "a")], &[]);
    eventually_eq("the policy applies", ["files", "own", "own-env"], || excluded(by_hand.clone()));
    let everything = labelled("web", "live").volume("files", &[]).annotation("env.downward.csi/A", "a");
    assert_eq!(
        excluded(everything.annotation(EXCLUDES, "cache,files")),
        ["cache", "downward-0", "downward-env", "downward-env-driver", "files"]
    );
    assert_eq!(excluded(ordinary("web")), [""; 0]);
}

#[test]
fn events_holders_inspect_and_volumes_use_the_authors_name() {
    let _cluster = shared_cluster();
    let ns = namespace("names");
    let pod = ns.run(&labelled("web", "live"));
    assert_eq!(ns.cli("holders secret/db -o json").exits(0).columns(&["volume", "through"]), ["db volume"]);
    assert_eq!(driver::inspect(&pod)[0]["volume"], "db");
    assert!(!ns.cli("volumes").exits(0).says("driver (live)").out.contains("downward-0"));
    ns.delete(SECRET, "db");
    pod.wait_for_event("RefreshBlocked", &["volume \"db\" keeps"]);
}

#[test]
fn a_sub_path_through_kubelets_layout_starts_under_on_restart() {
    let _cluster = shared_cluster();
    let ns = namespace("layout");
    let pod = ns.run(&labelled("web", "onRestart").sub_path("db", "..data", "/data"));
    assert_eq!(pod.main().text("data/key"), "v1");
}
