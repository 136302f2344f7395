//! The input is the `env` attribute, and after a `;` the value of `${configMap:conf/t}`.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (env, value) = text.split_once(';').unwrap_or((text, ""));
    downward_csi_fuzz::assert_sound_with(&[("env", env), ("envVolume", "tmp")], value);
});
