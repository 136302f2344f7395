//! The Secrets, ConfigMaps, labels and annotations of one generated case, which change from stage to stage.

use fastrand::Rng;
use sanity_tests::*;

/// The names of the objects. The first three always exist and have the [`LASTING_KEYS`], so a volume may require those.
/// The rest are created and deleted at random.
pub const OBJECTS: [&str; 5] = ["one", "two", IMMUTABLE, "three", "four"];
pub const LASTING_OBJECTS: usize = 3;
const IMMUTABLE: &str = "immutable";
pub const LASTING_KEYS: [&str; 3] = ["a", "tls.crt", EMPTY];
pub const PASSING_KEYS: [&str; 4] = ["b", ".hidden", "UPPER_case-1", "x..y"];
const EMPTY: &str = "empty";
/// The key that every object has, and which holds the number of the stage.
pub const STAGE_KEY: &str = "stage";
pub const METADATA_KEYS: [&str; 4] = ["tier", "example.com/team", "Z", "a.b_c"];

/// A character from each class that Go quotes in a special way, and some characters that it leaves as they are. U+1FAE8
/// was added in Unicode 15.0, and U+1FAE9 in a later version.
const CHARACTERS: &str = "ab =$'\"\\\n\r\t\x00\x07\x08\x0b\x0c\x1b\x7f\u{85}\u{a0}\u{ad}é\u{301}世\u{200b}\u{2028}\u{3000}\
                          \u{e000}\u{feff}\u{fffd}\u{ffff}😀\u{1fae8}\u{1fae9}\u{e0001}\u{10ffff}";

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn text(rng: &mut Rng) -> String {
    let characters: Vec<_> = CHARACTERS.chars().collect();
    (0..rng.usize(..24)).map(|_| if rng.u8(..4) == 0 { rng.char(..) } else { pick(rng, &characters) }).collect()
}

/// Writes or deletes each object for this stage. For each object that now exists, returns `RESOURCE-NAME` and the value
/// of its [`STAGE_KEY`].
pub fn write(ns: &Namespace, rng: &mut Rng, stage: usize) -> Vec<(String, String)> {
    let mut existing = Vec::new();
    for kind in KINDS {
        for (index, name) in OBJECTS.into_iter().enumerate() {
            let id = format!("{}-{name}", kind.resource);
            if index >= LASTING_OBJECTS && rng.bool() {
                let path = ns.path("v1", &format!("{}/{name}", kind.resource));
                api::find(&path).into_iter().for_each(|_| api::delete(&path));
                continue;
            }
            existing.push((id.clone(), if name == IMMUTABLE { 0 } else { stage }.to_string()));
            if name == IMMUTABLE && stage > 0 {
                continue;
            }
            let mut data = vec![(STAGE_KEY, stage.to_string().into_bytes())];
            for key in LASTING_KEYS.into_iter().chain(PASSING_KEYS) {
                let is_lasting = index < LASTING_OBJECTS && LASTING_KEYS.contains(&key);
                // Kubelet does not notice a file whose mode changes while its bytes do not, as when one projection
                // takes over from another. So only a value that never comes or goes can equal another.
                let unique = format!("{id} {key} {stage} ").into_bytes();
                let value = match rng.u8(..8) {
                    _ if key == EMPTY && is_lasting => Vec::new(),
                    0 => [unique, vec![b'x'; rng.usize(..20_000)]].concat(),
                    1 | 2 => [unique, (0..rng.usize(..64)).map(|_| rng.u8(..)).collect()].concat(),
                    _ => [unique, text(rng).into_bytes()].concat(),
                };
                data.extend((is_lasting || rng.bool()).then_some((key, value)));
            }
            let mut object = kind.object(name, &data);
            object["immutable"] = (name == IMMUTABLE).into();
            ns.put_object(&object);
        }
    }
    existing
}

/// A merge patch for the pod's metadata at this stage.
pub fn metadata(rng: &mut Rng, stage: usize) -> Value {
    let mut metadata = json!({"labels": {"app": "oracle", STAGE_KEY: stage.to_string()}, "annotations": {}});
    for key in METADATA_KEYS {
        metadata["labels"][key] = json!(pick(rng, &[None, Some(""), Some("web"), Some("V1.2_3-4")]));
        metadata["annotations"][key] = json!((rng.u8(..4) > 0).then(|| text(rng)));
    }
    metadata
}
