//! Describes Secrets and ConfigMaps in the same terms, so that one test can cover both.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// The names that one kind of object, Secret or ConfigMap, has in different places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// The value of an object's field `kind`.
    pub name: &'static str,
    /// The name of the resource in a URL or a Role.
    pub resource: &'static str,
    /// The volume attribute, which is also the directory in the volume.
    pub attribute: &'static str,
    /// The prefix of a reference, such as `secret` in `${secret:NAME/KEY}`.
    pub reference: &'static str,
}

pub const SECRET: Kind = Kind { name: "Secret", resource: "secrets", attribute: "secrets", reference: "secret" };
pub const CONFIG_MAP: Kind =
    Kind { name: "ConfigMap", resource: "configmaps", attribute: "configMaps", reference: "configMap" };
pub const KINDS: [Kind; 2] = [SECRET, CONFIG_MAP];

impl Kind {
    /// An object with this data. A ConfigMap holds text in `data` and the rest in `binaryData`, as kubectl would store
    /// them.
    pub fn object(self, name: &str, data: &[(&str, impl AsRef<[u8]>)]) -> Value {
        let mut object = json!({"apiVersion": "v1", "kind": self.name, "metadata": {"name": name}});
        for (key, value) in data {
            match (self, std::str::from_utf8(value.as_ref())) {
                (CONFIG_MAP, Ok(text)) => object["data"][key] = text.into(),
                (CONFIG_MAP, Err(_)) => object["binaryData"][key] = BASE64_STANDARD.encode(value).into(),
                _ => object["data"][key] = BASE64_STANDARD.encode(value).into(),
            }
        }
        object
    }

    /// The path of a key's file in a volume.
    pub fn path(self, name: &str, key: &str) -> String {
        format!("{}/{name}/{key}", self.attribute)
    }
}

/// Makes each `fn(Kind)` into two tests, `NAME::secret` and `NAME::config_map`.
#[macro_export]
macro_rules! test_each_kind {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn secret() {
                super::$test($crate::SECRET);
            }

            #[test]
            fn config_map() {
                super::$test($crate::CONFIG_MAP);
            }
        }
    )+};
}
