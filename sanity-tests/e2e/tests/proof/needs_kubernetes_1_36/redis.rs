//! Rotates a real password as the manual describes, with Debian's Redis and one client for each way to use a Secret.

use super::*;

/// The clients' script. It reconnects several times a second, with the password in its shell variable `KEY`.
const CONNECT: &str = r#"while :; do
  $BEFORE_EACH
  redis-cli -p 16379 --user app --pass "$KEY" --no-auth-warning echo hello >/new 2>&1 || true
  cat /new >>/answers
  sleep 0.4 & wait || true
done"#;
const LOAD: &str = "load() { KEY=$(cat $FILE || echo $KEY); }";

fn client(spec: PodSpec, start: &str) -> PodSpec {
    spec.with_container(json!({"image": node::examples_image()}))
        .script(&format!("{LOAD}; FILE=/db/key; {start}\n{CONNECT}"))
}

/// Each client's pod, and true if the client needs a new pod to get a new password.
fn clients(ns: &Namespace) -> Vec<(PodSpec, bool)> {
    let adopted = |name, mode| adopt(ns, with_volume(name), mode);
    let env_from = PodSpec::new("env-from").with_container(json!({"envFrom": [{"secretRef": {"name": "db"}}]}));
    let sub_path = with_volume("sub-path").with_container(json!({"volumeMounts": []})).sub_path("db", "key", "/key");
    vec![
        (client(adopted("read-once", "live"), "load"), true),
        (client(adopted("read-again", "live"), "BEFORE_EACH=load").annotation(RELOADS, "main"), false),
        (
            client(adopted("signal", "live"), "trap load HUP; load").annotation("signal.downward.csi/main", "SIGHUP"),
            false,
        ),
        (client(adopted("on-restart", "onRestart"), "load"), true),
        (client(with_env("env"), ":"), true),
        (client(env_from, "KEY=$key"), true),
        (client(in_init_container(adopted("copy", "live"), "cp /db/key /copy"), "FILE=/copy/key; load"), true),
        (client(with_volume("kubelet"), "load"), true),
        (client(with_volume("kubelet-again"), "BEFORE_EACH=load").annotation(RELOADS, "*"), false),
        (client(sub_path, "FILE=/key; load"), true),
    ]
}

/// Waits for three more answers from Redis, and returns all of the client's answers without consecutive duplicates.
fn answers(pod: &Pod) -> Vec<String> {
    let all = || {
        Vec::from_iter(
            std::fs::read_to_string(pod.main().path("answers")).unwrap_or_default().lines().map(str::to_owned),
        )
    };
    let before = all().len();
    let mut answers = eventually("the client has tried again", || Some(all()).filter(|all| all.len() >= before + 3));
    answers.dedup();
    answers
}

#[test]
fn every_client_still_connects_once_the_old_password_is_retired() {
    let _shared = shared_cluster();
    let ns = namespace("redis");
    let server = PodSpec::new("redis").with_container(json!({"image": node::examples_image()}));
    let server =
        run(&ns, &server.script("exec redis-server --bind 127.0.0.1 --port 16379 --save '' --user app on '>v1' +@all"));
    let redis =
        |command: &str| eventually("Redis answers", || server.exec(&format!("redis-cli -e -p 16379 {command}")));
    redis("ping");
    let clients = clients(&ns);
    let name = |spec: &PodSpec| api::text(&spec.0["metadata"]["name"]);
    let earlier = in_parallel(&clients, |(spec, _)| run_as("Deployment", &ns, spec));
    earlier.iter().for_each(|pod| assert_eq!(answers(pod), ["hello"], "{}", pod.name));
    holders(&ns, "secret/db").exits(0);

    redis("acl setuser app '>v2'");
    write(&ns, "v2", "o1");
    ns.cli("holders secret/db").exits(1);
    let ran = ns.cli("restart secret/db --trial 2s").exits(0);
    redis("acl setuser app '<v1'");
    assert!(server.exec("redis-cli -p 16379 --user app --pass v1 ping 2>&1").unwrap().contains("WRONGPASS"));

    for ((spec, needs_new_pod), earlier) in clients.iter().zip(earlier) {
        let pod = pod_of(&ns, &name(spec));
        assert_eq!(answers(&pod), ["hello"], "{}: {ran:?}", pod.name);
        assert_eq!(pod.uid != earlier.uid, *needs_new_pod, "{}: {ran:?}", pod.name);
    }
    let again = ns.cli("restart secret/db --trial 2s").exits(0);
    for (spec, needs_new_pod) in &clients {
        assert_eq!(rollouts(&ns, &format!("deployments/{}", name(spec))), i64::from(*needs_new_pod), "{again:?}");
    }
}
