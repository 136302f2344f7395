//! Searches logs, other text and files for leaked Secret values and tokens.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::process::run;

/// How every service account token starts: `{"alg":"RS256"` in base64.
const ANY_TOKEN: &str = "eyJhbGciOiJSUzI1NiI";

/// Random values to put in objects, together with each encoding and digest in which a value could leak.
pub struct Markers(Vec<String>);

impl Default for Markers {
    fn default() -> Self {
        Self(vec![ANY_TOKEN.into()])
    }
}

impl Markers {
    pub fn new_value(&mut self) -> String {
        let value: String = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let digest = Sha256::digest(&value);
        let as_numbers = |bytes: &[u8]| format!("{:?}", &bytes[..8]).trim_matches(['[', ']']).to_owned();
        let hex: String = digest[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        self.0.extend([value.clone(), BASE64_STANDARD.encode(&value), as_numbers(value.as_bytes())]);
        // The driver's records store a digest in this form.
        self.0.push(u128::from_be_bytes(digest[..16].try_into().expect("16 bytes")).to_string());
        self.0.extend([hex, BASE64_STANDARD.encode(&digest[..9]), as_numbers(&digest)]);
        value
    }

    /// The first line of `text` with a marker in it.
    pub fn find<'a>(&self, text: &'a str) -> Option<&'a str> {
        let marker = self.0.iter().find(|marker| text.contains(*marker))?;
        text.lines().find(|line| line.contains(marker))
    }

    #[track_caller]
    pub fn assert_not_in(&self, place: &str, text: &str) {
        assert!(!text.is_empty(), "there is nothing to search in {place}");
        assert_eq!(self.find(text), None, "a leak in {place}");
    }

    /// Asserts that no file below `directory`, on the same filesystem, contains a marker. To prove that the search
    /// works, it first plants a file that must be found.
    #[track_caller]
    pub fn assert_not_on_disk(&self, directory: &Path) {
        let planted = tempfile::NamedTempFile::new_in(directory).expect("plant a file");
        std::fs::write(&planted, format!("\0{}\0", self.0.last().expect("a marker"))).expect("plant a value");
        // Files are created and deleted during the search, so its exit status means nothing.
        let script = r#"find "$0" -xdev -type f -exec grep -lsF -e "$1" {} + || true"#;
        let found = run(&["sh", "-c", script, &directory.to_string_lossy(), &self.0.join("\n")]);
        assert_eq!(found.trim_end(), planted.path().to_string_lossy(), "a leak on disk, or a search that has failed");
    }
}
