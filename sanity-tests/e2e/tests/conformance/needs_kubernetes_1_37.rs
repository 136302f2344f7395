//! Runs Kubernetes' own test program, unmodified. Its specs come from the release that the lab builds.

use sanity_tests::*;

use crate::proxy;

const FOCUS: [&str; 2] = [
    r"\[sig-storage\] (Secrets|ConfigMap|Projected|Downward API volume|Subpath|EmptyDir wrapper|Ephemeralstorage)",
    r"should mount all volumes with proper permissions with hostUsers=false|should set FSGroup to user inside the container with hostUsers=false",
];
/// The specs to skip. The first pattern matches an alpha feature, and the second a kind of volume that Kubernetes has
/// turned off.
const SKIP: &str = "AtomicWriteVolumeUserFields|git_repo";
/// How many specs run at a time.
const PROCESSES: &str = "12";
/// The name of the pod that tells the watch that the run is over.
const LAST_POD: &str = "after-the-specs";

/// Returns ginkgo's report on each spec that has run.
fn run_specs(skip: &str) -> Vec<Value> {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    let kubeconfig = json!({
        "clusters": [{"name": "lab", "cluster": {"server": proxy::start()}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
        "current-context": "lab",
    });
    std::fs::write(path("kubeconfig"), kubeconfig.to_string()).unwrap();
    let script = node::repository().join("sanity-tests/lab/conformance").display().to_string();
    let result = node::try_run(
        &[
            &script,
            &format!("--procs={PROCESSES}"),
            &format!("--focus={}", FOCUS.join("|")),
            &format!("--skip={skip}"),
            &format!("--output-dir={}", path("")),
            "--json-report=report.json",
            "--",
            &format!("--kubeconfig={}", path("kubeconfig")),
            "--kube-api-content-type=application/json",
        ],
        "",
    );
    if let Err(output) = result {
        panic!("Kubernetes' tests have failed:\n{output}");
    }
    let mut specs = Files::new(directory.path()).json("report.json")[0]["SpecReports"].take();
    let specs = specs.as_array_mut().unwrap().drain(..);
    specs.filter(|spec| spec["LeafNodeType"] == "It" && spec["State"] != "skipped").collect()
}

/// The pod's mounted volumes that the driver should serve, but that were left to kubelet. The service account token's
/// volume does not count, because only kubelet can serve it.
fn left_to_kubelet(pod: &Value) -> Vec<String> {
    let lists = ["initContainers", "containers"].map(|list| pod["spec"][list].as_array());
    let mounts = lists.into_iter().flatten().flatten().filter_map(|container| container["volumeMounts"].as_array());
    let mounted = Vec::from_iter(mounts.flatten().map(|mount| &mount["name"]));
    let is_left = |volume: &Value| {
        let is_built_in =
            ["secret", "configMap", "downwardAPI", "projected"].iter().any(|kind| !volume[kind].is_null());
        is_built_in && mounted.contains(&&volume["name"]) && !api::text(&volume["name"]).starts_with("kube-api-access-")
    };
    let (namespace, name) = (api::text(&pod["metadata"]["namespace"]), api::text(&pod["metadata"]["name"]));
    let left = adoption::volumes(pod).into_iter().filter(is_left);
    left.map(|volume| format!("{} of {namespace}/{name}", volume["name"])).collect()
}

/// Every pod that is created after this `resourceVersion`, until [`LAST_POD`].
fn pods_created_after(mut version: String) -> Vec<Value> {
    let mut pods = Vec::new();
    loop {
        for mut event in api::open_watch(&format!("/api/v1/pods?watch=1&resourceVersion={version}")).unwrap() {
            assert_ne!(event["type"], "ERROR", "{event}");
            version = api::text(&event["object"]["metadata"]["resourceVersion"]);
            if event["object"]["metadata"]["name"] == LAST_POD {
                return pods;
            }
            pods.extend((event["type"] == "ADDED").then(|| event["object"].take()));
        }
    }
}

#[test]
fn kubernetes_own_volume_tests_pass_with_every_volume_on_the_driver() {
    let (skip, expected) = if is_soak() { (SKIP.to_owned(), 91) } else { (format!(r"{SKIP}|\[Slow\]"), 83) };
    let version = api::text(&api::get("/api/v1/pods")["metadata"]["resourceVersion"]);
    let watcher = std::thread::spawn(|| pods_created_after(version));

    let specs = run_specs(&skip);
    let ns = Namespace::new("conformance");
    ns.create(&PodSpec::new(LAST_POD).0);
    let pods = watcher.join().unwrap();

    for spec in &specs {
        let seconds = spec["RunTime"].as_u64().unwrap() / 1_000_000_000;
        println!("{seconds:4} s  {} {}", spec["ContainerHierarchyTexts"][0], spec["LeafNodeText"]);
    }
    assert_eq!(specs.iter().filter(|spec| spec["State"] == "passed").count(), expected);
    assert_eq!(Vec::from_iter(pods.iter().flat_map(left_to_kubelet)), [""; 0], "kubelet has served these volumes");
    let adopted = pods.iter().filter(|pod| !adoption::adopted(pod).is_empty()).count();
    println!("{expected} specs have passed, with {adopted} adopted pods");
    assert!(adopted > expected / 2, "only {adopted} pods were adopted");
}
