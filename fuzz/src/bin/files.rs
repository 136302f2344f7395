//! The input is the `files` attribute.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| downward_csi_fuzz::assert_sound(&[("files", text)]));
