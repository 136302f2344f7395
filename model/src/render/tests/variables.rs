//! Tests the `env` attribute and the file of variables that it produces.

use super::world::{MARKER, World, as_kubelet_reads};
use crate::render::snapshot::Rendered;
use crate::render::sources::Problem;
use crate::source::Kind;

impl World {
    pub(crate) fn render_env(&self, env: &str) -> Result<Rendered, Problem> {
        self.render_spec(&self.parse(&[("env", env), ("envVolume", "tmp")]).unwrap())
    }
}

#[test]
fn variables_are_lines_of_a_file_of_their_own_and_an_empty_one_is_left_out() {
    let expected = "ZONE='z1'\nPORT='0080'\nno='web-uid and shop'\n";
    for env in [
        "ZONE: ${label:zone}\nPORT: 0080\nno: ${top:uid} and ${pod:namespace}\nEMPTY: ${label:example.com/empty}",
        "\u{feff}# note\r\n  ZONE: '${label:zone}'\r\n  PORT: '0080'\r\n  no: ${top:uid} and ${POD:Namespace}\r\n",
        r#"{"ZONE": "${label:zone}", "PORT": "0080", "no": "${top:uid} and ${pod:namespace}", "EMPTY": ""}"#,
    ] {
        let Rendered { snapshot, variables, .. } = World::new().render_env(env).unwrap();
        assert_eq!(variables.unwrap().content.bytes(), expected.as_bytes());
        assert_eq!(snapshot.paths(), [""; 0], "env counts as naming something");
    }
}

#[test]
fn a_value_arrives_whole_or_is_named_and_not_shown() {
    let (mut carried, mut random) = (0, fastrand::Rng::with_seed(5));
    for _ in 0..2000 {
        let pieces: [&[u8]; 12] = [b"'", b"\"", b"\n", b"\r", b"\0", b"\xff", b"#", b" ", b"\\", b"B=", b"$(B)", b"a"];
        let mut value = Vec::from(MARKER);
        (0..random.u8(..5)).for_each(|_| value.extend(random.choice(pieces).unwrap()));
        let mut world = World::new();
        world.put(Kind::Secret, "db", &[("key", &value)]);
        match world.render_env("A: ${secret:db/key}\nB: b") {
            Ok(rendered) => {
                let read = as_kubelet_reads(rendered.variables.unwrap().content.bytes());
                assert_eq!((read.len(), read["A"].as_bytes(), &*read["B"]), (2, &value[..], "b"));
                carried += 1;
            }
            Err(problem) => {
                assert!(problem.to_string().starts_with("the variable A ") && !problem.to_string().contains(MARKER))
            }
        }
    }
    assert!((500..1500).contains(&carried), "{carried}");
}

#[test]
fn kubelets_limits_hold_to_the_byte() {
    let render = |lengths: [usize; 2]| {
        let mut world = World::new();
        world.put(Kind::Secret, "db", &[("a", &vec![b'a'; lengths[0]]), ("b", &vec![b'b'; lengths[1]])]);
        world.render_env("A: ${secret:db/a}\nB: ${secret:db/b}").map(drop).map_err(|problem| problem.to_string())
    };
    assert_eq!(render([32_768, 32_758]), Ok(()));
    assert!(render([32_769, 0]).unwrap_err().contains("A is over kubelet's limit of 32768"));
    assert!(render([32_768, 32_759]).unwrap_err().contains("B takes env over kubelet's limit of 65536"));
}

#[test]
fn bad_variables_are_refused_with_the_fix() {
    let env = |text| vec![("env", text), ("envVolume", "tmp")];
    for (attributes, words) in [
        (vec![("env", "A: b")], "there is no envVolume"),
        (vec![("envVolume", "tmp")], "add env"),
        (env("A=${label:zone}"), "not one map"),
        (env("- A: b"), "not one map"),
        (env("{A: ${label:zone}}"), "put the value in quotes"),
        (env("A: b\nA: c"), "given twice"),
        (env("A=B: c"), "not a valid variable name"),
        (env("'#A': c"), "not a valid variable name"),
        (env("A:"), "there is no value"),
        (env("A: [b]"), "not text"),
        (env("A: it's"), "single quote"),
        (env("A: ${label:zone|shell}"), "|shell"),
        (env("A: ${ZONE}"), "env (\"A\"): \"${ZONE}\""),
        (env("A: ${ownerReferences:uid}"), "has no fields"),
        (env("A: ${podLabel:a b}"), "not a label key"),
        (env("A: ${pod:phase}"), "namespace, serviceAccount"),
    ] {
        let refusal = World::new().parse(&attributes).unwrap_err();
        assert!(refusal.to_string().contains(words), "{attributes:?}: {refusal}");
    }
}
