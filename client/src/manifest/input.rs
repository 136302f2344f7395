//! Reads manifest files into YAML documents, and accepts the same input as kubectl.

use std::fs;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use downward_csi_model::syntax::yaml::{self, Yaml};
use encoding_rs::{Encoding, UTF_8};
use serde_json::value::RawValue;

use super::findings::Findings;

/// The most bytes that the YAML aliases of one file may expand to. This is far more than an API server stores for one
/// object.
const ALIAS_BYTES: u64 = 16 << 20;
const MAX_INPUT_BYTES: u64 = 256 << 20;

/// One file, or standard input, parsed.
pub struct Input {
    /// The name to use in messages: the file's path, or `<stdin>`.
    pub name: String,
    /// The documents that are not blank.
    pub documents: Vec<Rc<Yaml>>,
}

/// Expands the command line's arguments to a list of files, in which `-` means standard input.
pub fn paths(arguments: &[PathBuf], findings: &mut Findings) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for argument in arguments {
        match manifests_in(argument) {
            Ok(found) => paths.extend(found),
            Err(error) => findings.error(argument.display(), error),
        }
    }
    if arguments.is_empty() && io::stdin().is_terminal() {
        findings.error("no input", "name a manifest, or pipe one in");
    } else if arguments.is_empty() {
        paths.push("-".into());
    }
    paths
}

/// Reads the files and directories that the command line names, or standard input if it names none. A file that cannot
/// be read or parsed is reported as an error and skipped.
pub fn read(arguments: &[PathBuf], findings: &mut Findings) -> Vec<Input> {
    let mut inputs = Vec::new();
    for path in paths(arguments, findings) {
        let name = if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() };
        match text(&path).map(|text| documents(&text)) {
            Ok(Ok(documents)) => inputs.push(Input { name, documents }),
            Ok(Err(error)) => findings.error(format!("{name}:{}", error.line), format!("bad YAML: {}", error.message)),
            Err(error) => findings.error(name, error),
        }
    }
    inputs
}

/// Returns the manifests directly inside `path` if it is a directory, and otherwise `path` itself.
fn manifests_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json"));
    paths.sort();
    if paths.is_empty() { Err(io::Error::other("this directory has no .yaml, .yml or .json file")) } else { Ok(paths) }
}

/// Reads and decodes a file, or standard input for `-`.
pub fn text(path: &Path) -> io::Result<String> {
    let reader: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
    let mut bytes = Vec::new();
    if reader.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_INPUT_BYTES {
        return Err(io::Error::other(format!("this is larger than {} MiB: split it", MAX_INPUT_BYTES >> 20)));
    }
    // `decode` follows a byte order mark if there is one, so it also reads the UTF-16 that PowerShell's `>` writes.
    match UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) if encoding == UTF_8 => {
            let line = bytes[..Encoding::utf8_valid_up_to(&bytes)].split(|byte| *byte == b'\n').count();
            Err(io::Error::other(format!("line {line} is not UTF-8: save the file as UTF-8")))
        }
        (_, _, true) => Err(io::Error::other("this is damaged UTF-16: save the file as UTF-8")),
    }
}

/// Parses YAML documents, or a series of JSON values.
pub fn documents(text: &str) -> Result<Vec<Rc<Yaml>>, yaml::Error> {
    // Files that were joined with `cat` each bring their own byte order mark, at the start of a line.
    let text = &*text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    // A series of JSON values, as jq prints it, becomes valid YAML once each value has a `---` before it.
    let values: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    let Some(values) = values.ok().filter(|values| values.len() > 1) else { return yaml::parse(text, ALIAS_BYTES) };
    let mut marked = String::new();
    let mut rest = text;
    for value in values {
        let start = rest.trim_start();
        // The blank lines are kept, so that line numbers still match the input.
        marked.extend(rest[..rest.len() - start.len()].matches('\n'));
        marked.extend([if marked.is_empty() || marked.ends_with('\n') { "--- " } else { "\n--- " }, value.get()]);
        rest = &start[value.get().len()..];
    }
    yaml::parse(&marked, ALIAS_BYTES)
}
