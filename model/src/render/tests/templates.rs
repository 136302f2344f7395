//! Tests `template` entries.

use super::world::{MARKER, World};
use crate::render::sources::Problem;
use crate::source::Kind;

/// Renders `text` as the template of an entry that also has `fields`, and returns the file.
fn fill(text: impl AsRef<[u8]>, fields: &str) -> Result<String, Problem> {
    let mut world = World::new();
    world.put(Kind::ConfigMap, "conf", &[("t", text.as_ref())]);
    let files = format!("[{{path: f, template: '${{configMap:conf/t}}', {fields}}}]");
    let snapshot = world.render(&[("files", &files)])?;
    Ok(snapshot.paths().first().map_or("left out", |path| snapshot.text(path)).to_owned())
}

#[test]
fn what_is_not_of_the_drivers_forms_stays_as_it_is() {
    for text in [
        "${PORT:8080} ${server.port} ${env:HOST:-a} ${file:/etc/x} ${1} ${#list[@]} ${} ${ $ $$ $${env:A} $$${a}",
        "${LABEL:main} ${SECRET:db/password} ${NODE:name} ${secret:changeme} ${node:-a} ${label:-a} ${volume:/data}",
        "${pod} ${pod.name} ${top:10} ${secret:db/password|rot13} ${label:zone",
        "\u{feff}a: b\r\n",
        "",
    ] {
        assert_eq!(fill(text, "").unwrap(), text);
    }
}

#[test]
fn references_are_expanded_once_even_inside_anothers_default() {
    let uses = "uses: [configmap:conf, 'secret:db/password', volume:mixed/a, Owners, pod]";
    for (text, expected) in [
        ("${ZONE:${label:zone}} $${label:zone} ${ Label:region:-r|json}", "${ZONE:z1} ${label:zone} \"r\""),
        ("${configMap:conf/t}", "${configMap:conf/t}"),
        ("${secret:db/password} ${volume:mixed/a}", &format!("{MARKER} 1")),
        ("${top:name} ${node:name} ${pod:namespace}/${pod:serviceAccount} ${podLabel:app}", "web n1 shop/web web"),
    ] {
        assert_eq!(fill(text, uses).unwrap(), expected);
    }
}

#[test]
fn a_template_reaches_only_what_its_own_entry_lists() {
    for (reference, uses, named) in [
        ("${secret:db/password}", "secret:db/.dot, configMap:db, secret:raw", "secret:db/password"),
        ("${secret:gone/a:-default}", "secret:db", "secret:gone/a"),
        ("${configMap:conf/t}", "pod", "configMap:conf/t"),
        ("${volume:mixed/b}", "volume:mixed/a, volume:alias", "volume:mixed/b"),
        ("${controller:name}", "pod", "owners"),
        ("${node:uid}", "pod", "owners"),
        ("${ownerReferences}", "pod", "owners"),
        ("${pod:name}", "owners", "pod"),
        ("${podAnnotation:note}", "owners", "pod"),
        ("${label:corp.io/team:-a}", "owners, pod", "corp.io/team"),
    ] {
        let problem = fill(format!("a\n${{b}}\n{reference}"), &format!("uses: '{uses}', optional: true")).unwrap_err();
        let Problem::Invalid(message) = problem else { panic!("{problem}") };
        assert!(message.contains("(\"f\"): line 3 of") && message.contains(&format!("{named:?}")), "{message}");
    }
}

#[test]
fn what_is_absent_holds_a_template_back_only_if_it_is_named() {
    assert_eq!(fill("a", "uses: secret:gone").unwrap(), "a");
    assert_eq!(fill("${secret:gone/a}", "uses: secret:gone, optional: true").unwrap(), "left out");
    let problem = fill("\n${secret:gone/a}", "uses: secret:gone").unwrap_err();
    assert!(matches!(&problem, Problem::Missing(it) if it.contains("line 2") && it.contains("\"gone\"")), "{problem}");
}

#[test]
fn no_message_shows_a_part_of_a_template_that_is_kept_in_a_secret() {
    for text in [format!("${{secret:db/{MARKER}}}"), format!("${{secret:raw/{MARKER}}}")] {
        let mut world = World::new();
        world.put(Kind::Secret, "conf", &[("t", text.as_bytes())]);
        let files = "[{path: f, template: '${secret:conf/t}', uses: secret:db}]";
        let message = world.render(&[("files", files)]).unwrap_err().to_string();
        assert!(message.contains("line 1") && !message.contains(MARKER), "{message}");
    }
}

#[test]
fn a_text_that_cannot_be_read_is_named() {
    let utf16 = Vec::from_iter("${label:zone}".encode_utf16().flat_map(u16::to_le_bytes));
    for (text, words) in
        [(utf16, "UTF-8"), (b"caf\xe9".to_vec(), "UTF-8"), (b"${label:zone}".repeat(10_001), "10000 references")]
    {
        let problem = fill(text, "").unwrap_err();
        assert!(problem.to_string().contains(words), "{problem}");
    }
    assert_eq!(fill("${label:zone}".repeat(10_000), "").unwrap().len(), 20_000);
}

#[test]
fn a_bad_entry_is_refused_with_the_fix() {
    for (fields, words) in [
        ("template: 'a ${configMap:app/a}'", "give one reference"),
        ("template: '${configMap:app/a|json}'", "give one reference"),
        ("template: app/a", "give one reference"),
        ("template: '${configMap:app/a}', content: a", "exactly one of"),
        ("content: a, uses: pod", "only a template has uses"),
        ("template: '${configMap:app/a}', uses: 'secret: db'", "with no space"),
        ("template: '${configMap:app/a}', uses: db", "such as secret:db/password"),
        ("template: '${configMap:app/a}', uses: 'pod:name'", "write only pod"),
        ("template: '${configMap:app/a}', uses: volume:tmp", "cannot be a source"),
    ] {
        let refusal = World::new().parse(&[("files", &format!("[{{path: f, {fields}}}]"))]).unwrap_err();
        assert!(refusal.to_string().contains(words), "{fields}: {refusal}");
    }
}
