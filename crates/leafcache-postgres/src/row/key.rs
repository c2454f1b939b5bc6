//! Primary keys as bytes.
//!
//! Each column is a tag and a value that marks its own end. So a key of the wrong type matches no
//! row, a key's leading columns are a prefix of it, and keys sort by their columns.

use std::borrow::Cow;
use std::fmt;

use leafcache_delta::Bytes;
use smallvec::SmallVec;
use tokio_postgres::types::Type;
use uuid::Uuid;

const INLINE_BYTES: usize = 32;

const BYTES: u8 = 0x01;
const TEXT: u8 = 0x02;
const UUID: u8 = 0x03;
/// An integer's tag is further from these the more bytes it needs.
const MINUS_ONE: u8 = 0x1f;
const ZERO: u8 = 0x20;
/// Stands for an integer beyond `bigint`, and fits no column.
const UNFIT: u8 = 0xff;
const END: [u8; 2] = [0, 0];
const ESCAPED_ZERO: [u8; 2] = [0, 0xff];

/// A primary key, or its leading columns: an integer, a string, bytes, a [`Uuid`], or a tuple of
/// those in the order of the key's columns. An integer of any width fits a column of any width.
///
/// ```
/// use leafcache_postgres::{EncodedKey, Key};
///
/// struct UserId(i64);
///
/// impl Key for UserId {
///     fn encode(&self, key: &mut EncodedKey) {
///         self.0.encode(key);
///     }
/// }
/// assert_eq!(EncodedKey::of(UserId(7)), EncodedKey::of(7));
/// ```
pub trait Key {
    /// Appends the columns to `key`.
    fn encode(&self, key: &mut EncodedKey);
}

/// A type that listings and subscriptions can give keys as.
pub trait FromKey: Sized {
    /// Takes its columns off the front of an [`EncodedKey`]'s bytes. `None` if they do not fit.
    fn decode(key: &mut &[u8]) -> Option<Self>;
}

/// A [`Key`] as a mirror of bytes knows it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct EncodedKey(SmallVec<[u8; INLINE_BYTES]>);

impl EncodedKey {
    /// Encodes `key`.
    #[inline(always)]
    pub fn of(key: impl Key) -> Self {
        let mut encoded = Self::default();
        key.encode(&mut encoded);
        encoded
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }

    /// Appends a column, given its binary form.
    pub(super) fn push_column(&mut self, kind: KeyKind, binary: &[u8]) -> Option<()> {
        match (kind, binary) {
            (KeyKind::Integer, &[high, low]) => i16::from_be_bytes([high, low]).encode(self),
            (KeyKind::Integer, &[a, b, c, d]) => i32::from_be_bytes([a, b, c, d]).encode(self),
            (KeyKind::Integer, _) => i64::from_be_bytes(binary.try_into().ok()?).encode(self),
            (KeyKind::Text, _) => self.push_escaped(TEXT, binary),
            (KeyKind::Bytes, _) => binary.encode(self),
            (KeyKind::Uuid, _) => Uuid::from_slice(binary).ok()?.encode(self),
        }
        Some(())
    }

    #[inline(always)]
    fn push_integer(&mut self, value: i64) {
        let length = 8 - (if value < 0 { !value } else { value }).leading_zeros() as u8 / 8;
        let tag = if value < 0 { MINUS_ONE - length } else { ZERO + length };
        // Stored as whole words, which the hash can load again without a stall.
        let digits = value.cast_unsigned().wrapping_shl(64 - 8 * u32::from(length));
        let (word, length) =
            (u128::from(tag) << 120 | u128::from(digits) << 56, 1 + usize::from(length));
        if self.0.is_empty() {
            let mut inline = [0; INLINE_BYTES];
            inline[..16].copy_from_slice(&word.to_be_bytes());
            self.0 = SmallVec::from_buf_and_len(inline, length);
        } else {
            self.0.extend_from_slice(&word.to_be_bytes()[..length]);
        }
    }

