//! The form in which the status and the history are stored: gzip of JSON with a version.

use std::io::{BufReader, BufWriter, Read};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// A ConfigMap holds 1 MiB.
const MAX_PACKED_BYTES: usize = 900 << 10;
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    v: u32,
    data: T,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is damaged, or larger than 64 MiB")]
    Damaged,
    #[error("it has format version {0}, which only a later Sparkyard reads")]
    Newer(u32),
}

/// Packs the value, shortened as often as it takes to fit. `None` if it never does.
pub fn pack<T: Serialize>(value: &T, shorten: fn(&T) -> Option<T>) -> Option<Vec<u8>> {
    let mut writer = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(4)));
    serde_json::to_writer(&mut writer, &Envelope { v: VERSION, data: value }).ok()?;
    let encoder = writer.into_inner().ok()?;
    let packed = encoder.finish().ok()?;
    // The format's last four bytes are the size of what it holds.
    let unpacked = packed.last_chunk().map_or(0, |size| u64::from(u32::from_le_bytes(*size)));
    if packed.len() <= MAX_PACKED_BYTES && unpacked <= MAX_UNPACKED_BYTES {
        Some(packed)
    } else {
        pack(&shorten(value)?, shorten)
    }
}

pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<T, Unreadable> {
    if let Some(Envelope { v: VERSION, data }) = open(packed) {
        return Ok(data);
    }
    let other_version = open::<IgnoredAny>(packed).map(|envelope| envelope.v).filter(|v| *v != VERSION);
    Err(other_version.map_or(Unreadable::Damaged, Unreadable::Newer))
}

/// As a stream, since the text is as large as the value.
fn open<T: DeserializeOwned>(packed: &[u8]) -> Option<Envelope<T>> {
    serde_json::from_reader(BufReader::new(GzDecoder::new(packed).take(MAX_UNPACKED_BYTES))).ok()
}
