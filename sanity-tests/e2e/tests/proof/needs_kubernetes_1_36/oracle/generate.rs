//! Generates random containers whose variables collide in every way, the objects that they name, and one change of an
//! object.

use std::collections::BTreeMap;

use fastrand::Rng;
use sanity_tests::*;

/// The variables of the containers' image.
pub const IMAGE_VARIABLES: [(&str, &str); 3] = [("PATH", "/bin"), ("LANG", "C"), ("B", "image")];
/// The `emptyDir` that has the file of each `fileKeyRef`.
pub const FILES: &str = "files";
/// The content of the file that each `fileKeyRef` reads. The keys `empty`, `blank` and `absent` give no value.
pub const FILE: &str = "# a comment\none='1'\nempty=''\nblank= 'x'\n  lines='a\nabsent=b'  # another\none='again'\n";

/// Variable names that the image, the runtime or a service link also sets, and one name that an `envFrom` prefix can
/// produce.
const NAMES: [&str; 13] = [
    "B",
    "P_A",
    "LANG",
    "PATH",
    "HOSTNAME",
    "HOME",
    "TERM",
    "CACHE_PORT",
    "CACHE_SERVICE_HOST",
    "CACHE_SERVICE_PORT",
    "CACHE_SERVICE_PORT_HTTP",
    "CACHE_PORT_80_TCP_ADDR",
    "KUBERNETES_SERVICE_PORT",
];
const PREFIXES: [&str; 5] = ["", "", "", "P_", "CACHE_"];

type Data = BTreeMap<String, String>;

/// A Secret or ConfigMap. Its data is `None` while it does not exist.
#[derive(Clone, Debug)]
pub struct Object {
    pub kind: Kind,
    pub name: String,
    pub data: Option<Data>,
}

/// The objects that a few containers share.
#[derive(Debug)]
pub struct Group {
    pub objects: Vec<Object>,
    /// One of the objects, after its change.
    pub changed: Object,
    /// The few names that the keys and variables have, so that they often collide.
    names: Vec<&'static str>,
    /// The address of the Service `cache`.
    address: String,
}

impl Object {
    fn has(&self, key: Option<&str>) -> bool {
        self.data.as_ref().is_some_and(|data| key.is_none_or(|key| data.contains_key(key)))
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *rng.choice(choices).unwrap()
}

/// A value for this name. It is often the value that the container would have anyway, or looks like that value.
fn value(rng: &mut Rng, name: &str, address: &str) -> String {
    let url = format!("tcp://{address}:80");
    let similar: &[&str] = match name {
        "HOSTNAME" => &[node::NAME, "0.0.0.0"],
        "HOME" => &["/", "/data"],
        "TERM" => &["xterm"],
        _ if name.ends_with("HOST") || name.ends_with("ADDR") => &[address, "192.0.2.1"],
        _ if name.contains("SERVICE_PORT") => &["80", "53", "443", "8080"],
        _ if name.ends_with("PORT") => &[&url, "tcp://192.0.2.1:80"],
        _ => &Vec::from_iter(IMAGE_VARIABLES.iter().filter(|it| it.0 == name).map(|it| it.1)),
    };
    let any = ["1", "2", "3", "", "$(A)", "é '\"\n="];
    let choices = if similar.is_empty() || rng.u8(..3) == 0 { &any } else { similar };
    pick(rng, choices).to_owned()
}

impl Group {
    /// Generates a group whose objects have names that start with `prefix`.
    pub fn new(rng: &mut Rng, prefix: &str, address: &str) -> Self {
        let names = vec!["A", pick(rng, &NAMES), pick(rng, &NAMES)];
        let entry = |rng: &mut Rng| {
            let key = key(rng, &names);
            (key.to_owned(), value(rng, key, address))
        };
        let mut object = |(index, kind)| {
            let data = (rng.u8(..8) > 0).then(|| (0..rng.usize(1..5)).map(|_| entry(rng)).collect());
            Object { kind, name: format!("{prefix}-{index}"), data }
        };
        let objects = Vec::from_iter([SECRET, CONFIG_MAP].into_iter().enumerate().map(&mut object));
        let original = rng.choice(&objects).unwrap();
        let mut changed = original.clone();
        while changed.data == original.data {
            let (key, value) = entry(rng);
            match rng.u8(..10) {
                0 => changed.data = None,
                1..=4 => drop(changed.data.as_mut().map(|data| data.remove(&key))),
                _ => drop(changed.data.get_or_insert_default().insert(key, value)),
            }
        }
        Self { objects, changed, names, address: address.to_owned() }
    }

