//! Fuzzes a volume's attributes. The input has the form `NAME=VALUE;NAME=VALUE`.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let pairs: Vec<_> = text.split(';').map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
    downward_csi_fuzz::assert_sound(&pairs);
});
