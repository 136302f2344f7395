//! Implements the encodings of a reference. Each one writes to a stream, so that a file's size can be measured before
//! its memory is allocated.

use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::reference::Encoding;

/// The characters that `|url` escapes: everything except RFC 3986's unreserved characters.
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Writes `value` in the given encoding. If the encoding cannot represent the value, the error's text completes a
/// message that starts with the value's name.
pub fn write(encoding: Option<Encoding>, value: &[u8], out: &mut impl Write) -> io::Result<()> {
    match encoding {
        None => out.write_all(value),
        Some(Encoding::Json) => {
            let text = str::from_utf8(value).map_err(|_| io::Error::other("is not UTF-8, which |json needs"))?;
            Ok(serde_json::to_writer(out, text)?)
        }
        Some(Encoding::Shell) if value.contains(&0) => Err(io::Error::other("has a NUL, which |shell cannot carry")),
        Some(Encoding::Shell) => {
            out.write_all(b"'")?;
            for (index, piece) in value.split(|byte| *byte == b'\'').enumerate() {
                if index > 0 {
                    out.write_all(br"'\''")?;
                }
                out.write_all(piece)?;
            }
            out.write_all(b"'")
        }
        Some(Encoding::Url) => percent_encode(value, URL_ESCAPED).try_for_each(|piece| out.write_all(piece.as_bytes())),
        Some(Encoding::Base64) => {
            let mut encoder = EncoderWriter::new(out, &STANDARD);
            encoder.write_all(value)?;
            encoder.finish().map(drop)
        }
    }
}

/// A writer that only counts the bytes written to it.
#[derive(Default)]
pub struct Length(pub usize);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
