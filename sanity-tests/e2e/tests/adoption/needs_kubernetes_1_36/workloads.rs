//! Adoption beside the controllers, tools and admission plugins that also read or write a pod's volumes.

use sanity_tests::*;

use crate::support::*;

const DB: &str = "downward-0 db live";

#[test]
fn a_stateful_set_keeps_its_claims_and_its_pod() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("claims", "live");
    let directory = tempfile::tempdir().unwrap();
    let storage = json!({"storage": "1Mi"});
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "storageClassName": ns.name, "resources": {"requests": storage}});
    let disk = json!({
        "accessModes": ["ReadWriteOnce"], "storageClassName": ns.name, "capacity": storage,
        "hostPath": {"path": directory.path()},
    });
    api::create("/api/v1/persistentvolumes", &json!({"metadata": {"name": ns.name}, "spec": disk}));
    // The claim replaces the template's volume of the same name.
    let mut set = ordinary("queue").any_volume("data", secret("replaced")).workload("StatefulSet");
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    let template = ns.create(&set)["spec"]["template"].take();

    let pod = pod_of(&ns, "queue");
    assert_eq!(adopted(&pod.object()), [DB]);
    assert_eq!(volumes(&pod.object())[0]["persistentVolumeClaim"]["claimName"], "data-queue-0");
    pod.exec("cp /db/key /data/copy").unwrap();
    assert_eq!(std::fs::read_to_string(directory.path().join("copy")).unwrap(), "v1");
    kubectl(&ns.name, &["rollout", "status", "statefulset/queue"], "");
    assert_eq!(pod_of(&ns, "queue").uid, pod.uid, "the controller replaced the pod");
    assert_eq!(api::get(&ns.path("apps/v1", "statefulsets/queue"))["spec"]["template"], template);

    let converted = kubectl(&ns.name, &["label", "--local", "-f-", "-o=json", "a=b"], &convert(&[], &set.to_string()));
    assert_eq!(adopted(&serde_json::from_str::<Value>(&converted).unwrap()["spec"]["template"]), [DB]);
}

#[test]
fn a_job_completes_and_leaves_no_mount() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("job", "live");
    ns.create(&ordinary("once").with_container(json!({"command": ["cat", "/db/key"]})).workload("Job"));
    let pod = eventually("the pod exists", || ns.pods("app=once").pop());
    assert_eq!(adopted(&pod.object()), [DB]);
    eventually("the Job succeeds", || api::get(&ns.path("batch/v1", "jobs/once"))["status"]["succeeded"] == 1);
    assert_eq!(pod.logs(), "v1");
    eventually_eq("the volume is unmounted", [], || pod.mounts());
}

#[test]
fn kubectl_debug_attaches_to_an_adopted_pod_and_copies_it() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("debug", "live");
    ns.create(&ordinary("web").workload("Deployment"));
    let pod = pod_of(&ns, "web");
    let debug = |flags: &[&str]| {
        let common = ["debug", &pod.name, "--image=localhost/busybox:1", "--profile=general", "--container=debugger"];
        kubectl(&ns.name, &[&common, flags, &["--", "sleep", "2147483647"]].concat(), "")
    };

    let custom = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&custom, json!({"volumeMounts": [{"name": "downward-0", "mountPath": "/db"}]}).to_string()).unwrap();
    debug(&["--custom", custom.path().to_str().unwrap()]);
    assert_eq!(pod.container("debugger").text("db/key"), "v1");

    debug(&["--copy-to=copy", "--same-node"]);
    let copy = api::get(&ns.path("v1", "pods/copy"));
    assert_eq!(volumes(&copy), volumes(&pod.object()));
    assert_eq!(adopted(&copy), [DB]);
    assert_eq!(Pod::from_object(&copy).main().text("db/key"), "v1");
}

#[test]
fn pod_security_admits_an_adopted_pod_as_restricted() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("restricted", "live");
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    api::patch(&format!("/api/v1/namespaces/{}", ns.name), &level);
    eventually("the level is enforced", || {
        let answer = api::request("POST", &ns.path("v1", "pods?dryRun=All"), &ordinary("web").0);
        answer.is_err_and(|refusal| refusal.message.contains("restricted"))
    });

    let user = json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}});
    let no_privilege = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let spec = ordinary("web").with_spec(json!({"securityContext": user}));
    ns.create(&spec.with_container(json!({"securityContext": no_privilege})).workload("Deployment"));
    let pod = pod_of(&ns, "web");
    assert_eq!(adopted(&pod.object()), [DB]);
    assert_eq!(pod.exec("id -u; cat /db/key").unwrap(), "1000\nv1");
}
