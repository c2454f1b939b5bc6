//! The wire format, inside TLS. The project's `docs/peers.md` has it as a table.
//!
//! A frame is the length of the rest (4 bytes), its kind (1) and its fields. Numbers are
//! little-endian. The first frame each way begins with the version, and always will.

#[cfg(test)]
mod tests;

use std::io;
use std::sync::atomic::AtomicU64;

use bytes::{Buf, BufMut, TryGetError};
use pagealloc::racy;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::hint::{Hint, KeyHash, Length, MAX_VALUE_BYTES, Offset, RegionId};

/// Members of different versions refuse each other.
const VERSION: u16 = 1;
/// The most hints in one announcement.
pub(crate) const BATCH: usize = 16;
/// The bytes of a frame's length.
pub(crate) const PREFIX_BYTES: usize = 4;
/// No frame is longer than this, apart from a value in it.
pub(crate) const SHORT_FRAME_BYTES: usize = 1 + 16 * BATCH;
pub(crate) const LONG_FRAME_BYTES: usize = SHORT_FRAME_BYTES + MAX_VALUE_BYTES;

const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const ANNOUNCE: u8 = 3;
const OFFER: u8 = 4;
const READ: u8 = 5;
const GET: u8 = 6;
const VALUE: u8 = 7;
const MISSING: u8 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    Hello(Purpose),
    Welcome(Welcome),
    /// An empty one is a heartbeat.
    Announce(Vec<Hint>),
    /// A value that the primary had to supply, for its owner to keep.
    Offer {
        key: KeyHash,
        value: &'a [u8],
    },
    Read {
        offset: Offset,
        length: Length,
    },
    Get {
        key: KeyHash,
        length: Length,
    },
    Value {
        offset: Offset,
        value: &'a [u8],
    },
    Missing,
}

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Announcements from the owner, and offers to it.
    Follow,
    /// Reads and gets, which the owner answers in order; and one-sided reads, if it agrees.
    Fetch(Option<QueuePairAddress>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Welcome {
    pub region: RegionId,
    pub region_words: u32,
    pub rdma: Option<RemoteRegion>,
}

/// One end of an RDMA connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueuePairAddress {
    pub gid: [u8; 16],
    pub lid: u16,
    /// As the verbs number it, from 1 for 256 bytes to 5 for 4,096.
    pub mtu: u8,
    pub number: u32,
    pub first_packet: u32,
}

/// What a one-sided read of a region takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RemoteRegion {
    pub queue_pair: QueuePairAddress,
    pub address: u64,
    pub key: u32,
}

/// How a peer broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Violation {
    #[error("the peer speaks version {0} of the protocol, and this process version {VERSION}")]
    Version(u16),
    #[error("a frame is malformed")]
    Malformed,
    #[error("a frame or a value is too long")]
    Oversized,
    #[error("a frame is out of place")]
    Unexpected,
}

impl From<TryGetError> for Violation {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

impl From<Violation> for io::Error {
    fn from(violation: Violation) -> Self {
        Self::new(io::ErrorKind::InvalidData, violation)
    }
}

impl<'a> Frame<'a> {
    /// Parses what follows a frame's length.
    pub(crate) fn decode(mut body: &'a [u8]) -> Result<Self, Violation> {
        let rest = &mut body;
        let frame = match rest.try_get_u8()? {
            HELLO => {
                version(rest)?;
                Self::Hello(match rest.try_get_u8()? {
                    0 => Purpose::Follow,
                    1 => Purpose::Fetch(optional(rest, queue_pair)?),
                    _ => return Err(Violation::Malformed),
                })
            }
            WELCOME => {
                version(rest)?;
                Self::Welcome(Welcome {
                    region: RegionId(rest.try_get_u64_le()?),
                    region_words: rest.try_get_u32_le()?,
                    rdma: optional(rest, remote_region)?,
                })
            }
            ANNOUNCE => {
                let hints = (0..BATCH).map_while(|_| optional(rest, hint).transpose());
                Self::Announce(hints.collect::<Result<_, _>>()?)
            }
            OFFER => Self::Offer { key: key(rest)?, value: value(rest)? },
            READ => Self::Read { offset: offset(rest)?, length: length(rest)? },
            GET => Self::Get { key: key(rest)?, length: length(rest)? },
            VALUE => Self::Value { offset: offset(rest)?, value: value(rest)? },
            MISSING => Self::Missing,
            _ => return Err(Violation::Malformed),
        };
        if rest.is_empty() { Ok(frame) } else { Err(Violation::Malformed) }
    }

