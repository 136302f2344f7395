//! Writes the file from which kubelet reads variables.

use super::sources::Problem;
use crate::source::Content;
use crate::spec::attributes::variables::why_unsupported;
use crate::spec::{MAX_FILE_BYTES, MAX_VALUE_BYTES};

#[derive(Default)]
pub struct EnvFile(Vec<u8>);

impl EnvFile {
    /// Appends a variable. Rejects any value that kubelet would not read back unchanged, so a value cannot end its own
    /// line or inject another variable.
    pub fn add(&mut self, name: &str, value: &[u8]) -> Result<(), Problem> {
        let refuse = |fault: &str| Err(Problem::Invalid(format!("the variable {name} {fault}")));
        if let Some(fault) = why_unsupported(value) {
            return refuse(&format!("{fault}: change the value, use |url or |base64, or put it in a file"));
        }
        if value.len() > MAX_VALUE_BYTES {
            return refuse(&format!("is over kubelet's limit of {MAX_VALUE_BYTES} bytes: put it in a file"));
        }
        // Kubelet treats an empty value as a missing one.
        if !value.is_empty() {
            self.0.extend([name.as_bytes(), b"='", value, b"'\n"].concat());
        }
        if self.0.len() > MAX_FILE_BYTES {
            return refuse(&format!(
                "takes env over kubelet's limit of {MAX_FILE_BYTES} bytes: put some of the values in files"
            ));
        }
        Ok(())
    }

    pub fn finish(self) -> Content {
        Content::new(self.0)
    }
}
