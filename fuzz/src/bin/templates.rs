//! Fuzzes `template` entries. The input is the entry's `uses`, a `;`, and the text of the template.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (uses, template) = text.split_once(';').unwrap_or(("pod", text));
    let files = serde_json::json!([{ "path": "f", "template": "${configMap:conf/t}", "uses": uses }]).to_string();
    downward_csi_fuzz::assert_sound_with(&[("files", &files)], template);
});
