//! The checks that the fuzz targets run on their input.

// This file is shared with the model's own tests, so it refers to the model's modules through `crate::`.
#[path = "../../model/src/render/tests/world.rs"]
mod world;

use std::sync::LazyLock;

use downward_csi_model::*;

/// Parses and renders the attributes, and panics if the result is not safe.
pub fn assert_sound(attributes: &[(&str, &str)]) {
    static WORLD: LazyLock<world::World> = LazyLock::new(world::World::new);
    WORLD.assert_sound(attributes);
}

/// Like [`assert_sound`], with `value` stored under the key `t` of the ConfigMap `conf`.
pub fn assert_sound_with(attributes: &[(&str, &str)], value: &str) {
    // A message may quote a ConfigMap. If the ConfigMap contained the marker, that would look like a leaked Secret.
    if !value.contains(world::MARKER) {
        let mut world = world::World::new();
        world.put(source::Kind::ConfigMap, "conf", &[("t", value.as_bytes())]);
        world.assert_sound(attributes);
    }
}

/// Like [`assert_sound`], with `value` stored under the key `t` of the Secret `doc`. Each `@` in `value` is replaced by
/// a marker that must not appear in any message.
pub fn assert_sound_with_secret(attributes: &[(&str, &str)], value: &str) {
    let mut world = world::World::new();
    world.put(source::Kind::Secret, "doc", &[("t", value.replace('@', world::MARKER).as_bytes())]);
    world.assert_sound(attributes);
}
