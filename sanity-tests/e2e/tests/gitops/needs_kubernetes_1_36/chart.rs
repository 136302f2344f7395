//! Argo CD installs, upgrades and removes the chart. The chart's safety checks must work although Helm's `lookup` finds
//! nothing under Argo CD.

use sanity_tests::adoption::{self, LABEL, admit};
use sanity_tests::*;

use super::argo_cd::{self, Application};
use super::example::{apply, commit_chart, install, manifest, render};

const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/downward-csi";
const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/rotations.downward.csi";
const HOOK: &str = "/apis/batch/v1/namespaces/downward-csi/jobs/downward-csi-uninstall";
/// Argo CD removes this finalizer from an Application when it considers the pre-delete hooks finished.
const HOOK_FINALIZER: &str = "pre-delete-finalizer.argocd.argoproj.io";

/// The values for a `nodeIdentity` under which rollouts must be off.
fn without_rollouts(node_identity: &str) -> Value {
    json!({"nodeIdentity": node_identity, "rollouts": {"enabled": false}})
}

/// The name, the UID and the generation of each of the chart's objects, and the rules of each role.
fn release() -> String {
    let kinds = "daemonsets,deployments,csidrivers,clusterroles,mutatingadmissionpolicies,validatingadmissionpolicies";
    let columns = "-o=custom-columns=NAME:.metadata.name,UID:.metadata.uid,GEN:.metadata.generation,RULES:.rules";
    let selector = "-l=app.kubernetes.io/instance=downward-csi";
    let rows = node::run(&["kubectl", "get", "-n", driver::NAMESPACE, kinds, selector, columns, "--no-headers"]);
    // The hook's own role comes and goes, and changes the width of the columns.
    let rows = rows.lines().filter(|row| !row.starts_with("downward-csi-uninstall"));
    rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" ") + "\n").collect()
}

/// A pod that asks for adoption of its volume of the Secret `db`.
fn adopted_pod() -> PodSpec {
    let mut spec = PodSpec::new("web").any_volume("db", adoption::secret("db"));
    spec.0["metadata"]["labels"][LABEL] = "live".into();
    spec
}

fn finalizers(application: &Value) -> Vec<String> {
    application["metadata"]["finalizers"].as_array().unwrap().iter().map(api::text).collect()
}

/// Confirms the deletion of the Application with the annotation that the manual gives.
fn confirm_deletion(application: &Application) {
    application.annotate("argocd.argoproj.io/deletion-approved", node::run(&["date", "-u", "+%FT%TZ"]).trim());
}

#[test]
fn only_argo_cd_gets_the_hook_and_the_policy_from_helm_template() {
    let has_guards = |value: Value, flags: &[&str]| {
        let objects = render(json!({"argoCD": value}), flags);
        ["downward-csi-uninstall", "downward-csi-node-identity"]
            .map(|name| objects.iter().any(|object| object["metadata"]["name"] == name))
    };
    let beside_argo_cd = ["--api-versions", "argoproj.io/v1alpha1/Application"];
    assert_eq!(has_guards(Value::Null, &[]), [false; 2]);
    assert_eq!(has_guards(true.into(), &[]), [true; 2]);
    assert_eq!(has_guards(false.into(), &beside_argo_cd), [false; 2]);
}

/// On 1.36, a second install of policies with a parameter would never adopt a pod: kubernetes#130887.
#[test]
fn the_policies_have_no_parameter_on_kubernetes_1_36() {
    let has_parameter = |version| {
        let objects = render(json!({}), &["--kube-version", version]);
        objects.iter().any(|object| !object["spec"]["paramKind"].is_null())
    };
    assert_eq!(["1.36.0", "1.37.0"].map(has_parameter), [false, true]);
}

#[test]
fn the_chart_detects_argo_cd_without_its_value() {
    let _alone = alone();
    let application = install();
    let before = release();
    assert!(before.contains("downward-csi-node-identity"), "{before}");
    let mut manifest = manifest(json!({}));
    manifest["spec"]["source"]["helm"]["valuesObject"].as_object_mut().unwrap().remove("argoCD").unwrap();
    application.staying_in_sync(|| drop(Application::apply(&manifest)));
    assert_eq!(release(), before);
}

#[test]
fn without_server_side_diff_argo_cd_cannot_compare_the_csi_driver_needs_kubernetes_1_37() {
    let _alone = alone();
    let application = install();
    let mut manifest = manifest(json!({}));
    manifest["metadata"]["annotations"] = json!({});
    let error = Application::apply(&manifest).comparison_error();
    // Argo CD's built-in schema lacks these two fields of a CSIDriver, and it reports whichever it meets first.
    let lacks = |field| error.contains(&format!(".spec.{field}: field not declared in schema"));
    assert!(lacks("serviceAccountTokenInSecrets") || lacks("preventPodSchedulingIfMissing"), "{error}");
    apply(json!({}));
    assert_eq!(application.refresh()["conditions"], Value::Null);
}

