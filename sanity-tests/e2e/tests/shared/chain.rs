//! `owners: chain`, on the real kubelet.

use std::sync::Barrier;
use std::time::Duration;

use nix::sys::signal::Signal;
use sanity_tests::*;

fn chained(name: &str) -> PodSpec {
    PodSpec::new(name).volume("v", &[("owners", "chain")])
}

/// The four fields that name an object as an owner.
fn as_owner(object: &Value) -> Value {
    let Value::Object(metadata) = &object["metadata"] else { panic!("{object}") };
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": metadata["name"], "uid": metadata["uid"]})
}

/// A patch that makes `owner` the only owner, and the controller.
fn controlled_by(owner: &Value) -> Value {
    let mut reference = owner.clone();
    reference["controller"] = true.into();
    json!({"metadata": {"ownerReferences": [reference]}})
}

fn pod_of(ns: &Namespace, app: &str, other_than: Option<&Pod>) -> Pod {
    eventually(&format!("{app} has a new pod"), || {
        ns.pods(&format!("app={app}")).into_iter().find(|pod| other_than.is_none_or(|old| old.uid != pod.uid))
    })
}

/// Creates a Deployment with no replicas, to serve as an owner. Its finalizer keeps the garbage collector from removing
/// it, and so its pod, when a test gives it an invalid owner.
fn idle_owner(ns: &Namespace, name: &str) -> Value {
    let mut deployment = PodSpec::new(name).workload("Deployment");
    merge(&mut deployment, json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": {"replicas": 0}}));
    as_owner(&ns.create(&deployment))
}

fn set_owner(ns: &Namespace, deployment: &Value, owner: &Value) {
    api::patch(&ns.path("apps/v1", &format!("deployments/{}", api::text(&deployment["name"]))), &controlled_by(owner));
}

fn owned(mut pod: PodSpec, owner: &Value) -> PodSpec {
    merge(&mut pod.0, controlled_by(owner));
    pod
}

#[test]
fn an_object_owned_by_top_survives_a_rollout_and_goes_with_the_deployment() {
    let ns = Namespace::new("top");
    let mut deployment = chained("web").workload("Deployment");
    deployment["spec"]["revisionHistoryLimit"] = 0.into();
    let deployment = as_owner(&ns.create(&deployment));
    let first = pod_of(&ns, "web", None);
    let owners = first.main().dir("/v/owners");
    let set = api::text(&owners.json("controller.json")["name"]);
    let set = as_owner(&api::get(&ns.path("apps/v1", &format!("replicasets/{set}"))));
    assert_eq!(owners.json("chain.json"), json!({"complete": true, "items": [set, deployment]}));
    assert_eq!(owners.json("top.json"), deployment);

    let exists = |name: &str| api::find(&ns.path("v1", &format!("configmaps/{name}"))).is_some();
    for name in ["top", "controller", "pod"] {
        let metadata = json!({"name": name, "ownerReferences": [owners.json(&format!("{name}.json"))]});
        ns.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    }
    let path = ns.path("apps/v1", "deployments/web");
    api::patch(&path, &json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}));
    assert_eq!(pod_of(&ns, "web", Some(&first)).main().json("/v/owners/top.json"), deployment);
    eventually("what the old pod and ReplicaSet owned is collected", || !exists("controller") && !exists("pod"));
    assert!(exists("top"));
    api::delete(&path);
    eventually("what the Deployment owned is collected", || !exists("top"));
}

#[test]
fn top_is_the_cron_job_for_its_jobs_pod() {
    let ns = Namespace::new("cron");
    let mut cron_job = chained("tick").workload("CronJob");
    cron_job["spec"]["suspend"] = true.into();
    let cron_job = as_owner(&ns.create(&cron_job));
    node::run(&["kubectl", "-n", &ns.name, "create", "job", "now", "--from", "cronjob/tick"]);
    let job = as_owner(&api::get(&ns.path("batch/v1", "jobs/now")));
    let owners = pod_of(&ns, "tick", None).main().dir("/v/owners");
    assert_eq!(owners.json("chain.json"), json!({"complete": true, "items": [job, cron_job]}));
    assert_eq!(owners.json("top.json"), cron_job);
}

#[test]
fn a_deployment_made_again_over_its_orphans_gives_the_new_uid() {
    let ns = Namespace::new("orphan");
    let manifest = chained("web").workload("Deployment");
    let old = as_owner(&ns.create(&manifest));
    let first = pod_of(&ns, "web", None);
    assert_eq!(first.main().json("/v/owners/top.json"), old);

    node::run(&["kubectl", "-n", &ns.name, "delete", "deployment", "web", "--cascade=orphan"]);
    let new = as_owner(&ns.create(&manifest));
    eventually("the ReplicaSet is adopted", || {
        api::list(&ns.path("apps/v1", "replicasets"))[0]["metadata"]["ownerReferences"][0]["uid"] == new["uid"]
    });
    first.delete();
    assert_eq!(pod_of(&ns, "web", Some(&first)).main().json("/v/owners/top.json"), new);
    assert_ne!(old["uid"], new["uid"]);
}

