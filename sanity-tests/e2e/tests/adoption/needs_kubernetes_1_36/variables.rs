//! The annotations `env.downward.csi/NAME`, in a namespace that has no label.

use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::support::*;

const ZONE: &str = "env.downward.csi/ZONE";
const RACK: &str = "example.com/rack";

fn wait_for_the_policies(ns: &Namespace) {
    let pod = PodSpec::new("web").annotation(ZONE, "z");
    eventually("the policies apply", || {
        let expands =
            api::request("POST", &ns.path("v1", "pods?dryRun=All"), &pod.0).is_ok_and(|it| volumes(&it).len() == 2);
        expands && refusal(driver::NAMESPACE, &pod).is_some()
    });
}

fn refusal(namespace: &str, pod: &PodSpec) -> Option<String> {
    let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
    api::request("POST", &path, &pod.clone().account("").0).err().map(|error| error.message)
}

#[test]
fn an_image_with_no_shell_gets_its_zone_rack_and_owner_from_annotations_alone() {
    let _cluster = shared_cluster();
    let ns = namespace("no-shell");
    wait_for_the_policies(&ns);
    NODE_2.label(RACK, Some("rack-7"));
    let _unlabel = Outage::until_dropped(|| NODE_2.label(RACK, None));
    let text = "a \"quote\"\n\"ZONE\": \"forged\" \\ $(ZONE)";
    let spec =
        [("ZONE", "${label:zone}"), ("RACK", "${label:example.com/rack}"), ("OWNER_UID", "${top:uid}"), ("TEXT", text)]
            .into_iter()
            .fold(PodSpec::new("web").on(NODE_2), |spec, (name, value)| {
                spec.annotation(&format!("env.downward.csi/{name}"), value)
            });
    // The driver's image contains only the driver's binary. Its command `check` waits for standard input, and so keeps
    // the container running.
    let program = json!({
        "image": driver::daemon_set()["spec"]["template"]["spec"]["containers"][0]["image"],
        "command": ["downward-csi", "check"], "args": ["--namespace", "$(ZONE)"], "stdin": true,
        "env": [{"name": "PLACE", "value": "$(ZONE)/$(RACK)"}],
        "securityContext": {"readOnlyRootFilesystem": true, "runAsUser": 1000},
    });
    let mut sidecar = spec.0["spec"]["containers"][0].clone();
    merge(
        &mut sidecar,
        json!({"name": "sidecar", "restartPolicy": "Always", "env": [{"name": "RACK", "value": "own"}]}),
    );
    let spec = spec.with_container(program).with_spec(json!({"initContainers": [sidecar]}));
    let deployment = ns.create(&spec.workload("Deployment"));

    let pod = pod_of(&ns, "web");
    let variables = pod.main().variables();
    let uid = api::text(&deployment["metadata"]["uid"]);
    let found = ["ZONE", "RACK", "OWNER_UID", "PLACE", "TEXT"].map(|name| &*variables[name]);
    assert_eq!(found, ["z2", "rack-7", &uid, "z2/rack-7", text]);
    assert!(!pod.main().exists("/bin/sh"));
    let arguments = std::fs::read_to_string(format!("/proc/{}/cmdline", pod.main().pid)).unwrap();
    assert!(arguments.ends_with("--namespace\0z2\0"), "{arguments:?}");
    let variables = pod.container("sidecar").variables();
    assert_eq!([&*variables["ZONE"], &*variables["RACK"]], ["z2", "own"]);
    assert_eq!(pod.driver_events(), [Value::Null; 0]);
}

#[test]
fn a_container_that_a_webhook_adds_gets_the_variables() {
    let _cluster = shared_cluster();
    let ns = namespace("injected");
    wait_for_the_policies(&ns);
    let patch = json!([{"op": "add", "path": "/spec/containers/0", "value": {"name": "proxy", "image": "a"}}]);
    let _webhook = Webhook::start(&ns, &patch);
    let pod = eventually("the webhook is called", || {
        Some(admit(&ns, &PodSpec::new("web").annotation(ZONE, "z")))
            .filter(|it| it["spec"]["containers"][1].is_object())
    });
    assert_eq!(volumes(&pod).len(), 2);
    let [proxy, main] = [0, 1].map(|index| &pod["spec"]["containers"][index]);
    assert_eq!((&proxy["env"], &proxy["volumeMounts"]), (&main["env"], &main["volumeMounts"]));
    assert_eq!((main["env"].as_array().unwrap().len(), &main["env"][0]["name"]), (1, &json!("ZONE")));
}

#[test]
fn annotations_that_a_webhook_adds_are_refused_with_that_cause() {
    let _cluster = shared_cluster();
    let ns = namespace("late");
    wait_for_the_policies(&ns);
    let _webhook = Webhook::start(&ns, &json!([{"op": "add", "path": "/metadata/annotations", "value": {ZONE: "z"}}]));
    let refusal = eventually("the webhook is called", || {
        refusal(&ns.name, &PodSpec::new("web")).filter(|refusal| refusal.contains("env.downward.csi"))
    });
    assert!(refusal.contains("were added by a webhook"), "{refusal}");
}

#[test]
fn variables_take_a_token_only_if_they_name_an_object() {
    let _cluster = shared_cluster();
    let ns = Namespace::with_objects("tokens", &["db"]);
    wait_for_the_policies(&ns);
    for (name, text, driver) in
        [("direct", "${secret:db/key}", "downward.csi"), ("through", "${volume:db/key}", "node.downward.csi")]
    {
        let pod = ns.run(&labelled(name, "live").annotation("env.downward.csi/KEY", text));
        let own = volumes(&pod.object()).into_iter().find(|volume| volume["name"] == "downward-env-driver").unwrap();
        assert_eq!((&own["csi"]["driver"], &*pod.main().variables()["KEY"]), (&json!(driver), "v1"));
    }
}

#[test]
fn a_pod_that_is_never_adopted_is_refused_the_annotations() {
    let _cluster = shared_cluster();
    let ns = namespace("refused");
    wait_for_the_policies(&ns);
    eventually("the account exists", || api::find(&ns.path("v1", "serviceaccounts/default")));
    let pod = || PodSpec::new("web").annotation(ZONE, "${label:zone}");
    for (namespace, pod, words) in [
        (driver::NAMESPACE, pod(), "the driver's own namespace"),
        (&ns.name, pod().with_spec(json!({"os": {"name": "windows"}})), "a Windows pod"),
        (&ns.name, pod().with_spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}})), "a Windows pod"),
        (&ns.name, pod().annotation("kubernetes.io/config.mirror", "1"), "a static pod"),
    ] {
        let refusal = refusal(namespace, &pod).unwrap_or_default();
        assert!(refusal.contains(words), "{words}: {refusal}");
    }
}

#[test]
fn fifty_variables_reach_ten_containers() {
    let _cluster = shared_cluster();
    let ns = namespace("many");
    wait_for_the_policies(&ns);
    let pod =
        (0..50).fold(PodSpec::new("web"), |pod, n| pod.annotation(&format!("env.downward.csi/V{n}"), "${pod:name}"));
    let pod = admit(&ns, &(1..10).fold(pod, |pod, n| pod.container(&format!("c{n}"))));
    assert_eq!(pod["spec"]["containers"][9]["env"].as_array().unwrap().len(), 50);
}
