//! Tests the filters `trim` and `field`.

use super::world::{MARKER, World};
use crate::render::key_digests::KeyDigests;
use crate::render::sources::Problem;
use crate::source::{Kind, ObjectName};

fn world_with(value: impl AsRef<[u8]>) -> World {
    let mut world = World::new();
    world.put(Kind::Secret, "s", &[("k", value.as_ref())]);
    world
}

#[test]
fn filters_chain_before_an_encoding() {
    let json = r#"{"db": {"password": " p@ss\n", "port": 5432}, "a/b~": [1.10, 12345678901234567890123], "in": "{\"x\": \"[\"}"}"#;
    for (value, steps, expected) in [
        (&b"p@ss\r\n"[..], "|trim|url", &b"p%40ss"[..]),
        (b"\t \xff a \n", "| TRIM ", b"\xff a"),
        (b" \n", ":-unused|trim", b""),
        (json.as_bytes(), "|field:/db/password", b" p@ss\n"),
        (json.as_bytes(), "| field: /db/password | trim | url", b"p%40ss"),
        (json.as_bytes(), "|field:/db/port", b"5432"),
        (json.as_bytes(), "|field:/a~1b~0/0", b"1.10"),
        (json.as_bytes(), "|field:/a~1b~0/1|json", b"\"12345678901234567890123\""),
        (json.as_bytes(), "|field:/in|field:/x", b"["),
        (json.as_bytes(), ":-a b|field:/db/user|url", b"a%20b"),
        ("\u{feff}{\"a\": \"é\"}\r\n".as_bytes(), "|field:/a", "é".as_bytes()),
    ] {
        assert_eq!(world_with(value).expand(&format!("${{secret:s/k{steps}}}")).unwrap(), expected, "{steps}");
    }
}

#[test]
fn a_value_that_does_not_fit_is_named_and_never_shown() {
    let deep = format!("{{\"a\": \"{MARKER}\", \"b\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for (value, words) in [
        (MARKER.to_owned(), "is not JSON"),
        (format!("{{\"a\": \"{MARKER}\""), "is not JSON"),
        (String::new(), "is not JSON"),
        (deep, "more than 128 levels deep"),
        (format!("{{\"{MARKER}\": 1}}"), "the field \"/a\" of"),
        (format!("[\"{MARKER}\"]"), "the field \"/a\" of"),
        (format!("{{\"a\": [\"{MARKER}\"]}}"), "neither a string nor a number"),
        ("{\"a\": null}".to_owned(), "neither a string nor a number"),
    ] {
        let message = world_with(value).expand("${secret:s/k|field:/a}").unwrap_err().to_string();
        assert!(message.contains(words) && message.contains("the key \"k\" of Secret \"s\""), "{message}");
        assert!(!message.contains(MARKER), "{message}");
    }
    assert!(matches!(world_with("x").expand("${secret:s/k:-default|field:/a}"), Err(Problem::Invalid(_))));
}

#[test]
fn no_message_shows_the_pointer_or_the_key_of_a_template_that_is_kept_in_a_secret() {
    for value in ["{}", "x"] {
        let mut world = World::new();
        let text = format!("${{secret:s/{MARKER}|field:/{MARKER}}}");
        world.put(Kind::Secret, "s", &[("t", text.as_bytes()), (MARKER, value.as_bytes())]);
        let problem = world.render(&[("files", "[{path: f, template: '${secret:s/t}', uses: secret:s}]")]).unwrap_err();
        assert!(!problem.to_string().contains(MARKER), "{problem}");
    }
}

#[test]
fn a_bad_filter_is_refused_with_the_fix() {
    for (steps, words) in [
        ("|field:password", "write field:/db/password"),
        ("|field", "write field:/db/password"),
        ("|field:/a~2", "~0"),
        ("|url|trim", "comes last"),
        ("|strip", "trim, field:/POINTER"),
        (&"|trim".repeat(9), "more than 8 filters"),
        (&format!("|field:{}", "/a".repeat(33)), "more than 32 parts"),
    ] {
        let files = format!("[{{path: f, content: '${{secret:db/password{steps}}}'}}]");
        let refusal = World::new().parse(&[("files", &files)]).unwrap_err();
        assert!(refusal.to_string().contains(words), "{steps}: {refusal}");
    }
}

#[test]
fn the_work_of_filters_is_bounded_although_they_write_little() {
    let world = world_with([b"a".as_slice(), &[b'b'; 1 << 20], b"\xff"].concat());
    let problem = world.expand(&"${secret:s/k|trim}".repeat(300)).unwrap_err();
    assert!(problem.to_string().contains("256 MiB"), "{problem}");
}

#[test]
fn a_filtered_value_differs_exactly_when_its_file_does() {
    let name = ObjectName { kind: Kind::Secret, name: "s".into() };
    let attributes = [("files", "[{path: f, content: '${secret:s/k:-none|field:/a|trim}'}]")];
    let values = [r#"{"a": "1", "b": 1}"#, r#"{"b": 2, "a": "1\n"}"#, r#"{"a": "2"}"#, "{}", r#"{"b": 3}"#, "1 1", "1"];
    let states = values.map(|value| {
        let world = world_with(value);
        let objects = [(&name, Some(&*world.objects[&name]))];
        let key_digests = KeyDigests::of(&world.parse(&attributes).unwrap(), Default::default(), objects);
        (world.expand("${secret:s/k:-none|field:/a|trim}").ok(), key_digests)
    });
    for (old_file, old) in states.iter().filter(|(file, _)| file.is_some()) {
        for (new_file, new) in &states {
            assert_eq!(old.shows_the_same(new, &name, ""), Some(old_file == new_file), "{old_file:?} {new_file:?}");
        }
    }
}
