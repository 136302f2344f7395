//! Fuzzes the `files` attribute. The input is the attribute's value.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| downward_csi_fuzz::assert_sound(&[("files", text)]));
