//! libCacheSim's oracleGeneral records: a little-endian `u32` time, `u64` key, `u32` size and `i64`
//! position of the key's next request.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};

use super::Sink;

pub(super) const RECORD_BYTES: usize = 24;

/// No text passes for a record, since the last two bytes would be zeros or not UTF-8.
pub(super) fn is_record(bytes: &[u8]) -> bool {
    // Writers mark "never again" with -1, -2 or the largest number; no trace has 2^48 requests.
    let next = bytes.get(16..).and_then(|next| next.try_into().ok()).map(i64::from_le_bytes);
    matches!(next, Some(-2 | -1 | 1..0x1_0000_0000_0000 | i64::MAX))
}

pub(super) fn read(input: impl Read, mut sink: impl Sink) -> Result<String> {
    let (mut input, mut record) = (BufReader::new(input), [0; RECORD_BYTES]);
    let mut number = 0u64;
    while !input.fill_buf()?.is_empty() {
        number += 1;
        input.read_exact(&mut record).with_context(|| format!("record {number} is cut short"))?;
        ensure!(is_record(&record), "record {number} is not in the oracleGeneral format");
        let size = u32::from_le_bytes(record[12..16].try_into()?);
        sink(&record[4..12], Some(size)).with_context(|| format!("record {number}"))?;
    }
    Ok("oracleGeneral records".to_owned())
}
