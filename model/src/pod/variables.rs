//! What kubelet and the runtime do to a variable on its way to a container.

use std::collections::BTreeMap;

use crate::source::Content;

/// Linux starts no program with a longer variable. A few references to references could otherwise stand for gigabytes.
const MAX_BYTES: usize = 128 << 10;

/// Fills in each `$(NAME)` that `lookup` knows, as kubelet does. `$$` stands for `$`. `None` if the result is too long.
pub fn expand<'a>(mut text: &str, mut lookup: impl FnMut(&str) -> Option<&'a str>) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded += before;
        let reference = after.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        text = match reference {
            Some((name, rest)) => {
                expanded += lookup(name).unwrap_or(&text[before.len()..text.len() - rest.len()]);
                rest
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
        if expanded.len() > MAX_BYTES {
            return None;
        }
    }
    Some(expanded + text)
}

/// A runtime keeps a container's variables as JSON, so each byte that is not UTF-8 reaches the container as U+FFFD.
pub fn as_the_runtime_has_it(value: &Content) -> Content {
    let mut chunks = value.bytes().utf8_chunks().peekable();
    if chunks.peek().is_none_or(|first| first.invalid().is_empty()) {
        return value.clone();
    }
    Content::new(String::from_iter(chunks.map(|it| it.valid().to_owned() + &"\u{fffd}".repeat(it.invalid().len()))))
}

/// Whether kubelet made this variable for a Service. `all` has every variable of the container.
///
/// An object can have a key such as `REDIS_PORT` too, so the name is not enough. The value must also be the one that
/// goes with the Service's other variables.
pub fn is_for_a_service(name: &str, all: &BTreeMap<String, String>) -> bool {
    let Some(value) = all.get(name) else { return false };
    let has_links = |service: &str| {
        let links = format!("{service}_PORT_");
        all.range(links.clone()..)
            .take_while(|(name, _)| name.starts_with(&links))
            .any(|(name, _)| name.ends_with("_ADDR"))
    };
    let is_address = || value.parse::<std::net::IpAddr>().is_ok();
    let is_port = || value.parse::<u16>().is_ok();
    let is_protocol = |text: &str| ["tcp", "udp", "sctp"].contains(&text);
    let is_url = || value.split_once("://").is_some_and(|(protocol, _)| is_protocol(protocol));
    name.match_indices('_').any(|(at, _)| {
        let fits = match name[at + 1..].split('_').collect::<Vec<_>>()[..] {
            ["SERVICE", "HOST"] | ["PORT", _, _, "ADDR"] => is_address(),
            ["SERVICE", "PORT", ..] | ["PORT", _, _, "PORT"] => is_port(),
            ["PORT"] | ["PORT", _, _] => is_url(),
            ["PORT", _, _, "PROTO"] => is_protocol(value),
            _ => false,
        };
        fits && has_links(&name[..at])
    })
}
