//! Variables in containers of the real kubelet.

use sanity_tests::driver::holders;
use sanity_tests::*;

/// Waits until the variables file has this text. It reads through the container's read-only mount, because the driver
/// would mistake a read on the node for kubelet's.
fn wait_for_file(pod: &Pod, volume: &str, text: &str) {
    pod.main().dir(&format!("{volume}-env")).wait_for("env", text);
}

#[test]
fn a_value_stays_one_value_or_blocks_the_snapshot() {
    let (ns, mut markers) = (Namespace::with_objects("values", &["db"]), Markers::default());
    let hostile = "a\"b $(KEPT) ${secret:db/key} `id`\nEVIL=yes\n# no comment\n\tKEPT=other \\\r";
    ns.put(SECRET, "db", &[("key", hostile), ("empty", "")]);
    let variables = [("KEY", "${secret:db/key}"), ("EMPTY", "${secret:db/empty}"), ("KEPT", "kept"), ("EVIL", "")];
    let pod = ns.run(&PodSpec::new("web").variables("v", &variables, &[]));
    let assert_variables = |container: Container| {
        let found = container.variables();
        assert_eq!(
            variables.map(|(name, _)| found.get(name).map(String::as_str)),
            [Some(hostile), None, Some("kept"), None]
        );
    };
    assert_variables(pod.main());

    let secret = markers.new_value();
    for (value, words) in [
        (format!("{secret}'\nEVIL='yes").into_bytes(), "single quote"),
        (format!("{secret}\r\n").into_bytes(), "Windows line ending"),
        ([secret.as_bytes(), b"\xff"].concat(), "not UTF-8"),
        (secret.repeat(2000).into_bytes(), "32768 bytes"),
    ] {
        ns.put(SECRET, "db", &[("key", &value[..]), ("empty", b"")]);
        pod.wait_for_event("RefreshBlocked", &["the variable KEY", words]);
    }
    markers.assert_not_in("the Events", &json!(pod.events()).to_string());
    assert_variables(pod.restart());
}

#[test]
fn holders_follows_a_secret_through_the_variables_that_each_container_has() {
    let ns = Namespace::with_objects("variables-holders", &["db", "api"]);
    let put = |password: &str| ns.put(SECRET, "db", &[("user", "app"), ("password", password)]);
    put("p1");
    let variables =
        [("USER", "${secret:db/user}"), ("PASSWORD", "${secret:db/password}"), ("API", "${secret:api/key}")];
    let spec = PodSpec::new("web").variables("v", &variables, &[("refresh", "live")]);
    let spec = spec.variables("never", &[("FIRST", "${secret:db/password}")], &[("refresh", "never")]);
    let reference = |index: usize| json!([spec.0["spec"]["containers"][0]["env"][index]]);
    let [user, password] = [0, 1].map(|index| json!({"env": reference(index), "volumeMounts": []}));
    let pod = ns.run(&spec.container("password").with_container(password).container("user").with_container(user));
    pod.container("user");
    let rows = |object: &str| {
        let ran = ns.cli(&format!("holders secret/{object} -o json"));
        ran.columns(&["container", "volume", "state"])
    };
    let expect = |states: [&str; 4]| {
        let rows = ["main never", "main v", "password v", "user v"].into_iter().zip(states);
        Vec::from_iter(rows.map(|(row, state)| format!("{row} {state}")))
    };
    eventually_eq("all are current", expect(["current"; 4]), || rows("db"));

    put("p2");
    assert_eq!(holders(&pod, "db"), expect(["old", "old", "old", "current"]), "with no wait for the driver's watch");
    wait_for_file(&pod, "v", "API='v1'\nPASSWORD='p2'\nUSER='app'\n");
    assert_eq!(holders(&pod, "db"), expect(["old", "old", "old", "current"]));
    assert_eq!(holders(&pod, "api"), ["main v current", "password v current", "user v current"]);
    eventually_eq("inspect agrees", ["old", "old", "current"], || {
        let containers = driver::inspect(&pod)[1]["containers"].take();
        Vec::from_iter(containers.as_array().unwrap().iter().map(|it| api::text(&it["snapshot"])))
    });

    // A status gives the end of a run only to the second, and the last read of the old file must be before that.
    let rotated = jiff::Timestamp::now().as_second();
    eventually("a second has begun", || jiff::Timestamp::now().as_second() > rotated);
    assert_eq!(pod.restart_container("password").variables()["PASSWORD"], "p2");
    eventually_eq("the restart shows", expect(["old", "old", "current", "current"]), || rows("db"));
    assert_eq!(pod.main().variables()["PASSWORD"], "p1");
    put("p1");
    eventually_eq("the rollback shows", expect(["current", "current", "old", "current"]), || rows("db"));
}

#[test]
fn a_container_that_first_starts_after_a_rotation_is_current() {
    let ns = Namespace::with_objects("variables-late", &["db"]);
    let spec = PodSpec::new("web").variables("v", &[("KEY", "${secret:db/key}")], &[]);
    let mut init = PodSpec::new("init").0["spec"]["containers"][0].take();
    merge(&mut init, json!({"name": "init", "command": ["sh", "-c", "until [ -e /go ]; do sleep 0.1; done"]}));
    let pod = ns.start(&spec.with_spec(json!({"initContainers": [init]})));
    let init = pod.container("init");
    ns.put(SECRET, "db", &[("key", "v2")]);
    eventually("the snapshot is replaced", || {
        let sources = pod.target("v").json("..meta/snapshot.json")["sources"].take();
        sources[0]["resourceVersion"] == api::get(&ns.path("v1", "secrets/db"))["metadata"]["resourceVersion"]
    });
    eventually_eq("the container will get the new value", ["main v current"], || holders(&pod, "db"));
    std::fs::write(init.path("go"), "").unwrap();
    assert_eq!(pod.main().variables()["KEY"], "v2");
    assert_eq!(holders(&pod, "db"), ["main v current"]);
}

#[test]
fn an_env_volume_that_is_not_safe_is_refused_with_the_fix() {
    let ns = Namespace::new("env-volume");
    let cases = [
        ("/spec/volumes/0/emptyDir/medium", json!(""), "medium: Memory"),
        ("/spec/containers/0/volumeMounts/0/readOnly", json!(false), "readOnly: true"),
        ("/spec/containers/0/volumeMounts/0/name", json!("v"), "is mounted by no container"),
        ("/spec/volumes/1/csi/volumeAttributes/envVolume", json!("v"), "is not an emptyDir"),
    ];
    in_parallel(cases.into_iter().enumerate(), |(index, (field, value, words))| {
        let mut spec = PodSpec::new(&format!("web-{index}")).variables("v", &[("ZONE", "${label:zone}")], &[]);
        *spec.0.pointer_mut(field).unwrap() = value;
        let pod = ns.start(&spec);
        pod.wait_for_event("FailedMount", &["envVolume", words]);
        assert!(!pod.has_started() && !pod.empty_dir("v-env").exists("env"));
    });
}
