//! Validates and normalises paths inside a volume.

use super::refusal::quote;

const MAX_PART_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 1024;
pub const MAX_DEPTH: usize = 32;
/// The maximum length of a path in a built-in volume. Kubelet's own limit is the kernel's 4,096 bytes, minus the length
/// of the volume's path on the node.
const MAX_ITEM_BYTES: usize = 3072;
const MAX_ITEM_DEPTH: usize = 256;

/// Validates a path and drops its `.` and empty parts. The volume's root is the empty string.
pub fn clean(path: &str) -> Result<String, String> {
    clean_within(path, char::is_control, MAX_PATH_BYTES, MAX_DEPTH)
}

/// Like [`clean`], but for the path of a file in a built-in volume, where kubelet's rules are looser than the rules for
/// attributes.
pub fn clean_item(path: &str) -> Result<String, String> {
    let cleaned = clean_within(path, |character| character == '\0', MAX_ITEM_BYTES, MAX_ITEM_DEPTH)?;
    if cleaned.is_empty() {
        Err(format!("the path {} names no file: give it a name", quote(path)))
    } else {
        Ok(cleaned)
    }
}

fn clean_within(path: &str, is_barred: fn(char) -> bool, max_bytes: usize, max_depth: usize) -> Result<String, String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let cleaned = parts.join("/");
    let fault = if path.is_empty() {
        "is empty: name a file or directory".to_owned()
    } else if path.starts_with('/') {
        "is absolute: write it relative to the volume".to_owned()
    } else if parts.contains(&"..") {
        "has a \"..\" part: stay inside the volume".to_owned()
    } else if cleaned.starts_with("..") {
        "starts with \"..\", which is reserved for the driver: rename it".to_owned()
    } else if path.contains(is_barred) {
        "holds a control character: remove it".to_owned()
    } else if parts.iter().any(|part| part.len() > MAX_PART_BYTES) {
        format!("has a part longer than {MAX_PART_BYTES} bytes: shorten it")
    } else if cleaned.len() > max_bytes {
        format!("is longer than {max_bytes} bytes: shorten it")
    } else if parts.len() > max_depth {
        format!("is more than {max_depth} levels deep: shorten it")
    } else {
        return Ok(cleaned);
    };
    Err(format!("the path {} {fault}", quote(path)))
}
