//! Reads kubeconfig files without a schema, so that an entry that is not in use cannot cause an error.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::DuplicateKeyPolicy;

/// The YAML documents of one or more kubeconfig files, in order of precedence.
pub struct Files(Vec<Document>);

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "current-context")]
    current_context: Option<String>,
    contexts: Option<Vec<Value>>,
    clusters: Option<Vec<Value>>,
    users: Option<Vec<Value>>,
    /// The directory of the document's file.
    #[serde(skip)]
    directory: PathBuf,
}

/// A context, a cluster or a user in a kubeconfig.
#[derive(Default)]
pub struct Entry {
    pub fields: Map<String, Value>,
    /// The directory to which the entry's paths are relative.
    pub directory: PathBuf,
}

impl Entry {
    /// Returns the text of a field, or an empty string if the field is missing or null.
    pub fn text(&self, field: &str) -> String {
        self.fields.get(field).map(text).unwrap_or_default()
    }

    /// True if the entry sets the path in `field`, or the inline form `FIELD-data`.
    pub fn has_file_or_data(&self, field: &str) -> bool {
        !(self.text(field).is_empty() && self.text(&format!("{field}-data")).trim().is_empty())
    }
}

impl Files {
    pub fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut documents = Vec::new();
        for file in files {
            documents.extend(read(file)?);
        }
        Ok(Self(documents))
    }

    /// Returns the first `current-context` that is not empty, or an empty string if there is none.
    pub fn current_context(&self) -> String {
        let mut names = self.0.iter().filter_map(|document| document.current_context.clone());
        names.find(|name| !name.is_empty()).unwrap_or_default()
    }

    /// Returns the first entry of this `kind` (`context`, `cluster` or `user`) with this name. Like kubectl, it does
    /// not merge entries that have the same name.
    pub fn find(&self, kind: &str, name: &str) -> Option<Entry> {
        let (document, named) = self.entries(kind).find(|(_, named)| text(&named["name"]) == name)?;
        let fields = named[kind].as_object().cloned().unwrap_or_default();
        Some(Entry { fields, directory: document.directory.clone() })
    }

    /// Returns the distinct names of the entries of this `kind` (`context`, `cluster` or `user`).
    pub fn names(&self, kind: &str) -> Vec<String> {
        let mut names = Vec::new();
        for name in self.entries(kind).map(|(_, named)| text(&named["name"])) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    fn entries(&self, kind: &str) -> impl Iterator<Item = (&Document, &Value)> {
        self.0.iter().flat_map(move |document| {
            let list = match kind {
                "context" => &document.contexts,
                "cluster" => &document.clusters,
                _ => &document.users,
            };
            list.iter().flatten().map(move |named| (document, named))
        })
    }
}

/// Converts a scalar to a string. This is needed because YAML reads a name such as `123` as a number.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        // A list or a map could hold a credential, and this text can reach an error message.
        Value::Null | Value::Array(_) | Value::Object(_) => String::new(),
    }
}

fn read(file: &Path) -> anyhow::Result<Vec<Document>> {
    let bytes =
        std::fs::read(file).map_err(|error| anyhow!("cannot read the kubeconfig {}: {error}", file.display()))?;
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
    };
    let mut reader = bytes.as_slice();
    // The parser's own message is dropped, because it could quote the line that holds a token.
    let mut documents = serde_saphyr::read_with_options(&mut reader, options).map(Result::ok);
    let Some(first) = documents.next() else { return Ok(Vec::new()) };
    let first: Document = first.with_context(|| {
        format!("{} is not a valid kubeconfig: check it with `kubectl config view`", file.display())
    })?;
    // kubectl reads only the first document, so an invalid later document is not an error.
    let documents = [first].into_iter().chain(documents.map_while(|document| document));
    let directory = file.parent().unwrap_or(file);
    Ok(documents.map(|document| Document { directory: directory.to_owned(), ..document }).collect())
}
