//! Accepts kubectl's style of command line, for when the binary is installed as the plugin `kubectl-downward`.

use std::ffi::OsString;
use std::path::Path;

/// The kubectl flags that people put before a command's name. Each takes a value.
const LEADING_FLAGS: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];

/// Returns the process's arguments, rearranged for clap.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let Some((program, rest)) = arguments.split_first_mut() else { return arguments };
    // clap uses the first argument as the program's name in its usage lines.
    if Path::new(program).file_stem().is_some_and(|name| name == "kubectl-downward") {
        *program = "kubectl downward".into();
    }
    // The flags belong to the commands, so `-n shop holders` becomes `holders -n shop`.
    if let Some(up_to_command) = rest.get_mut(..=count_leading_flags(rest)) {
        up_to_command.rotate_right(1);
    }
    arguments
}

/// Counts the arguments at the start that are `-A`, or [`LEADING_FLAGS`] and their values.
fn count_leading_flags(arguments: &[OsString]) -> usize {
    let mut count = 0;
    while let Some(argument) = arguments.get(count).and_then(|argument| argument.to_str()) {
        if ["-A", "--all-namespaces"].contains(&argument) {
            count += 1;
            continue;
        }
        match LEADING_FLAGS.iter().find_map(|flag| argument.strip_prefix(flag)) {
            Some("") => count += 2,
            Some(_attached_value) => count += 1,
            None => break,
        }
    }
    count
}