#[test]
fn node_identity_changes_only_through_transition_and_a_refused_change_touches_nothing() {
    let _alone = alone();
    install();
    eventually("the policy is in force", || {
        api::request("PATCH", &format!("{ROLE}?dryRun=All"), &json!({"rules": null})).is_err()
    });
    for (from, to, values) in [("true", "false", without_rollouts("false")), ("false", "true", json!({}))] {
        let before = release();
        let mut refused = manifest(values.clone());
        // Otherwise Argo CD could retry the refused sync for minutes before it takes the next change.
        refused["spec"]["syncPolicy"]["retry"] = json!({"limit": 0});
        let application = Application::apply(&refused);
        let cause = format!("nodeIdentity is {from}, and this sync would make it {to}");
        let refusal = application.comparison_error();
        assert!(refusal.contains(&cause) && refusal.contains("transition"), "{refusal}");

        // A sync reuses Argo CD's cached comparison, and so gets as far as the ClusterRole.
        let outcome = application.sync_by_hand();
        assert!(outcome["phase"] != "Succeeded" && api::text(&outcome["message"]).contains(&cause), "{outcome:#}");
        assert_eq!(release(), before);

        apply(without_rollouts("transition"));
        assert!(api::find(DEFINITION).is_some(), "turning rollouts off has pruned the definition of Rotation");
        apply(values);
        assert_eq!(driver::has_node_identity(), to == "true");
    }
}

#[test]
fn a_commit_upgrades_the_driver_and_the_second_name_waits_for_the_rollout_needs_kubernetes_1_37() {
    let _alone = alone();
    let application = install();
    // If an earlier test has removed the policies, the API server's cache of DaemonSets has stopped: kubernetes#130887.
    drop(node::hold("apiserver"));
    let ns = Namespace::with_objects("upgrade", &["db"]);
    let wait_for_name = |name: &str| {
        eventually(&format!("a new pod gets the driver {name}"), || {
            adoption::volumes(&admit(&ns, &adopted_pod())).iter().any(|volume| volume["csi"]["driver"] == name)
        });
    };
    wait_for_name("node.downward.csi");
    let pod = ns.run(&adopted_pod().named("user"));

    // Until an upgrade has reached every node, some driver may not have registered node.downward.csi.
    let old_driver = driver::pod();
    commit_chart("no-such-tag");
    application.wait_for_sync();
    wait_for_name("downward.csi");

    commit_chart("dev");
    application.wait_for_sync();
    old_driver.wait_until_gone();
    wait_for_name("node.downward.csi");
    assert_eq!(driver::pod().object()["spec"]["containers"][0]["image"], "localhost/downward-csi:dev");
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.main().wait_for("db/key", "v2");
    pod.delete();
    pod.wait_until_gone();
}

#[test]
fn the_driver_is_removed_only_when_no_pod_uses_it_and_the_deletion_is_confirmed() {
    let _alone = alone();
    let application = install();
    let ns = Namespace::with_objects("removal", &["db"]);
    let wait_for_adoption =
        || eventually("pods are adopted", || !adoption::adopted(&admit(&ns, &adopted_pod())).is_empty());
    wait_for_adoption();
    let pod = ns.run(&adopted_pod().named("user"));
    let before = release();

    api::delete(&application.path());
    let job = eventually("Argo CD has created the hook", || api::find(HOOK));
    let pods = "/api/v1/namespaces/downward-csi/pods?labelSelector=job-name%3Ddownward-csi-uninstall";
    // Argo CD replaces a Job that has failed, and each replacement risks argo-cd#29100.
    eventually("the same pod has repeated its check", || api::list(pods).iter().any(|pod| restarts(pod) >= 3));
    eventually("the hook's log names the pod", || {
        node::try_run(&["kubectl", "-n", driver::NAMESPACE, "logs", "job/downward-csi-uninstall"], "")
            .is_ok_and(|log| log.contains(&format!("{}/user", ns.name)))
    });
    assert_eq!(api::get(HOOK)["metadata"]["uid"], job["metadata"]["uid"]);
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.main().wait_for("db/key", "v2");
    assert_eq!(release(), before);

    pod.delete();
    pod.wait_until_gone();
    let timeout = format!("--timeout={}s", patience().as_secs());
    let job = "job/downward-csi-uninstall";
    node::run(&["kubectl", "-n", driver::NAMESPACE, "wait", job, "--for=create", "--for=condition=Complete", &timeout]);
    confirm_deletion(&application);
    eventually("the Application is gone", || api::find(&application.path()).is_none());
    eventually_eq("the chart's objects are gone", "", release);
    assert_eq!([HOOK, &format!("{ROLE}-uninstall")].map(api::find), [None, None]);
    assert!(api::find(DEFINITION).is_some(), "the definition of Rotation was not kept");

    // The API server's cache of DaemonSets has now stopped, so a pod may get either name: kubernetes#130887.
    install();
    wait_for_adoption();
}

/// Argo CD can mistake a hook for finished before the hook has run: argo-cd#29100. The test simulates that by removing
/// the finalizer.
#[test]
fn if_argo_cd_skips_the_hook_it_deletes_nothing_without_a_confirmation() {
    let _alone = alone();
    let application = install();
    let before = release();
    let log = || Files::new(node::state()).text("log/argocd-application-controller");
    let waits = || log().matches("requires manual confirmation").count();
    let earlier_waits = waits();
    {
        let _paused = argo_cd::pause();
        api::delete(&application.path());
        let mut finalizers = finalizers(&api::get(&application.path()));
        finalizers.retain(|name| name != HOOK_FINALIZER);
        api::patch(&application.path(), &json!({"metadata": {"finalizers": finalizers}}));
    }
    eventually("Argo CD waits for a confirmation", || {
        assert_eq!(release(), before);
        waits() > earlier_waits
    });

    // The manual's way to cancel a deletion.
    api::patch(&application.path(), &json!({"metadata": {"finalizers": null}}));
    let kinds = "job,serviceaccount,clusterrole,clusterrolebinding";
    node::run(&["kubectl", "-n", driver::NAMESPACE, "delete", kinds, "downward-csi-uninstall", "--ignore-not-found"]);
    Application::apply(&manifest(json!({}))).wait_for_sync();
    assert_eq!(release(), before);
}
