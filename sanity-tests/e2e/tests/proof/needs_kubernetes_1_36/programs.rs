//! The value that a program has in memory can differ from the value in its files. These tests check that `holders`
//! tells the two apart.

use super::*;

#[test]
fn changed_files_are_only_delivered_until_something_shows_that_they_were_read() {
    let _shared = shared_cluster();
    let ns = namespace("delivered");
    let pods = in_parallel(["live", "none"], |mode| run(&ns, &adopt(&ns, with_volume(mode), mode)));
    assert_eq!(states(&ns), ["live main current", "none main current"]);
    write(&ns, "v2", "o1");
    pods.iter().for_each(|pod| sync_until(pod, "db/key", "v2"));
    assert_eq!(states(&ns), ["live main delivered", "none main delivered"]);
    holders(&ns, "secret/db").exits(1).says(RELOADS);
    holders(&ns, "secret/db --allow-delivered").exits(0);
    assert_eq!(driver::inspect(&pods[0])[0]["containers"][0]["snapshot"], "delivered");

    // A program that reads its file at its first request may have read the intermediate value.
    let in_memory = Vec::from_iter(pods.iter().map(|pod| pod.exec("cat /db/key").unwrap()));
    write(&ns, "v1", "o1");
    pods.iter().for_each(|pod| sync_until(pod, "db/key", "v1"));
    assert_eq!(in_memory, ["v2"; 2]);
    assert_eq!(states(&ns), ["live main delivered", "none main delivered"]);

    pods[0].restart();
    api::patch(&pods[1].path(), &json!({"metadata": {"annotations": {RELOADS: "main"}}}));
    eventually_eq("one has restarted, and one is listed", ["live main current", "none main current"], || states(&ns));
}

/// A pod that has the Secret `db`, the ConfigMap `settings` and its annotation `note` in one volume, at `/all`.
fn with_three_sources(name: &str) -> PodSpec {
    let field = json!({"path": "note", "fieldRef": {"fieldPath": "metadata.annotations['note']"}});
    let sources =
        json!([{"secret": {"name": "db"}}, {"configMap": {"name": "settings"}}, {"downwardAPI": {"items": [field]}}]);
    PodSpec::new(name).any_volume("all", json!({"projected": {"sources": sources}}))
}

#[test]
fn a_change_of_another_source_of_the_volume_delivers_nothing() {
    let _shared = shared_cluster();
    let ns = namespace("neighbours");
    ns.put(CONFIG_MAP, "settings", &[("level", "info")]);
    let pods = in_parallel(["live", "none"], |mode| run(&ns, &adopt(&ns, with_three_sources(mode), mode)));
    assert_eq!(states(&ns), ["live main current", "none main current"]);
    let at_start = eventually("the driver has seen the volume", || std::fs::read(history(&pods[1])).ok());
    ns.put(CONFIG_MAP, "settings", &[("level", "debug")]);
    pods.iter().for_each(|pod| sync_until(pod, "all/level", "debug"));
    eventually("the driver has seen the first change", || {
        pods[1].republish();
        std::fs::read(history(&pods[1])).is_ok_and(|now| now != at_start)
    });
    for pod in &pods {
        api::patch(&pod.path(), &json!({"metadata": {"annotations": {"note": "new"}}}));
        sync_until(pod, "all/note", "new");
    }
    assert_eq!(states(&ns), ["live main current", "none main current"]);
    assert_eq!(holders(&ns, "cm/settings").columns(&["state"]), ["delivered"; 2]);
}

#[test]
fn an_init_container_that_has_copied_a_value_is_old_in_each_mode_and_is_rolled() {
    let _shared = shared_cluster();
    in_parallel(["live", "onRestart", "never", "none"], |mode| {
        let ns = namespace("copy");
        let pod =
            run_as("Deployment", &ns, &adopt(&ns, in_init_container(with_volume("web"), "cp /db/key /copy"), mode));
        let state = || holders(&ns, "secret/db").columns(&["container", "state"]);
        assert_eq!(state(), ["init current"], "{mode}");
        for (value, expected) in [("v2", "init old"), ("v1", "init current"), ("v3", "init old")] {
            write(&ns, value, "o1");
            match mode {
                "never" => {}
                "none" => eventually("kubelet has written the volume", || {
                    pod.republish();
                    let file = pod.directory().join("volumes/kubernetes.io~secret/db/key");
                    std::fs::read_to_string(file).is_ok_and(|text| text == value)
                }),
                _ => pod.target("db").wait_for("key", value),
            }
            assert_eq!(state(), [expected], "{mode}, at {value}");
        }
        ns.cli("restart secret/db --trial 2s").exits(0).says("deployment/web restarted");
        assert_eq!(pod_of(&ns, "web").main().text("copy/key"), "v3");
    });
}

#[test]
fn a_star_in_reloads_covers_no_init_container_that_has_finished() {
    let _shared = shared_cluster();
    let ns = namespace("star");
    let spec = in_init_container(with_env("web"), "echo -n $KEY >/copy/key");
    let pod = run(&ns, &spec.annotation(RELOADS, "*"));
    assert_eq!(states(&ns), ["web init current"]);
    write(&ns, "v2", "o1");
    assert_eq!(pod.main().text("copy/key"), "v1");
    assert_eq!(holders(&ns, "secret/db").exits(1).columns(&["container", "state"]), ["init old"]);
    api::patch(&pod.path(), &json!({"metadata": {"annotations": {RELOADS: "*, init"}}}));
    assert_eq!(holders(&ns, "secret/db").exits(0).holders(), [] as [Value; 0]);
}