#[test]
fn the_chain_follows_a_pod_that_is_adopted_and_orphaned() {
    let ns = Namespace::new("adopt");
    let (near, top) = (idle_owner(&ns, "near"), idle_owner(&ns, "top"));
    set_owner(&ns, &near, &top);
    let pod = ns.run(&chained("bare").volume("live", &[("owners", "chain"), ("refresh", "live")]));
    let follows = |items: Value| {
        for files in [pod.target("v"), pod.main().dir("/live")] {
            let expected = json!({"complete": true, "items": items});
            eventually_eq("the chain follows", expected, || files.json("owners/chain.json"));
        }
    };
    follows(json!([]));
    api::patch(&pod.path(), &controlled_by(&near));
    follows(json!([near, top]));
    assert_eq!(pod.main().json("/v/owners/top.json"), Value::Null);
    api::patch(&pod.path(), &json!({"metadata": {"ownerReferences": null}}));
    follows(json!([]));
}

#[test]
fn a_cycle_a_replaced_owner_and_a_hostile_name_each_end_the_chain() {
    let ns = Namespace::new("broken");
    let real = idle_owner(&ns, "real");
    let with_name = |name: &str| {
        let mut forged = real.clone();
        forged["name"] = name.into();
        forged
    };
    let replaced = as_owner(&ns.create(&{
        let mut deployment = PodSpec::new("replaced").workload("Deployment");
        deployment["spec"]["replicas"] = 0.into();
        deployment
    }));
    api::delete(&ns.path("apps/v1", "deployments/replaced"));
    idle_owner(&ns, "replaced");

    // If the driver put the last two names in a URL without checking them, it would read `real`, whose UID would match.
    let cases = [
        ("cycle", idle_owner(&ns, "partner"), "closes a cycle"),
        ("stale", replaced, "was replaced"),
        ("slash", with_name("real/status"), "malformed"),
        ("query", with_name("real?pretty=1"), "malformed"),
    ];
    in_parallel(cases, |(name, far, reason)| {
        let near = idle_owner(&ns, name);
        set_owner(&ns, &near, &far);
        if name == "cycle" {
            set_owner(&ns, &far, &near);
        }
        let files = "[{path: top, content: '${top:name:-unknown}'}]";
        let spec = PodSpec::new(&format!("of-{name}")).volume("v", &[("owners", "chain"), ("files", files)]);
        let volume = ns.run(&owned(spec, &near)).main().dir("/v");
        let chain = volume.json("owners/chain.json");
        assert!(chain["complete"] == false && api::text(&chain["reason"]).contains(reason), "{name}: {chain}");
        assert_eq!(chain["items"], json!([near, far]), "{name}");
        assert_eq!((volume.json("owners/top.json"), &*volume.text("top")), (Value::Null, "unknown"), "{name}");
    });
}

#[test]
fn the_chain_stops_at_depth_16() {
    let (ns, rig) = (Namespace::new("depth"), Rig::start(&[]));
    let owners: Vec<_> = (0..17).map(|level| idle_owner(&ns, &format!("o{level}"))).collect();
    owners.windows(2).for_each(|pair| set_owner(&ns, &pair[0], &pair[1]));
    for (first, complete) in [(1, true), (0, false)] {
        let pod = rig.pod_from(&ns, owned(PodSpec::new(&format!("p{first}")), &owners[first]));
        let volume = pod.volume("v", &[("owners", "chain")]);
        rig.publish(&volume);
        let chain = volume.json("owners/chain.json");
        assert_eq!((&chain["complete"], &chain["items"]), (&json!(complete), &json!(owners[first..first + 16])));
    }
}

#[test]
fn pods_that_start_together_share_the_look_ups_and_a_republish_makes_none() {
    const PODS: usize = 12;
    let (ns, rig) = (Namespace::new("look-ups"), Rig::start(&[]));
    let (near, top) = (idle_owner(&ns, "near"), idle_owner(&ns, "top"));
    set_owner(&ns, &near, &top);
    let volumes = in_parallel(0..PODS, |n| {
        rig.pod_from(&ns, owned(PodSpec::new(&format!("p{n}")), &near)).volume("v", &[("owners", "chain")])
    });
    // Once the driver has served a later pod, it knows all of the pods above.
    rig.mount(&ns, "last", &[]);
    let start = audit::Mark::now();
    let look_ups = || {
        let requests = start.since(&format!("system:serviceaccount:default:{}", rig.node));
        requests.iter().filter(|request| request.resource == "deployments").count()
    };

    // The calls queue while the driver is stopped, so that they do arrive together.
    node::signal(rig.pid(), Signal::SIGSTOP);
    let ready = Barrier::new(PODS + 1);
    in_parallel(volumes.iter().map(Some).chain([None]), |volume| {
        ready.wait();
        let Some(volume) = volume else {
            std::thread::sleep(Duration::from_millis(300));
            return node::signal(rig.pid(), Signal::SIGCONT);
        };
        rig.publish(volume);
        assert_eq!(volume.json("owners/top.json"), top);
    });
    let sent = || rig.metrics().count("api_requests_total", &[("resource", "owners")]) as usize;
    let first = sent();
    eventually_eq("the audit log has every look-up", first, look_ups);
    assert!((2..=PODS).contains(&first), "{first} look-ups, where sharing nothing takes {}", 2 * PODS);
    volumes.iter().for_each(|volume| rig.publish(volume));
    assert_eq!((sent(), look_ups()), (first, first));
}
