//! Rollouts of a Secret that is in git together with its workloads and its Rotation.

use sanity_tests::*;

use super::argo_cd::{self, Application};
use super::example;
use super::repository::Repository;

/// An Application with a Secret, its Rotation, and workloads of one replica that crash on a bad value.
struct Shop {
    ns: Tenant,
    repository: Repository,
    application: Application,
    replicas: usize,
}

impl Shop {
    /// Creates the Application, and waits until it is healthy. `workloads` has the kind and the name of each workload.
    fn start(workloads: &[(&str, &str)]) -> Self {
        example::install();
        let health_check = format!("--patch-file={}", example::path("rotation-health.yaml").display());
        node::run(&["kubectl", "-n", "argocd", "patch", "configmap", "argocd-cm", &health_check]);

        let ns = Tenant::new("gitops");
        let name = format!("secret-{}", ns.secret);
        let rotation = json!({"apiVersion": "downward.csi/v1alpha1", "kind": "Rotation", "metadata": {"name": name}});
        let objects = workloads.iter().map(|(kind, name)| ns.worker(name, Failure::Crash).workload(kind));
        let repository = Repository::open(&ns.name);
        repository.commit(objects.chain([rotation, secret(&ns, "v1")]).map(file));

        let application = Application::apply(&manifest(&ns.name, &repository));
        let shop = Self { ns, repository, application, replicas: workloads.len() };
        shop.application.wait_for_sync();
        eventually("the pods run", || shop.has("v1"));
        shop.ns.wait_for_phase("Complete");
        shop.application.wait_for_health("Healthy");
        shop
    }

    /// Commits this value of the Secret, and waits until Argo CD has synced it.
    fn commit(&self, value: &str) {
        self.repository.commit([file(secret(&self.ns, value))]);
        self.application.wait_for_sync();
    }

    /// True if each workload has one pod, which is healthy and has this value.
    fn has(&self, value: &str) -> bool {
        let pods = api::list(&self.ns.path("v1", "pods"));
        pods.len() == self.replicas
            && pods.iter().all(|pod| is_healthy(pod) && worker_value(pod).as_deref() == Some(value))
    }

    fn revert_with_kubectl(&self) {
        let patch = r#"-p={"stringData": {"key": "v1"}}"#;
        node::run(&["kubectl", "-n", &self.ns.name, "patch", "secret", &self.ns.secret, patch]);
    }

    fn secret_is(&self, value: &str) -> bool {
        api::get(&self.ns.secret_path())["data"] == secret(&self.ns, value)["data"]
    }
}

impl Drop for Shop {
    /// Deletes the Application, so that self-heal does not recreate the workloads that the test's cleanup deletes.
    fn drop(&mut self) {
        drop(api::request("DELETE", &self.application.path(), &Value::Null));
    }
}

fn secret(ns: &Tenant, value: &str) -> Value {
    SECRET.object(&ns.secret, &[("key", value)])
}

/// The path and the text of the object's file in a repository.
fn file(object: Value) -> (String, String) {
    (format!("{}.json", api::text(&object["metadata"]["name"])), object.to_string())
}

/// An Application for the repository and the namespace, with the example's options and without its finalizer.
fn manifest(namespace: &str, repository: &Repository) -> Value {
    let mut manifest = example::manifest(json!({}));
    merge(&mut manifest["metadata"], json!({"name": namespace, "finalizers": []}));
    let spec = &mut manifest["spec"];
    spec["source"] = json!({"repoURL": repository.url(), "targetRevision": "main", "path": "."});
    spec["destination"]["namespace"] = namespace.into();
    spec["syncPolicy"]["managedNamespaceMetadata"]["labels"] =
        json!({adoption::LABEL: "live", "downward.csi/on-change": "roll"});
    manifest
}

