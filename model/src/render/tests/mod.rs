mod built_in;
mod facts;
mod filters;
mod hostile;
mod key_digests;
mod layout;
mod problems;
mod properties;
mod templates;
mod variables;
mod world;

use self::world::World;
use super::snapshot::Snapshot;
use super::sources::Problem;

impl World {
    fn render(&self, attributes: &[(&str, &str)]) -> Result<Snapshot, Problem> {
        self.render_spec(&self.parse(attributes).unwrap()).map(|rendered| rendered.snapshot)
    }

    /// Renders a `files` entry with this `content`, and returns the file's bytes.
    fn expand(&self, content: &str) -> Result<Vec<u8>, Problem> {
        // YAML accepts some characters only as escapes.
        let escape =
            |c| if matches!(c, '#'..='[' | ']'..='~') { String::from(c) } else { format!("\\U{:08x}", c as u32) };
        let files = format!("[{{path: f, content: \"{}\"}}]", String::from_iter(content.chars().map(escape)));
        let snapshot = self.render(&[("files", &files)])?;
        Ok(snapshot.tree.files["f"].content.bytes().to_vec())
    }
}

impl Snapshot {
    fn text(&self, path: &str) -> &str {
        str::from_utf8(self.tree.files[path].content.bytes()).unwrap()
    }

    fn json(&self, path: &str) -> serde_json::Value {
        serde_json::from_str(self.text(path)).unwrap()
    }

    fn paths(&self) -> Vec<&str> {
        self.tree.files.keys().map(String::as_str).collect()
    }
}
