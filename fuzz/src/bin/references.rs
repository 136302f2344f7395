//! Fuzzes `${...}` references. The input is the `content` of one `files` entry.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let files = serde_json::json!([{ "path": "f", "content": text }]).to_string();
    downward_csi_fuzz::assert_sound(&[("files", &files)]);
});
