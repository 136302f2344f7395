//! Fuzzes the `env` attribute. The input is the attribute's value, a `;`, and the value of `${configMap:conf/t}`.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (env, value) = text.split_once(';').unwrap_or((text, ""));
    downward_csi_fuzz::assert_sound_with(&[("env", env), ("envVolume", "tmp")], value);
});
