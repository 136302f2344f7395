//! Parses the names of Secrets and ConfigMaps on the command line.

use anyhow::{bail, ensure};
use downward_csi_model::source::{Kind, ObjectName};
use downward_csi_model::syntax::is_subdomain;

const FORM: &str = "name each object as in secret/db or configmap/settings";

/// Parses `KIND/NAME...` or `KIND NAME...`, with the kind in any of kubectl's spellings. Duplicates are removed.
pub fn parse(words: &[String]) -> anyhow::Result<Vec<ObjectName>> {
    let words: Vec<_> = words.iter().map(|word| word.trim()).collect();
    let pairs: Option<Vec<_>> = match &words[..] {
        [kind, names @ ..] if !kind.contains('/') && !names.is_empty() => {
            names.iter().map(|name| (!name.contains('/')).then_some((*kind, *name))).collect()
        }
        _ => {
            // Accept commas as well as spaces between items. No name can contain either.
            let items = words.iter().flat_map(|word| word.split(',')).filter(|item| !item.trim().is_empty());
            let pairs = items.map(|item| item.split_once('/').filter(|(_, name)| !name.contains('/')));
            // An empty argument, as from an unset variable in a script, must not select every object.
            pairs.collect::<Option<Vec<_>>>().filter(|pairs| pairs.is_empty() == words.is_empty())
        }
    };
    let Some(pairs) = pairs else { bail!("cannot read {:?}: {FORM}", words.join(" ")) };
    let mut objects = Vec::new();
    for (kind, name) in pairs {
        let object = named(kind.trim(), name.trim())?;
        if !objects.contains(&object) {
            objects.push(object);
        }
    }
    Ok(objects)
}

fn named(kind: &str, name: &str) -> anyhow::Result<ObjectName> {
    let lower = kind.to_ascii_lowercase();
    // In full, kubectl's form is RESOURCE.VERSION.GROUP, and the group of both kinds is empty.
    let Some(kind) = Kind::as_typed(lower.trim_end_matches('.').trim_end_matches(".v1")) else {
        bail!("the kind {kind:?} is neither secret nor configmap: {FORM}")
    };
    ensure!(is_subdomain(name), "no {kind} can be called {name:?}: a name has lower-case letters, digits, '-' and '.'");
    Ok(ObjectName { kind, name: name.to_owned() })
}