#[test]
fn a_container_that_keeps_a_volume_which_kubelet_has_remade_is_old() {
    let _shared = shared_cluster();
    in_parallel(KINDS, |kind| {
        let ns = Namespace::new("remade");
        ns.put(kind, "db", &[("key", "v1")]);
        let source = if kind == SECRET { secret("db") } else { json!({"configMap": {"name": "db"}}) };
        let pod = run(&ns, &PodSpec::new("web").any_volume("db", source).annotation(RELOADS, "*"));
        let state = || holders(&ns, &format!("{}/db", kind.resource)).columns(&["state"]);
        assert_eq!(state(), ["current"]);

        // Kubelet needs this name for its next update. That update fails, and kubelet then deletes the whole volume.
        let volume = pod.directory().join(format!("volumes/kubernetes.io~{}/db", kind.name.to_lowercase()));
        std::fs::create_dir(volume.join("..data_tmp")).unwrap();
        ns.put(kind, "db", &[("key", "v2")]);
        eventually("kubelet has made the volume again", || {
            pod.republish();
            std::fs::read_to_string(volume.join("key")).is_ok_and(|text| text == "v2")
        });
        assert_ne!(std::fs::read_to_string(pod.main().path("db/key")).unwrap_or_default(), "v2");
        assert_eq!(state(), ["old"], "{}", kind.name);
        assert_eq!(pod.restart().text("db/key"), "v2");
        eventually_eq("the next run has the new volume", ["current"], state);
    });
}

#[test]
fn a_key_that_a_directory_hides_is_not_current() {
    let _shared = shared_cluster();
    let ns = namespace("hidden");
    let spec = |mode: &str| with_volume(&mode.to_lowercase()).with_container(json!({"volumeMounts": []}));
    let pods = in_parallel(["live", "onRestart", "none"], |mode| {
        run(&ns, &adopt(&ns, spec(mode).sub_path("db", "late", "/late"), mode))
    });
    assert_eq!(holders(&ns, "secret/db").columns(&["state"]), ["current"; 3]);
    ns.put(SECRET, "db", &[("key", "v2"), ("late", "here")]);
    pods[..2].iter().for_each(|pod| pod.target("db").wait_for("key", "v2"));
    for pod in &pods {
        assert!(pod.restart().metadata("late").is_dir(), "{}", pod.name);
    }
    assert_eq!(holders(&ns, "secret/db").columns(&["state"]), ["old"; 3]);
}

#[test]
fn an_annotation_that_cannot_work_gets_an_event_although_the_pod_is_not_adopted() {
    let _shared = shared_cluster();
    let ns = namespace("annotations");
    for (name, key, value, reason, words) in [
        ("plain", "signal.downward.csi/main", "HUP", "SignalInvalid", "has no effect: adopt the pod as live"),
        ("typo", "signal.downward.csi/mian", "HUP", "SignalInvalid", "mian\" does not name a container"),
        ("listed", RELOADS, "main, mian", "ReloadsInvalid", "lists \"mian\""),
    ] {
        ns.start(&with_volume(name).annotation(key, value)).wait_for_event(reason, &[words]);
    }
}

#[test]
fn a_new_driver_gives_the_same_answers() {
    let _whole = whole_cluster();
    let ns = namespace("successor");
    ns.put(CONFIG_MAP, "settings", &[("level", "info")]);
    let copy = |mode| adopt(&ns, in_init_container(with_volume(&format!("copy-{mode}")), "cp /db/key /copy"), mode);
    let both = json!({"envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "db"}}]});
    let signalled = with_volume("signal").script("trap : HUP; while :; do sleep 9999 & wait || :; done");
    let specs = [
        adopt(&ns, with_volume("once"), "live"),
        adopt(&ns, signalled.annotation("signal.downward.csi/main", "HUP"), "live"),
        copy("live"),
        PodSpec::new("both").with_container(both),
    ];
    let pods = in_parallel(&specs, |spec| run(&ns, spec));
    holders(&ns, "secret/db").exits(0);
    ns.put(CONFIG_MAP, "settings", &[("level", "debug")]);
    for value in ["v2", "v1"] {
        write(&ns, value, "o1");
        pods[..3].iter().for_each(|pod| pod.target("db").wait_for("key", value));
    }
    let expected = ["both main current", "copy-live init current", "once main delivered", "signal main current"];
    eventually_eq("the signal is sent", expected, || states(&ns));
    drop(driver::hold());
    assert_eq!(states(&ns), expected);

    assert!(history(&pods[2]).exists());
    pods[2].delete();
    eventually("the pod's history goes with it", || !history(&pods[2]).exists());
}

#[test]
fn a_value_that_came_and_went_while_the_driver_was_down_was_delivered() {
    let _whole = whole_cluster();
    // While the driver is down, the first pod's Secret changes and changes back. In the second pod, only another source
    // changes.
    let [(flipped, saw_it), (steady, never_saw_it)] = ["flipped", "steady"].map(|prefix| {
        let ns = namespace(prefix);
        ns.put(CONFIG_MAP, "settings", &[("level", "info")]);
        let pod = run(&ns, &with_three_sources("web"));
        eventually("the driver has seen the volume", || history(&pod).exists());
        (ns, pod)
    });
    let outage = driver::hold();
    for value in ["v2", "v1"] {
        write(&flipped, value, "o1");
        sync_until(&saw_it, "all/key", value);
    }
    steady.put(CONFIG_MAP, "settings", &[("level", "debug")]);
    sync_until(&never_saw_it, "all/level", "debug");
    drop(outage);
    assert_eq!([states(&flipped), states(&steady)], [["web main delivered"], ["web main current"]]);
}
