//! A custom resource at the top of a pod's chain of owners, before and after `owners.extraRules` lets the driver read
//! it.

use sanity_tests::*;

#[test]
fn a_custom_owner_is_the_top_once_extra_rules_allow_it() {
    let _alone = alone();
    let ns = Namespace::new("custom");
    // The plural cannot be guessed from the kind, so it must come from discovery.
    let spec = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Goose", "plural": "geese"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
    });
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let definition = api::create(definitions, &json!({"metadata": {"name": "geese.example.com"}, "spec": spec}));
    let _defined = node::Outage::until_dropped(move || {
        api::delete(&format!("{definitions}/{}", api::text(&definition["metadata"]["name"])));
    });
    let goose = json!({"apiVersion": "example.com/v1", "kind": "Goose", "metadata": {"name": "g"}});
    let goose = eventually("the kind is served", || api::request("POST", &ns.path("example.com/v1", "geese"), &goose));
    let top = json!({"apiVersion": "example.com/v1", "kind": "Goose", "name": "g", "uid": goose["metadata"]["uid"]});
    let start = |name: &str, attributes: &[(&str, &str)]| {
        let mut pod =
            PodSpec::new(name).volume("v", attributes).volume("first", &[("owners", "chain"), ("refresh", "never")]);
        pod.0["metadata"]["ownerReferences"] = json!([top]);
        pod.0["metadata"]["ownerReferences"][0]["controller"] = true.into();
        ns.start(&pod)
    };

    let before = start("before", &[("owners", "chain")]);
    let waiting = start("waiting", &[("files", "[{path: top, content: '${top:name:-a default}'}]")]);
    let chain = before.main().json("/v/owners/chain.json");
    assert_eq!((&chain["complete"], &chain["items"]), (&json!(false), &json!([top])));
    assert!(api::text(&chain["reason"]).contains("extraRules"), "{chain}");
    assert_eq!(before.main().json("/v/owners/top.json"), Value::Null);
    let rule = "add {apiGroups: [example.com], resources: [geese]} to the chart's owners.extraRules";
    before.wait_for_event("OwnerForbidden", &["top.json", rule]);
    waiting.wait_for_event("VolumeWaiting", &["forbidden", rule]);
    assert!(!waiting.has_started());

    let _allowed = node::Outage::until_dropped(|| drop(node::cluster(&["install"])));
    node::cluster(&[
        "install",
        "--set-json",
        r#"owners.extraRules=[{"apiGroups":["example.com"],"resources":["geese"]}]"#,
    ]);
    eventually("the rule applies", || {
        api::can(
            driver::NAMESPACE,
            "downward-csi",
            &json!({"verb": "get", "group": "example.com", "resource": "geese"}),
        )
    });
    let owners = start("after", &[("owners", "chain")]).main().dir("/v/owners");
    assert_eq!(owners.json("chain.json"), json!({"complete": true, "items": [top]}));
    assert_eq!(owners.json("top.json"), top);
    assert_eq!(waiting.main().text("/v/top"), "g");
    assert_eq!(waiting.main().json("/first/owners/top.json"), top, "the pod's volumes disagree");
}