    /// Appends the frame, with its length.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        framed(out, |out| match self {
            Self::Hello(purpose) => {
                out.put_u8(HELLO);
                out.put_u16_le(VERSION);
                out.put_u8(matches!(purpose, Purpose::Fetch(_)).into());
                if let Purpose::Fetch(Some(address)) = purpose {
                    put_queue_pair(out, address);
                }
            }
            Self::Welcome(Welcome { region, region_words, rdma }) => {
                out.put_u8(WELCOME);
                out.put_u16_le(VERSION);
                out.put_u64_le(region.0);
                out.put_u32_le(*region_words);
                if let Some(RemoteRegion { queue_pair, address, key }) = rdma {
                    put_queue_pair(out, queue_pair);
                    out.put_u64_le(*address);
                    out.put_u32_le(*key);
                }
            }
            Self::Announce(hints) => {
                out.put_u8(ANNOUNCE);
                for Hint { key, offset, length } in hints {
                    out.put_u64_le(key.0);
                    out.put_u32_le(offset.0);
                    out.put_u32_le(length.bytes() as u32);
                }
            }
            Self::Offer { key, value } => {
                out.put_u8(OFFER);
                out.put_u64_le(key.0);
                out.put_slice(value);
            }
            Self::Read { offset, length } => {
                out.put_u8(READ);
                out.put_u32_le(offset.0);
                out.put_u32_le(length.bytes() as u32);
            }
            Self::Get { key, length } => {
                out.put_u8(GET);
                out.put_u64_le(key.0);
                out.put_u32_le(length.bytes() as u32);
            }
            Self::Value { offset, value } => {
                put_value_header(out, *offset);
                out.put_slice(value);
            }
            Self::Missing => out.put_u8(MISSING),
        });
    }
}

/// Appends a [`Frame::Value`] straight from a region's words, which saves a copy.
pub(crate) fn encode_value(offset: Offset, words: &[AtomicU64], length: Length, out: &mut Vec<u8>) {
    framed(out, |out| {
        put_value_header(out, offset);
        racy::append(words, length.bytes(), out);
    });
}

/// The bytes that follow `prefix`. This comes before any allocation for them.
pub(crate) fn body_bytes(prefix: [u8; PREFIX_BYTES], limit: usize) -> Result<usize, Violation> {
    Some(u32::from_le_bytes(prefix) as usize).filter(|&it| it <= limit).ok_or(Violation::Oversized)
}

/// Receives one frame of at most `limit` bytes into `buffer`.
pub(crate) async fn receive<'a>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
    buffer: &'a mut Vec<u8>,
) -> io::Result<Frame<'a>> {
    let mut prefix = [0; PREFIX_BYTES];
    stream.read_exact(&mut prefix).await?;
    buffer.resize(body_bytes(prefix, limit)?, 0);
    stream.read_exact(buffer).await?;
    Ok(Frame::decode(buffer)?)
}

fn framed(out: &mut Vec<u8>, put_body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_bytes(0, PREFIX_BYTES);
    put_body(out);
    let length = (out.len() - start - PREFIX_BYTES) as u32;
    out[start..][..PREFIX_BYTES].copy_from_slice(&length.to_le_bytes());
}

fn put_value_header(out: &mut Vec<u8>, offset: Offset) {
    out.put_u8(VALUE);
    out.put_u32_le(offset.0);
}

fn put_queue_pair(out: &mut Vec<u8>, address: &QueuePairAddress) {
    out.put_slice(&address.gid);
    out.put_u16_le(address.lid);
    out.put_u8(address.mtu);
    out.put_u32_le(address.number);
    out.put_u32_le(address.first_packet);
}

type Parsed<T> = Result<T, Violation>;

/// A field that is there unless the frame has ended.
fn optional<T>(rest: &mut &[u8], field: fn(&mut &[u8]) -> Parsed<T>) -> Parsed<Option<T>> {
    (!rest.is_empty()).then(|| field(rest)).transpose()
}

fn version(rest: &mut &[u8]) -> Parsed<()> {
    match rest.try_get_u16_le()? {
        VERSION => Ok(()),
        other => Err(Violation::Version(other)),
    }
}

fn key(rest: &mut &[u8]) -> Parsed<KeyHash> {
    Ok(KeyHash(rest.try_get_u64_le()?))
}

fn offset(rest: &mut &[u8]) -> Parsed<Offset> {
    Ok(Offset(rest.try_get_u32_le()?))
}

fn length(rest: &mut &[u8]) -> Parsed<Length> {
    Length::new(rest.try_get_u32_le()? as usize).ok_or(Violation::Oversized)
}

fn value<'a>(rest: &mut &'a [u8]) -> Parsed<&'a [u8]> {
    Length::new(rest.len()).map(|_| std::mem::take(rest)).ok_or(Violation::Oversized)
}

fn hint(rest: &mut &[u8]) -> Parsed<Hint> {
    Ok(Hint { key: key(rest)?, offset: offset(rest)?, length: length(rest)? })
}

fn queue_pair(rest: &mut &[u8]) -> Parsed<QueuePairAddress> {
    Ok(QueuePairAddress {
        gid: rest.try_get_u128()?.to_be_bytes(),
        lid: rest.try_get_u16_le()?,
        mtu: Some(rest.try_get_u8()?)
            .filter(|it| (1..=5).contains(it))
            .ok_or(Violation::Malformed)?,
        number: rest.try_get_u32_le()?,
        first_packet: rest.try_get_u32_le()?,
    })
}

fn remote_region(rest: &mut &[u8]) -> Parsed<RemoteRegion> {
    Ok(RemoteRegion {
        queue_pair: queue_pair(rest)?,
        address: rest.try_get_u64_le()?,
        key: rest.try_get_u32_le()?,
    })
}
