//! A minimal HTTP client, for probes and metrics.

use std::io::Write;

use super::wait::patience;

/// The status and body of a plain HTTP request.
pub fn http_get(address: &str, path: &str) -> std::io::Result<(u16, String)> {
    let mut stream = std::net::TcpStream::connect(address)?;
    stream.set_read_timeout(Some(patience()))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let response = std::io::read_to_string(stream)?;
    let parse = || Some((response.split(' ').nth(1)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()));
    parse().ok_or_else(|| std::io::Error::other(format!("not HTTP: {response:?}")))
}
