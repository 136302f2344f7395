use std::fs::File;
use std::process::{Command, Stdio};

/// The exit code and standard error of a check that prints a listing to `stdout`.
fn check_into(stdout: impl Into<Stdio>) -> (Option<i32>, String) {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/rack-aware.yaml");
    let mut command = Command::new(env!("CARGO_BIN_EXE_downward-csi"));
    let output = command.args(["check", example]).env_clear().stdout(stdout).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_reader_that_has_gone_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(check_into(writer), (Some(0), String::new()));
}

#[test]
fn a_full_disk_is_an_error() {
    let (code, err) = check_into(File::options().write(true).open("/dev/full").unwrap());
    assert!(code == Some(1) && err.starts_with("error: standard output: No space left"), "{code:?}: {err}");
}