    #[inline]
    fn push_escaped(&mut self, tag: u8, bytes: &[u8]) {
        self.0.push(tag);
        if bytes.contains(&0) {
            for byte in bytes {
                self.0.extend_from_slice(if *byte == 0 {
                    &ESCAPED_ZERO
                } else {
                    std::slice::from_ref(byte)
                });
            }
        } else {
            self.0.extend_from_slice(bytes);
        }
        self.0.extend_from_slice(&END);
    }
}

impl AsRef<[u8]> for EncodedKey {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for EncodedKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.as_ref();
        formatter.debug_list().entries(std::iter::from_fn(|| Part::take(&mut rest))).finish()
    }
}

/// The types of column whose values are equal exactly when their bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    Integer,
    Text,
    Bytes,
    Uuid,
}

impl KeyKind {
    pub(crate) fn of(column: &Type) -> Option<Self> {
        match *column {
            Type::INT2 | Type::INT4 | Type::INT8 => Some(Self::Integer),
            Type::TEXT | Type::VARCHAR => Some(Self::Text),
            Type::BYTEA => Some(Self::Bytes),
            Type::UUID => Some(Self::Uuid),
            _ => None,
        }
    }

    /// The type that holds every value of the kind.
    pub(crate) fn sql(self) -> &'static str {
        match self {
            Self::Integer => "bigint",
            Self::Text => "text",
            Self::Bytes => "bytea",
            Self::Uuid => "uuid",
        }
    }
}

/// One column of an encoded key.
#[derive(Debug)]
pub(crate) enum Part<'a> {
    Integer(i64),
    Text(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    Uuid(Uuid),
}

impl<'a> Part<'a> {
    pub(crate) fn take(key: &mut &'a [u8]) -> Option<Self> {
        Some(match *key.split_off_first()? {
            TEXT => Self::Text(take_escaped(key)?),
            BYTES => Self::Bytes(take_escaped(key)?),
            UUID => Self::Uuid(Uuid::from_slice(key.split_off(..16)?).ok()?),
            tag => {
                let (sign, length) =
                    if tag < ZERO { (-1, MINUS_ONE - tag) } else { (0, tag - ZERO) };
                let bytes = key.split_off(..length.into()).filter(|it| it.len() <= 8)?;
                Self::Integer(bytes.iter().fold(sign, |value, &byte| value << 8 | i64::from(byte)))
            }
        })
    }

    pub(super) fn kind(&self) -> KeyKind {
        match self {
            Self::Integer(_) => KeyKind::Integer,
            Self::Text(_) => KeyKind::Text,
            Self::Bytes(_) => KeyKind::Bytes,
            Self::Uuid(_) => KeyKind::Uuid,
        }
    }
}

