//! The `files` attribute, on the real kubelet.

use std::os::unix::fs::MetadataExt;

use sanity_tests::*;

test_each_kind!(files_of_the_pods_own_design, a_default_covers_an_absence_but_not_a_refusal);

fn files_of_the_pods_own_design(kind: Kind) {
    const HOSTILE: &str = "it's \"$(touch /tmp/ran)\" `touch /tmp/ran`\n${secret:tls/key}\\";
    let ns = Namespace::new("files");
    ns.put(kind, "tls", &[("crt", "c1"), ("key", "k1"), ("hostile", HOSTILE)]);
    ns.allow(ACCOUNT, kind, &["tls", "extra"]);
    let files = r#"
        - path: locality
          content: region=${label:region},zone=${label:zone},row=${label:topology.k8s.io/row:-none},pod=${pod:name}
        - {path: tls, KIND: tls}
        - {path: tls/key, content: "${KIND:tls/key}", mode: 0600}
        - {path: ca, content: "${KIND:extra/ca}", optional: true, mode: 0440, uid: 7, gid: 8}
        - {path: plugins, directory: true}
        - path: bin/show
          mode: 0755
          content: |
            #!/bin/sh
            value=${KIND:tls/hostile|shell}
            printf %s "$${value}"
    "#;
    let spec = PodSpec::new("web")
        .volume("v", &[("files", &files.replace("KIND", kind.reference))])
        .with_spec(json!({"securityContext": {"runAsUser": 1000, "fsGroup": 2000}}))
        .any_volume("scratch", json!({"emptyDir": {}}))
        .mount(json!({"name": "scratch", "mountPath": "/v/plugins"}));
    let pod = ns.run(&spec);
    let access = |files: &Files, path| {
        let metadata = files.metadata(path);
        (metadata.mode() & 0o7777, metadata.uid(), metadata.gid())
    };

    let old = pod.main().dir("/v");
    assert_eq!(old.list(""), ["..meta", "bin", "locality", "plugins", "tls"]);
    assert_eq!(old.text("locality"), "region=r1,zone=z1,row=none,pod=web");
    assert_eq!([access(&old, "tls/key"), access(&old, "tls/crt")], [(0o600, 1000, 2000), (0o644, 0, 2000)]);
    let script = "cat /v/tls/key && /v/bin/show && touch /v/plugins/x && test ! -e /tmp/ran";
    assert_eq!(pod.exec(script), Ok(format!("k1{HOSTILE}")));

    ns.put(kind, "extra", &[("ca", "a1")]);
    ns.put(kind, "tls", &[("crt", "c2"), ("key", "k2"), ("hostile", "tame")]);
    pod.target("v").wait_for("tls/key", "k2");
    pod.target("v").wait_for("ca", "a1");
    assert_eq!((&*old.text("tls/key"), old.exists("ca"), old.exists("plugins/x")), ("k1", false, true));
    let new = pod.restart().dir("/v");
    assert_eq!((&*new.text("tls/crt"), access(&new, "ca"), new.exists("plugins/x")), ("c2", (0o440, 7, 8), true));
}

fn a_default_covers_an_absence_but_not_a_refusal(kind: Kind) {
    let (ns, rig) = (Namespace::new("default"), Rig::start(&["--publish-wait-seconds", "2"]));
    let files = format!("[{{path: f, content: '${{{}:o/k:-fallback|json}}'}}]", kind.reference);
    let volume = rig.pod(&ns, "web").volume("v", &[("files", &files)]);
    let status = rig.try_publish(&volume).expect_err("no Role");
    assert!(status.code() == Code::Unavailable && status.message().contains("forbidden"), "{status}");

    ns.allow(ACCOUNT, kind, &["o"]);
    eventually("the publish succeeds", || rig.try_publish(&volume));
    assert_eq!(volume.text("f"), "\"fallback\"");
    ns.put(kind, "o", &[("k", "real")]);
    volume.wait_for("f", "\"real\"");
    ns.put(kind, "o", &[("other", "")]);
    volume.wait_for("f", "\"fallback\"");
}

#[test]
fn what_cannot_be_rendered_is_refused_at_once_and_unseen() {
    let (ns, rig) = (Namespace::new("unrenderable"), Rig::start(&[]));
    ns.put(SECRET, "s", &[("raw", &b"MARKER\xff\0"[..]), ("big", &[b'x'; 1_000_000])]);
    ns.allow(ACCOUNT, SECRET, &["s"]);
    let content = |content: &str| json!([{"path": "f", "content": content}]).to_string();
    let aliases = (1..=40).map(|n| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let rows = [
        (content("${secret:s/raw|json}"), Code::FailedPrecondition, "is not UTF-8"),
        (content("${secret:s/raw|shell}"), Code::FailedPrecondition, "has a NUL"),
        ("[{path: ., secret: s}, {path: raw/x, content: x}]".into(), Code::FailedPrecondition, "files entry 2"),
        (content(&"${secret:s/big}".repeat(17_000)), Code::ResourceExhausted, "--max-volume-bytes"),
        ("- &a0 x\n".to_owned() + &String::from_iter(aliases), Code::InvalidArgument, "aliases"),
        ("- ".repeat(100_000), Code::InvalidArgument, "levels deep"),
    ];
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", rig.pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let pod = rig.pod(&ns, "web");
    rig.publish(&pod.volume("warm", &[("secrets", "s")]));
    let before = peak_kib();
    for (row, (files, code, words)) in rows.iter().enumerate() {
        let status = rig.try_publish(&pod.volume(&format!("v{row}"), &[("files", files)])).expect_err(words);
        assert!(status.code() == *code && status.message().contains(words), "{status}");
        assert!(!status.message().contains("MARKER"));
    }
    assert!(peak_kib() - before < 32 * 1024, "the peak grew from {before} to {} KiB", peak_kib());
    assert_eq!(rig.mounts().len(), 1);
    assert!(!format!("{}{:?}", rig.logs(), pod.events()).contains("MARKER"));
}
