//! The input is the `uses` of one entry, and after a `;` the text of its template.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (uses, template) = text.split_once(';').unwrap_or(("pod", text));
    let files = serde_json::json!([{ "path": "f", "template": "${configMap:conf/t}", "uses": uses }]).to_string();
    downward_csi_fuzz::assert_sound_with(&[("files", &files)], template);
});