fn take_escaped<'a>(key: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let mut bytes = Cow::Borrowed(&[][..]);
    loop {
        let run = key.split_off(..key.iter().position(|&byte| byte == 0)?)?;
        if bytes.is_empty() {
            bytes = run.into()
        } else {
            bytes.to_mut().extend(run)
        }
        match key.split_off(..2)?.try_into() {
            Ok(END) => return Some(bytes),
            Ok(ESCAPED_ZERO) => bytes.to_mut().push(0),
            _ => return None,
        }
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Key for $integer {
            #[inline]
            fn encode(&self, key: &mut EncodedKey) {
                match narrowed(*self) {
                    Some(value) => key.push_integer(value),
                    None => key.0.push(UNFIT),
                }
            }
        }

        impl FromKey for $integer {
            fn decode(key: &mut &[u8]) -> Option<Self> {
                let Part::Integer(value) = Part::take(key)? else { return None };
                narrowed(value)
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);

#[inline(always)]
fn narrowed<T>(value: impl TryInto<T>) -> Option<T> {
    value.try_into().ok()
}

impl Key for str {
    #[inline]
    fn encode(&self, key: &mut EncodedKey) {
        key.push_escaped(TEXT, self.as_bytes());
    }
}

impl Key for [u8] {
    #[inline]
    fn encode(&self, key: &mut EncodedKey) {
        key.push_escaped(BYTES, self);
    }
}

impl Key for Uuid {
    #[inline]
    fn encode(&self, key: &mut EncodedKey) {
        key.0.push(UUID);
        key.0.extend_from_slice(self.as_bytes());
    }
}

macro_rules! as_borrowed {
    ($([$($generics:tt)*] $owner:ty => $borrowed:ty),*) => {$(
        impl<$($generics)*> Key for $owner {
            #[inline]
            fn encode(&self, key: &mut EncodedKey) {
                <$borrowed>::encode(self, key);
            }
        }
    )*};
}

as_borrowed!([] String => str, [] Vec<u8> => [u8], [const N: usize] [u8; N] => [u8], [K: Key + ?Sized] &K => K);

impl FromKey for String {
    fn decode(key: &mut &[u8]) -> Option<Self> {
        let Part::Text(text) = Part::take(key)? else { return None };
        Self::from_utf8(text.into_owned()).ok()
    }
}

impl FromKey for Vec<u8> {
    fn decode(key: &mut &[u8]) -> Option<Self> {
        let Part::Bytes(bytes) = Part::take(key)? else { return None };
        Some(bytes.into_owned())
    }
}

impl FromKey for Uuid {
    fn decode(key: &mut &[u8]) -> Option<Self> {
        let Part::Uuid(uuid) = Part::take(key)? else { return None };
        Some(uuid)
    }
}

/// No column: the prefix of every key.
impl Key for () {
    fn encode(&self, _: &mut EncodedKey) {}
}

macro_rules! tuples {
    ($(($($column:ident $index:tt),+)),*) => {$(
        impl<$($column: Key),+> Key for ($($column,)+) {
            #[inline]
            fn encode(&self, key: &mut EncodedKey) {
                $(self.$index.encode(key);)+
            }
        }

        impl<$($column: FromKey),+> FromKey for ($($column,)+) {
            fn decode(key: &mut &[u8]) -> Option<Self> {
                Some(($($column::decode(key)?,)+))
            }
        }
    )*};
}

// Longer keys are tuples of tuples.
tuples!((A 0), (A 0, B 1), (A 0, B 1, C 2), (A 0, B 1, C 2, D 3), (A 0, B 1, C 2, D 3, E 4));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_back_whole_and_sort_as_their_columns_do() {
        let mut random = fastrand::Rng::with_seed(17);
        let mut key = || {
            let bytes = (0..random.usize(..4)).map(|_| [0, 1, 0xff][random.usize(..3)]).collect();
            (bytes, random.i64(..) >> random.u32(..64), random.alphabetic().to_string())
        };
        let edges =
            [i64::MIN, -257, -256, -1, 0, 255, 256, i64::MAX].map(|it| (vec![], it, "".into()));
        let mut keys: Vec<(Vec<u8>, i64, String)> = (0..5000).map(|_| key()).chain(edges).collect();
        keys.sort();
        let encoded = Vec::from_iter(keys.iter().map(|key| EncodedKey::of(key).to_bytes()));
        assert!(encoded.is_sorted());
        for (key, bytes) in keys.iter().zip(&encoded) {
            assert_eq!(FromKey::decode(&mut &bytes[..]).as_ref(), Some(key));
            let has_prefix = bytes.starts_with(EncodedKey::of([0]).as_ref());
            assert_eq!(has_prefix, key.0 == [0]);
        }
    }

    #[test]
    fn integers_of_every_width_are_one_key_and_none_wraps() {
        let keys = [EncodedKey::of(7_u8), EncodedKey::of(7_u64), EncodedKey::of(7_usize)];
        assert!(keys.iter().all(|key| *key == EncodedKey::of(7_i128)));
        assert_eq!(u64::decode(&mut keys[0].as_ref()), Some(7));
        assert_eq!(u64::decode(&mut EncodedKey::of(-1).as_ref()), None);
        assert!(Part::take(&mut EncodedKey::of((u64::MAX, [0; 300])).as_ref()).is_none());
    }

    #[test]
    fn a_key_does_not_decode_as_another_type() {
        assert_eq!(i16::decode(&mut EncodedKey::of(40_000).as_ref()), None);
        assert_eq!(String::decode(&mut EncodedKey::of(b"ada").as_ref()), None);
        assert_eq!(i64::decode(&mut &[0xff; 300][..]), None);
    }
}
