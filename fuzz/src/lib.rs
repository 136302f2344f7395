//! The driver's modules that do no I/O, compiled alone so that the fuzzer instruments no network code.

#[path = "../../driver/src/limits.rs"]
pub mod limits;
#[path = "../../driver/src/request/mod.rs"]
pub mod request;
#[path = "../../driver/src/snapshot/mod.rs"]
pub mod snapshot;
#[path = "../../driver/src/source/mod.rs"]
pub mod source;
#[path = "../../driver/src/snapshot/tests/world.rs"]
mod world;

use std::sync::LazyLock;

const DRIVER_NAME: &str = "downward.csi";

/// Parses and renders the attributes, and panics if the result is not safe.
pub fn assert_sound(attributes: &[(&str, &str)]) {
    static WORLD: LazyLock<world::World> = LazyLock::new(world::World::new);
    WORLD.assert_sound(attributes);
}

/// The same, with `value` as the key `t` of the ConfigMap `conf`.
pub fn assert_sound_with(attributes: &[(&str, &str)], value: &str) {
    // A message may quote a ConfigMap, and would then seem to show the Secret.
    if !value.contains(world::MARKER) {
        let mut world = world::World::new();
        world.put(source::Kind::ConfigMap, "conf", &[("t", value.as_bytes())]);
        world.assert_sound(attributes);
    }
}
