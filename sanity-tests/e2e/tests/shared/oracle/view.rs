//! Reads everything that is visible in a mount, in a form that allows kubelet's mount and the driver's to be compared.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sanity_tests::Pod;

/// Annotations that differ between the two pods. Kubelet adds the first two to its own copy of a pod, and the harness
/// sets the third at random.
const IGNORED_ANNOTATIONS: [&str; 3] =
    ["kubernetes.io/config.seen=", "kubernetes.io/config.source=", "example.com/sync="];

/// Everything at or below a path, by its path from there.
pub type View = BTreeMap<String, Seen>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    /// A directory. Its mode and owner are not compared: the driver's directories are always `0755` and root's, while
    /// kubelet's depend on `fsGroup` and on how they were created.
    Directory,
    File {
        mode: String,
        uid: u32,
        gid: u32,
        bytes: String,
    },
    Unreadable(std::io::ErrorKind),
}

/// Reads everything at or below `root`, following symlinks as a program would. Skips the content of `inner`, where
/// another volume is mounted.
pub fn of(pod: &Pod, root: &Path, inner: Option<&str>) -> View {
    let mut view = View::new();
    let mut pending = vec![String::new()];
    while let Some(relative) = pending.pop() {
        let path = if relative.is_empty() { root.to_owned() } else { root.join(&relative) };
        let read = path.metadata().and_then(|found| {
            if !found.is_dir() {
                let (mode, bytes) = (format!("{:o}", found.mode()), comparable(pod, &fs::read(&path)?));
                return Ok(Seen::File { mode, uid: found.uid(), gid: found.gid(), bytes });
            }
            for entry in fs::read_dir(&path)?.filter(|_| Some(&*relative) != inner) {
                let name = entry?.file_name().into_string().unwrap();
                if !(relative.is_empty() && is_machinery(&name)) {
                    pending.push(Path::new(&relative).join(name).to_str().unwrap().to_owned());
                }
            }
            Ok(Seen::Directory)
        });
        view.insert(relative, read.unwrap_or_else(|error| Seen::Unreadable(error.kind())));
    }
    view
}

/// True for `..data` and for the generation directories that it points to, whose names contain a time. False for
/// `..meta`.
fn is_machinery(name: &str) -> bool {
    name == "..data" || name.strip_prefix("..").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The bytes as text, without what must differ between two pods.
fn comparable(pod: &Pod, bytes: &[u8]) -> String {
    if bytes == pod.name.as_bytes() {
        return "<the pod's name>".to_owned();
    } else if bytes == pod.uid.as_bytes() {
        return "<the pod's UID>".to_owned();
    }
    let is_ignored = |line: &&[u8]| IGNORED_ANNOTATIONS.iter().any(|key| line.starts_with(key.as_bytes()));
    let lines: Vec<_> = bytes.split(|byte| *byte == b'\n').filter(|line| !is_ignored(line)).collect();
    lines.join(&b'\n').escape_ascii().to_string()
}

/// Names the first path at which the views differ.
pub fn compare(expected: &View, driver: &View) -> Result<(), String> {
    match expected.keys().chain(driver.keys()).find(|path| expected.get(*path) != driver.get(*path)) {
        None => Ok(()),
        Some(path) => {
            let [expected, driver] = [expected, driver].map(|view| format!("{:.600}", format!("{:?}", view.get(path))));
            Err(format!("{path:?} should be {expected}, and the driver has {driver}"))
        }
    }
}
