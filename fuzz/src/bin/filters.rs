//! Fuzzes filters. The input is a chain of filters, a `;`, and the Secret value that the filters read.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (filters, value) = text.split_once(';').unwrap_or((text, ""));
    let content = format!("${{secret:doc/t|{filters}}}");
    let files = serde_json::json!([{ "path": "f", "content": content }]).to_string();
    downward_csi_fuzz::assert_sound_with_secret(&[("files", &files)], value);
});