    /// The `env` and `envFrom` of a container that names the changed object, and can start before and after the change.
    pub fn variables(&self, rng: &mut Rng) -> Value {
        loop {
            let env_from = Value::from_iter((0..pick(rng, &[0, 1, 1, 1, 2, 3])).map(|_| {
                let (kind, reference) = self.reference(rng, None);
                json!({"prefix": pick(rng, &PREFIXES), format!("{}Ref", kind.reference): reference})
            }));
            let env = Value::from_iter((0..rng.usize(..6)).map(|_| self.variable(rng)));
            let variables = json!({"envFrom": env_from, "env": env});
            if variables.to_string().contains(&format!("\"{}\"", self.changed.name)) {
                return variables;
            }
        }
    }

    fn variable(&self, rng: &mut Rng) -> Value {
        let name = if rng.u8(..4) == 0 { "URL" } else { pick(rng, &self.names) };
        let source = match rng.u8(..12) {
            0 => return json!({"name": name, "value": value(rng, name, &self.address)}),
            1..=4 => return json!({"name": name, "value": self.text(rng)}),
            5..=7 => {
                let key = key(rng, &self.names);
                let (kind, reference) = self.reference(rng, Some(key));
                json!({format!("{}KeyRef", kind.reference): reference})
            }
            8..=9 => {
                let key = pick(rng, &["one", "lines", "empty", "blank", "absent"]);
                let optional = !["one", "lines"].contains(&key) || rng.bool();
                json!({"fileKeyRef": {"volumeName": FILES, "path": "env", "key": key, "optional": optional}})
            }
            10 if rng.bool() => json!({"resourceFieldRef": {"resource": "requests.cpu"}}),
            _ => {
                json!({"fieldRef": {"fieldPath": pick(rng, &["metadata.namespace", "spec.nodeName", "status.hostIP"])}})
            }
        };
        json!({"name": name, "valueFrom": source})
    }

    /// A value with references, some of them escaped or unfinished.
    fn text(&self, rng: &mut Rng) -> String {
        let part = |_| {
            let name = if rng.u8(..6) == 0 { pick(rng, &["URL", "P_A", "UNSET"]) } else { pick(rng, &self.names) };
            let forms = ["$(@)", "$(@)", "$(@)", "$(@)", "$(@)?ssl=1", "$$(@)", "$$$(@)", "$(@", "$@", "$($(@))", "$"];
            pick(rng, &forms).replace('@', name)
        };
        (0..2).map(part).collect()
    }

    /// A reference to one of the objects. It is optional if kubelet would otherwise wait for the object or the key.
    fn reference(&self, rng: &mut Rng, key: Option<&str>) -> (Kind, Value) {
        let object = rng.choice(&self.objects).unwrap();
        let is_always_there = object.has(key) && (object.name != self.changed.name || self.changed.has(key));
        let mut reference = json!({"name": object.name, "optional": !is_always_there || rng.bool()});
        merge(&mut reference, key.map_or(json!({}), |key| json!({"key": key})));
        (object.kind, reference)
    }
}

/// One of the names, or a key that gives one of them under a prefix.
fn key(rng: &mut Rng, names: &[&'static str]) -> &'static str {
    let name = pick(rng, names);
    name.strip_prefix("CACHE_").filter(|_| rng.u8(..3) == 0).unwrap_or(name)
}
