//! Rewrites a kubeconfig's cluster or user so that the kube crate interprets it as kubectl does.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::files::{Entry, text};

/// The only kubeconfig extension that has an effect. It is passed to the login command (an `exec` credential plugin).
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

pub fn cluster(Entry { mut fields, directory }: Entry) -> Map<String, Value> {
    if let Some(Value::Array(extensions)) = fields.get_mut("extensions") {
        extensions.retain(|named| named["name"] == EXEC_EXTENSION && !named["extension"].is_null());
    }
    drop_ignored(&mut fields);
    resolve(&mut fields, "certificate-authority", &directory);
    fields
}

pub fn user(entry: Entry) -> Map<String, Value> {
    let has_certificate = entry.has_file_or_data("client-certificate");
    let Entry { mut fields, directory } = entry;
    fields.retain(|name, _| name != "extensions" && (has_certificate || !name.starts_with("client-key")));
    drop_ignored(&mut fields);
    for path in ["client-certificate", "client-key", "tokenFile"] {
        resolve(&mut fields, path, &directory);
    }
    if fields.contains_key("username") {
        fields.entry("password").or_insert("".into());
    }
    if let Some(Value::Object(exec)) = fields.get_mut("exec") {
        login_command(exec, &directory);
    }
    fields
}

/// Normalises a user's `exec` section. Empty arguments and variables are kept, because kubectl passes them to the
/// command. A null or missing value becomes an empty one, as in kubectl.
fn login_command(exec: &mut Map<String, Value>, directory: &Path) {
    if let Some(Value::Array(arguments)) = exec.get_mut("args") {
        arguments.iter_mut().filter(|argument| argument.is_null()).for_each(|argument| *argument = "".into());
    }
    if let Some(Value::Array(variables)) = exec.get_mut("env") {
        for variable in variables {
            *variable = json!({"name": text(&variable["name"]), "value": text(&variable["value"])});
        }
    }
    // A command with no slash is looked up in PATH.
    if exec.get("command").is_some_and(|command| text(command).contains('/')) {
        resolve(exec, "command", directory);
    }
}

/// Removes white space from base64 data and from around a token, and then removes every field that is null or empty.
fn drop_ignored(fields: &mut Map<String, Value>) {
    fields.retain(|name, value| {
        match value {
            Value::String(data) if name.ends_with("-data") => data.retain(|it| !it.is_whitespace()),
            Value::String(token) if name == "token" => *token = token.trim().to_owned(),
            Value::Object(inner) => drop_ignored(inner),
            _ => {}
        }
        ![Value::Null, json!(""), json!([]), json!({})].contains(value)
    });
}

/// Resolves a relative path in this field against `directory`.
fn resolve(fields: &mut Map<String, Value>, field: &str, directory: &Path) {
    if let Some(Value::String(path)) = fields.get_mut(field) {
        *path = directory.join(&*path).to_string_lossy().into_owned();
    }
}
