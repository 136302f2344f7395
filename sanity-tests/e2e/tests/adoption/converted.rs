//! Applies the output of `convert` with the real kubectl and kubelet, on any release of Kubernetes.

use sanity_tests::*;

use crate::support::*;

#[test]
fn a_converted_deployment_runs_with_the_roles_that_it_is_given() {
    let _cluster = shared_cluster();
    let ns = namespace("converted");
    let manifest = ordinary("web").workload("Deployment").to_string();
    kubectl(&ns.name, &["apply", "-f-"], &convert(&["--rbac"], &manifest));

    let pod = pod_of(&ns, "web");
    assert_eq!(adopted(&pod.object()), ["downward-0 db live"]);
    assert_eq!(pod.exec("cat /db/key").unwrap(), "v1");
    assert!(ns.can(ACCOUNT, "watch", SECRET, "db"));
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.main().wait_for("db/key", "v2");
}

/// Scalars that YAML 1.1 and 1.2 read differently, or that are easy to lose. Each is tried as a value and as a key.
const SCALARS: &str = r##"0440 "0440" 0o440 0x1F 0b11 1_000 +1 1e3 1.10 '1.10' .5 1:30 2001-02-03 no "no" NO y 'y'
    n on Off true "true" "null" "~" "" = "<<" a:b -a ?a "a:" "#a" "-\x20a" "\ta" "a\n" "\n" "\u0085" "\u2028" "\U0001F600" é"##;
const BLOCKS: [&str; 8] = ["|", "|-", "|+", ">", ">-", ">+", "|2", "|2+"];

#[test]
fn kubectl_reads_the_output_as_it_reads_the_input() {
    let _cluster = shared_cluster();
    let mut input = "apiVersion: example.com/v1\nkind: Example\nmetadata: {name: a}\nnulls: [~, null]\n".to_owned();
    for (index, scalar) in SCALARS.split_whitespace().enumerate() {
        input += &format!("s{index}:\n- &s{index} {scalar}\n- {scalar}: *s{index} # a comment\n");
    }
    for (index, header) in BLOCKS.iter().enumerate() {
        input += &format!("b{index}: {header}\n    no\n\n     0440 \t\n    \t# text\n       \n\n# a comment\n");
    }
    // The seed is fixed, so that a failure can be reproduced.
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces = ["\n", "\n", "\n", " ", " ", "\t", "\r", "a", "no", "1", "#", ":", "-", "---", "'", "\"", "\\", "é"];
    for index in 0..2000 {
        let text: String = (0..rng.usize(..7)).map(|_| rng.choice(pieces).unwrap()).collect();
        input += &format!("r{index}: [{{{0}: {0}}}, {0}]\n", json!(text));
    }
    input += "last: |\n  no line break at the end";

    let read = |text: &str| -> Value {
        serde_json::from_str(&kubectl("default", &["label", "--local", "-f-", "-o=json", "a=b"], text)).unwrap()
    };
    let [before, after] = [read(&input), read(&convert(&[], &input))];
    assert_eq!(before["s0"], json!([288, {"288": 288}]));
    for (key, value) in before.as_object().unwrap() {
        assert_eq!(&after[key], value, "{key}");
    }
    assert_eq!(after, before);
}
