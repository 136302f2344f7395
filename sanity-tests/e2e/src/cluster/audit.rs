//! The API server's audit log.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde_json::Value;

use super::paths::state;

/// One request in the audit log. A watch request may still be open.
#[derive(Clone, Debug)]
pub struct Request {
    pub user: String,
    pub verb: String,
    /// The resource and its subresource, as in `serviceaccounts/token`.
    pub resource: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
    pub open: bool,
}

/// A position in the audit log.
#[derive(Clone, Copy, Debug)]
pub struct Mark(u64);

impl Mark {
    pub fn now() -> Self {
        Self(state().join("log/audit").metadata().expect("find the audit log").len())
    }

    /// The requests that were logged after this position and whose record contains `needle`, in order.
    pub fn since(self, needle: &str) -> Vec<Request> {
        let mut file = std::fs::File::open(state().join("log/audit")).expect("open the audit log");
        file.seek(SeekFrom::Start(self.0)).expect("seek in the audit log");
        let mut requests: Vec<Request> = Vec::new();
        let mut by_id = BTreeMap::new();
        let lines = BufReader::new(file).lines().map_while(Result::ok).filter(|line| line.contains(needle));
        // The first and the last line may be partial.
        for record in lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()) {
            let text = |pointer| record.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
            let resource = format!("{}/{}", text("/objectRef/resource"), text("/objectRef/subresource"));
            let request = Request {
                user: text("/user/username"),
                verb: text("/verb"),
                resource: resource.trim_end_matches('/').into(),
                name: text("/objectRef/name"),
                uri: text("/requestURI"),
                code: record["responseStatus"]["code"].as_u64().unwrap_or_default(),
                open: record["stage"] == "ResponseStarted",
            };
            let index = *by_id.entry(text("/auditID")).or_insert(requests.len());
            match requests.get_mut(index) {
                Some(started) => *started = request,
                None => requests.push(request),
            }
        }
        requests
    }
}
