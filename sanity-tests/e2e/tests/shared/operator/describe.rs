//! `kubectl describe pod` alone says why a volume is held up.

use sanity_tests::*;

/// Waits until one line under `Events:` has all of the words. The lines above repeat the pod's own attributes.
#[track_caller]
fn assert_explained(pod: &Pod, words: &[&str]) {
    let says = |text: &str| words.iter().all(|word| text.contains(word));
    eventually(&format!("{} has an Event with {words:?}", pod.name), || {
        let messages: Vec<_> = pod.events().iter().map(|event| api::text(&event["message"])).collect();
        messages.iter().any(|message| says(message)).then_some(()).ok_or(format!("it has {messages:?}"))
    });
    let description = node::run(&["kubectl", "describe", "pod", "-n", &pod.namespace, &pod.name]);
    let (_, events) = description.split_once("\nEvents:").unwrap();
    assert!(events.lines().any(says), "{events}");
}

#[test]
fn describe_explains_a_pod_that_does_not_start() {
    let ns = Namespace::new("describe");
    for (name, generation) in [("cert", "1"), ("key", "2")] {
        let mut secret = SECRET.object(name, &[("pem", "text")]);
        secret["metadata"]["annotations"] = json!({"example.com/generation": generation});
        ns.put_object(&secret);
    }
    ns.allow(ACCOUNT, SECRET, &["absent", "cert", "key"]);
    let too_many = (0..65).map(|n| format!("s{n}")).collect::<Vec<_>>().join(",");
    let unmatched = [("secrets", "cert, key"), ("matchAnnotation", "example.com/generation")];
    let cases: [(_, &[_], &[_]); _] = [
        ("missing", &[("secrets", "absent")], &["absent", "does not exist"]),
        ("role", &[("secrets", "private")], &["private", "forbidden", "kubectl create role"]),
        ("label", &[("topology", "topology.kubernetes.io/row")], &["label", "topology.kubernetes.io/row"]),
        ("misspelt", &[("secrts", "cert")], &["secrts", "secrets"]),
        ("unmatched", &unmatched, &["example.com/generation", "cert", "key"]),
        ("limit", &[("secrets", &too_many)], &["64", "limit"]),
    ];
    let pods = cases.map(|(name, attributes, words)| (ns.start(&PodSpec::new(name).volume("v", attributes)), words));
    for (pod, words) in pods {
        assert_explained(&pod, words);
        assert!(!pod.has_started());
    }
}

#[test]
fn describe_explains_a_rotation_after_a_revocation() {
    let ns = Namespace::new("describe");
    ns.put(SECRET, "db", &[("key", "v1")]);
    ns.allow(ACCOUNT, SECRET, &["db"]);
    let pod = ns.run(&PodSpec::new("web").volume("v", &[("secrets", "db")]));
    ns.revoke(ACCOUNT, SECRET, "db");
    ns.put(SECRET, "db", &[("key", "v2")]);
    assert_explained(&pod, &["db", "forbidden", "kubectl create role"]);
}
