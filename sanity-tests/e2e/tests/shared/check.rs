//! Compares the command `check` with a real publish and with the real API server, and runs it on Helm's output.

use std::os::unix::fs::MetadataExt;

use sanity_tests::*;

fn check(manifest: &str) -> Result<String, String> {
    node::try_run(&[Rig::binary().to_str().unwrap(), "check"], manifest)
}

/// Random attributes, made of valid and invalid pieces. Every source that they name exists, whether it is required or
/// optional.
fn random_attributes(rng: &mut fastrand::Rng) -> Vec<(&'static str, String)> {
    let mut pick = |pieces: &'static str| {
        let (good, bad) = pieces.split_once("  !  ").unwrap();
        let choices = if rng.u8(..12) == 0 { bad } else { good };
        rng.choice(Vec::from_iter(choices.split(';'))).unwrap()
    };
    let sources = "content: x;content: '${label:zone}${pod:name|url}';content: '${secret:s/k}';secret: s;\
                   directory: true  !  content: '${HOME}';content: '${label:rack}';secret: S;contents: x";
    let mut entry = || {
        let path = pick("a;b;./c;a/d;e//f;g/h/i  !  ..data;../a;/a;owners/pod.json/x;''");
        format!("- {{path: {path}, {}, {}}}\n", pick(sources), pick(";;;mode: 0400;gid: 5  !  mode: 420;uid: -1"))
    };
    let files = entry() + &entry();
    let all = [
        ("files", files),
        ("Owners", pick("direct;CHAIN;none  !  all").into()),
        ("topology", pick("zone;[region?, hostname];none  !  rack;none zone").into()),
        ("secrets", pick("s;s?;- s  !  a/s").into()),
        ("refresh", pick("live;never;onrestart  !  always").into()),
        (pick("mode  !  mood"), pick("0644;0o440  !  644").into()),
        ("uid", pick("0;7  !  root").into()),
    ];
    all.into_iter().filter(|_| rng.u8(..3) > 0).chain([("configMaps", String::new())]).collect()
}

#[test]
fn soak_check_agrees_with_a_publish() {
    let (ns, rig) = (Namespace::new("agree"), Rig::start(&[]));
    ns.put(SECRET, "s", &[("k", "v")]);
    ns.allow(ACCOUNT, SECRET, &["s"]);
    let pod = rig.pod(&ns, "web");
    let mut rng = fastrand::Rng::with_seed(4);
    let cases = count(80, 2000);
    let mut accepted = 0;
    for case in 0..cases {
        let attributes = random_attributes(&mut rng);
        let attributes: Vec<_> = attributes.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let manifest = PodSpec::new("web").volume("v", &attributes).0.to_string();
        let checked = check(&manifest);
        let volume = pod.volume(&format!("v{case}"), &attributes);
        match (checked, rig.try_publish(&volume)) {
            (Ok(listing), Ok(())) => {
                assert_listed(&listing, &volume);
                rig.unpublish(&volume);
                accepted += 1;
            }
            (Err(errors), Err(status)) if status.code() == Code::InvalidArgument => {
                let causes: Vec<_> =
                    errors.lines().filter_map(|line| Some(line.split_once("volume \"v\": ")?.1)).collect();
                assert!(status.message().ends_with(&causes.join("; ")) && !causes.is_empty(), "{errors}\n{status}");
            }
            (checked, published) => panic!("{attributes:?}: check gave {checked:?}, and a publish {published:?}"),
        }
    }
    assert!((cases / 5..cases * 4 / 5).contains(&accepted), "{accepted} of {cases} were accepted");
}

/// Asserts that the volume has the files that `check` listed, with their modes and owners, and no others.
fn assert_listed(listing: &str, volume: &Files) {
    let mut files = Vec::new();
    for line in listing.lines().skip(1) {
        let [mode, owner, path, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{line}") };
        let path = path.replace('*', "k");
        let metadata = volume.metadata(&path);
        let actual = format!("{:04o} {}:{}", metadata.mode() & 0o7777, metadata.uid(), metadata.gid());
        assert_eq!(actual, format!("{mode} {owner}"), "{path} in {listing}");
        files.extend((metadata.is_file() && !path.starts_with("..")).then_some(path));
    }
    files.sort();
    assert_eq!(Vec::from_iter(volume.tree().into_keys()), files, "{listing}");
}

/// A pod in YAML, with `value` as typed for its `secrets` attribute.
fn pod_with_secrets(name: &str, value: &str) -> String {
    let pod = PodSpec::new(name).volume("v", &[("secrets", "VALUE")]).0.to_string();
    format!("---\n# A comment, so that kubectl reads this as YAML.\n{}\n", pod.replace("\"VALUE\"", value))
}

#[test]
fn check_and_the_api_server_agree_on_what_a_string_is() {
    let ns = Namespace::new("strings");
    let values = "0644 0o644 09 1_000 0x1f 0b1 1e3 1.5 .5 -1 true y no Off [a] {} '1' \"no\" a 1a 1.2.3 inf nan 0x 1e 2024-01-01 t";
    let pods: Vec<_> =
        values.split(' ').enumerate().map(|(n, value)| pod_with_secrets(&format!("p{n}"), value)).collect();
    let create = ["kubectl", "-n", &ns.name, "create", "--dry-run=server", "-f", "-"];
    let answers = node::try_run(&create, &pods.concat()).expect_err("some are refused");
    assert!(answers.contains(" created"), "{answers}");
    for (n, value) in values.split(' ').enumerate() {
        assert_eq!(check(&pods[n]).is_ok(), answers.contains(&format!("pod/p{n} created")), "{value}: {answers}");
    }
}

#[test]
fn check_reads_what_helm_prints() {
    let chart = tempfile::tempdir().unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    let files = [
        ("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}".to_owned()),
        ("values.yaml", "secrets: [db, tls]".to_owned()),
        ("templates/off.yaml", "# Only a comment.\n{{ if false }}kind: Pod{{ end }}".to_owned()),
        ("templates/pod.yaml", pod_with_secrets("{{ .Release.Name }}", "{{ toJson .Values.secrets | quote }} ")),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(chart.path().join(name), text).unwrap());
    let listing = check(&node::run(&["helm", "template", "web", chart.path().to_str().unwrap()])).unwrap();
    assert!(["Pod web", "secrets/db/*", "secrets/tls/*"].iter().all(|words| listing.contains(words)), "{listing}");
}