#[test]
fn a_good_commit_finishes_and_the_application_stays_in_sync_during_the_trial() {
    let _alone = alone();
    let shop = Shop::start(&[("Deployment", "api")]);
    let history = PodHistory::start(&shop.ns);
    let spec = || api::get(&shop.ns.path("apps/v1", "deployments/api"))["spec"].take();

    // The suspension also keeps the trial from starting before the test watches the Application.
    let object = format!("secret/{}", shop.ns.secret);
    shop.ns.cli(&format!("suspend {object}")).exits(0);
    shop.commit("v2");
    shop.application.wait_for_health("Suspended");
    shop.application.staying_in_sync(|| {
        shop.ns.cli(&format!("resume {object}")).exits(0);
        let in_trial = eventually("the trial starts", || Some(spec()).filter(|spec| spec["minReadySeconds"].is_u64()));
        assert!(in_trial["template"]["metadata"]["annotations"]["downward.csi/rolled-for"].is_string());
        assert_eq!(shop.application.refresh()["health"]["status"], "Progressing");
        shop.ns.without_a_halt("the pod has the new value", || shop.has("v2"));
        shop.ns.wait_for_phase("Complete");
        shop.application.wait_for_health("Healthy");
    });
    assert_eq!(spec()["minReadySeconds"], Value::Null);

    // A later commit of the Deployment itself keeps the rollout's annotation, and so does not replace the pod.
    let template = spec()["template"].take();
    let mut deployment = shop.ns.worker("api", Failure::Crash).workload("Deployment");
    deployment["spec"]["revisionHistoryLimit"] = 5.into();
    shop.repository.commit([file(deployment)]);
    shop.application.wait_for_sync();
    assert_eq!((spec()["revisionHistoryLimit"].take(), spec()["template"].take()), (5.into(), template));
    assert_eq!(history.created(), ["api"]);
}

#[test]
fn a_workload_that_is_adopted_by_the_applications_namespace_label_stays_in_sync() {
    let _alone = alone();
    let shop = Shop::start(&[]);
    let web = PodSpec::new("web").any_volume("db", adoption::secret(&shop.ns.secret));
    // A pod on the host's network, or with no controller, is adopted only by its own label.
    let web = web.with_spec(json!({"hostNetwork": false}));
    let mut bare = web.clone();
    bare.0["metadata"]["labels"][adoption::LABEL] = "live".into();
    eventually("the policy is in force", || !adoption::adopted(&adoption::admit(&shop.ns, &bare)).is_empty());
    shop.repository.commit([file(web.workload("Deployment"))]);
    shop.application.wait_for_sync();
    shop.application.staying_in_sync(|| {
        let pod = eventually("the Deployment has a pod", || shop.ns.pods("app%3Dweb").pop());
        assert_eq!(adoption::adopted(&pod.object()), ["downward-0 db live"]);
        pod.main().wait_for("db/key", "v1");
    });
}

/// A bad commit, two reverts by kubectl that self-heal undoes, and then a revert in git. Only `lost` pods may be lost.
fn halt_and_revert(kind: &str, lost: usize) {
    let _alone = alone();
    let shop = Shop::start(&[(kind, "first"), (kind, "second")]);
    let history = PodHistory::start(&shop.ns);
    let wait_for_halt = || {
        history.losing_at_most(lost, "the rollout is halted", || shop.ns.status()["phase"] == "Halted");
        shop.application.wait_for_health("Degraded");
    };
    shop.commit("bad");
    shop.application.staying_in_sync(wait_for_halt);

    // At its usual speed, self-heal restores the bad value before the failed workload has recovered.
    shop.revert_with_kubectl();
    history.losing_at_most(lost, "self-heal has restored the bad value", || shop.secret_is("bad"));
    // The controller may or may not try the value again. Five more crashes give it enough time to do so.
    let crashes = || api::list(&shop.ns.path("v1", "pods")).iter().map(restarts).sum::<u64>();
    let (earlier, first) = (crashes(), format!("{}/first", kind.to_lowercase()));
    history.losing_at_most(lost, "the same workload has failed", || {
        crashes() >= earlier + 5 && shop.ns.state_of(&first) == "Failed"
    });
    wait_for_halt();

    // A busy Argo CD is slower, and the revert then reaches the pods before the bad value is back.
    let paused = argo_cd::pause();
    shop.revert_with_kubectl();
    history.losing_at_most(lost, "the revert has reached the pods", || shop.has("v1"));
    let (halts, pods) = (shop.ns.events("RolloutHalted").len(), history.created().len());
    drop(paused);
    history.losing_at_most(lost, "the bad value has failed again", || {
        history.created().len() > pods && shop.ns.events("RolloutHalted").len() > halts
    });
    wait_for_halt();

    shop.repository.git(&["revert", "--no-edit", "HEAD"]);
    shop.application.wait_for_sync();
    history
        .losing_at_most(lost, "the revert has finished", || shop.has("v1") && shop.ns.status()["phase"] == "Complete");
    shop.application.wait_for_health("Healthy");
    assert_eq!((history.lost().len(), history.turns()), (lost, vec!["first".to_owned()]));
}

#[test]
fn a_bad_commit_and_self_heal_cost_surging_deployments_no_pod() {
    halt_and_revert("Deployment", 0);
}

#[test]
fn a_bad_commit_and_self_heal_cost_stateful_sets_one_pod() {
    halt_and_revert("StatefulSet", 1);
}
