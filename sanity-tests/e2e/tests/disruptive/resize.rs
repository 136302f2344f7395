//! In-place resizes must show the same in a `downwardAPI` volume, whether kubelet serves it or the driver does through
//! `from`.

use std::time::Instant;

use sanity_tests::node::Outage;
use sanity_tests::*;

/// Gives each pod a cgroup until the result is dropped. The test cluster's pods normally have none, and kubelet crashes
/// if it is asked to resize such a pod.
fn with_pod_cgroups() -> Outage {
    let set = |from: bool, to: bool| {
        let file = node::state().join(node::NAME).join("kubelet.yaml");
        let [from, to] = [from, to].map(|value| format!("cgroupsPerQOS: {value}"));
        let _stopped = node::hold("kubelet");
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace(&from, &to)).unwrap();
    };
    set(false, true);
    Outage::until_dropped(move || {
        set(true, false);
        driver::wait_until_ready();
    })
}

/// Deletes the pods when the result is dropped. Kubelet must not find a resize in progress after the pods' cgroups are
/// turned off again.
fn removed_at_the_end(pods: [Pod; 2]) -> Outage {
    Outage::until_dropped(move || {
        pods.iter().for_each(Pod::delete);
        pods.iter().for_each(Pod::wait_until_gone);
    })
}

fn resources(cpu_request: &str, cpu_limit: &str, memory_limit: &str) -> Value {
    json!({"requests": {"cpu": cpu_request, "memory": "1Mi"}, "limits": {"cpu": cpu_limit, "memory": memory_limit}})
}

#[test]
fn a_resize_shows_as_it_does_with_kubelet_needs_kubernetes_1_33() {
    let _alone = alone();
    let _cgroups = with_pod_cgroups();
    let ns = Namespace::new("resize");
    let item = |resource: &str, divisor: &str| {
        let field = json!({"containerName": "main", "resource": resource, "divisor": divisor});
        json!({"path": resource, "resourceFieldRef": field})
    };
    let stage = json!({"path": "stage", "fieldRef": {"fieldPath": "metadata.labels['stage']"}});
    let items = [item("requests.cpu", "1m"), item("limits.cpu", "1m"), item("limits.memory", "1Mi"), stage];
    let source = json!({"downwardAPI": {"items": items}});
    let policy = [json!({"resourceName": "memory", "restartPolicy": "RestartContainer"})];
    let spec = PodSpec::new("by-kubelet")
        .any_volume("live", source.clone())
        .any_volume("restart", source)
        .with_container(json!({"resources": resources("10m", "500m", "100Mi"), "resizePolicy": policy}));
    let adopted =
        spec.clone().named("by-driver").behind_from("live", &[("refresh", "live")]).behind_from("restart", &[]);
    let pods = [ns.start(&spec), ns.start(&adopted)];
    let _pods = removed_at_the_end(pods.clone());
    let [by_kubelet, by_driver] = &pods;

    let resize = |resources: Value| {
        for pod in &pods {
            eventually("the resize is accepted", || {
                let mut object = pod.object();
                object["spec"]["containers"][0]["resources"] = resources.clone();
                api::request("PUT", &format!("{}/resize", pod.path()), &object)
            });
        }
    };
    let both_read = |file: &str, expected: &str| {
        let mut last_sync = Instant::now();
        eventually_eq(&format!("both pods have the same {file}"), [expected; 2], || {
            if last_sync.elapsed().as_secs() >= 2 {
                by_kubelet.republish();
                last_sync = Instant::now();
            }
            pods.each_ref().map(|pod| std::fs::read_to_string(pod.main().dir("live").path(file)).unwrap_or_default())
        });
    };
    both_read("limits.cpu", "500");

    resize(resources("20m", "750m", "100Mi"));
    both_read("limits.cpu", "750");
    both_read("requests.cpu", "20");

    // The container that kubelet restarts for the new limit must start with it.
    let old = by_driver.main();
    resize(resources("20m", "750m", "200Mi"));
    let new = eventually("the container has restarted", || by_driver.running("main").filter(|new| new.id != old.id));
    assert_eq!(new.text("/restart/limits.memory"), "200");
    both_read("limits.memory", "200");

    // A pod can ask for all of the node's CPU, but kubelet cannot grant that while the other pod has some. The files
    // show the requested value anyway.
    let all = api::text(&api::get(&format!("/api/v1/nodes/{}", node::NAME))["status"]["allocatable"]["cpu"]);
    resize(resources(&all, &all, "200Mi"));
    for pod in &pods {
        let conditions = || pod.object()["status"]["conditions"].to_string();
        eventually("kubelet has put the resize off", || conditions().contains("PodResizePending"));
        api::patch(&pod.path(), &json!({"metadata": {"labels": {"stage": "refused"}}}));
    }
    both_read("stage", "refused");
    both_read("limits.cpu", &(all.parse::<u32>().unwrap() * 1000).to_string());
}
