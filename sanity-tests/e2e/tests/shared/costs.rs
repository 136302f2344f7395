//! What restarts and `never` volumes cost the API server, and what attributes cost the node.

use sanity_tests::*;

#[test]
fn taking_volumes_back_costs_a_read_per_account_and_not_per_pod() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("back", &["db"]));
    let volumes: Vec<_> = (0..10).map(|n| rig.mount(&ns, &format!("pod-{n}"), &[("secrets", "db")])).collect();
    rig.kill();
    ns.put_both("db", "v2");
    rig.serve();
    for volume in &volumes {
        rig.publish(volume);
        volume.wait_for("secrets/db/key", "v2");
    }
    assert_eq!(rig.metrics().count("api_requests_total", &[("verb", "get"), ("resource", "secrets")]), 1);
}

#[test]
fn a_never_volume_that_need_not_wait_costs_one_read_and_no_watch() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("never", &["db"]));
    for n in 0..10 {
        rig.mount(&ns, &format!("pod-{n}"), &[("secrets", "db"), ("refresh", "never")]);
    }
    eventually_eq("the audit log has ten reads, and nothing else", ["get"; 10], || {
        ns.requests().into_iter().map(|request| request.verb).collect::<Vec<_>>()
    });
}

#[test]
fn attributes_that_aliases_multiply_count_against_the_namespace() {
    let (rig, ns) = (Rig::start(&["--max-namespace-bytes=250000"]), Namespace::new("aliases"));
    let copies: String = (0..50).map(|n| format!("- {{path: f{n}, content: *text}}\n")).collect();
    let files = format!("- {{path: first, content: &text {}}}\n{copies}", "x".repeat(3000));
    let pod = rig.pod(&ns, "pod");
    let [first, second] = ["first", "second"].map(|name| pod.volume(name, &[("files", &files)]));
    rig.publish(&first);

    let status = rig.try_publish(&second).unwrap_err();
    assert!(status.code() == Code::ResourceExhausted && status.message().contains("--max-namespace-bytes"), "{status}");
    rig.unpublish(&first);
    rig.publish(&second);
    rig.unpublish(&second);
    rig.wait_until_empty();
}
