//! Reads a directory as some process sees it, and parses mount tables.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::wait::eventually_eq;

/// A directory. Paths are relative to it, with or without a leading `/`.
#[derive(Clone, Debug)]
pub struct Files {
    root: PathBuf,
    keep_open: Option<Arc<OwnedFd>>,
}

impl Files {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), keep_open: None }
    }

    /// The directory that a descriptor refers to, even if something else is later mounted at its path.
    pub fn from_fd(fd: OwnedFd) -> Self {
        Self { root: format!("/proc/self/fd/{}/.", fd.as_raw_fd()).into(), keep_open: Some(Arc::new(fd)) }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// A subdirectory.
    pub fn dir(&self, path: &str) -> Self {
        Self { root: self.path(path), keep_open: self.keep_open.clone() }
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    #[track_caller]
    pub fn bytes(&self, path: &str) -> Vec<u8> {
        self.must(path, fs::read(self.path(path)))
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&self.bytes(path)).into()
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        self.must(path, serde_json::from_slice(&self.bytes(path)).map_err(Into::into))
    }

    #[track_caller]
    pub fn metadata(&self, path: &str) -> fs::Metadata {
        self.must(path, self.path(path).metadata())
    }

    /// The names in a directory, sorted.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = self.must(path, fs::read_dir(self.path(path)));
        let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    /// The path and text of every file below this directory. Follows symlinks, and skips names that start with `..`.
    #[track_caller]
    pub fn tree(&self) -> BTreeMap<String, String> {
        let mut tree = BTreeMap::new();
        for name in self.list("").into_iter().filter(|name| !name.starts_with("..")) {
            if self.metadata(&name).is_dir() {
                tree.extend(self.dir(&name).tree().into_iter().map(|(path, text)| (format!("{name}/{path}"), text)));
            } else {
                tree.insert(name.clone(), self.text(&name));
            }
        }
        tree
    }

    /// Waits until the file holds `expected`.
    #[track_caller]
    pub fn wait_for(&self, path: &str, expected: &str) {
        eventually_eq(&format!("{} changes", self.path(path).display()), expected, || {
            fs::read_to_string(self.path(path)).unwrap_or_else(|error| error.to_string())
        });
    }

    #[track_caller]
    fn must<T>(&self, path: &str, result: std::io::Result<T>) -> T {
        match result {
            Ok(value) => value,
            Err(error) => panic!("{}: {error}", self.path(path).display()),
        }
    }
}

/// A line of a mount table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub device: String,
    /// The directory of the filesystem that is mounted.
    pub root: String,
    pub point: PathBuf,
    pub options: String,
    pub source: String,
    pub line: String,
}

impl Mount {
    pub fn is_the_drivers(&self) -> bool {
        self.source == "downward.csi"
    }
}

/// The mounts at or below `under` that a process sees.
pub fn mounts(pid: u32, under: impl AsRef<Path>) -> Vec<Mount> {
    let table = fs::read_to_string(format!("/proc/{pid}/mountinfo")).expect("read a mount table");
    let parse = |line: &str| {
        let (left, right) = line.split_once(" - ")?;
        let [_, _, device, root, point, options, ..] = left.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Mount {
            device: device.into(),
            root: root.into(),
            point: point.into(),
            options: options.into(),
            source: right.split(' ').nth(1)?.into(),
            line: line.into(),
        })
    };
    let all = table.lines().map(|line| parse(line).expect("a line of a mount table"));
    all.filter(|mount| mount.point.starts_with(&under)).collect()
}
