//! How types become bytes.

use std::borrow::Borrow;
use std::marker::PhantomData;

use ::bytes::Bytes;
use bytemuck::{AnyBitPattern, NoUninit};

use crate::Value;

/// Why a key or value could not be encoded or decoded.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// A way to keep a type in a [`TypedCache`](crate::TypedCache).
///
/// Numbers, `bool`, `char`, `String`, `Vec<u8>`, `Bytes` and `[u8; N]` are their own codecs, and so are
/// options and tuples of codecs. Other types use [`Plain`], `Serde` (with the feature `serde`), or a
/// codec of your own. Keys are compared as bytes, so equal keys must encode alike.
///
/// ```
/// use furrballs::{Codec, CodecError, TypedCache};
/// use std::net::Ipv4Addr;
///
/// struct Address;
///
/// impl Codec for Address {
///     type Owned = Ipv4Addr;
///     type Borrowed = Ipv4Addr;
///
///     fn encode(address: &Ipv4Addr) -> Result<impl AsRef<[u8]>, CodecError> {
///         Ok(address.octets())
///     }
///
///     fn decode(bytes: &[u8]) -> Result<Ipv4Addr, CodecError> {
///         Ok(<[u8; 4]>::try_from(bytes)?.into())
///     }
/// }
///
/// let hosts = TypedCache::<String, Address>::new(1 << 20)?;
/// hosts.insert("localhost", &Ipv4Addr::LOCALHOST)?;
/// assert_eq!(hosts.get("localhost")?, Some(Ipv4Addr::LOCALHOST));
/// # Ok::<(), furrballs::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no codec, so it cannot be kept as bytes",
    note = "to keep it as it is, use `ObjectCache`",
    note = "for a serde type, name `Serde<{Self}>` and turn on the feature `serde`",
    note = "for plain data, name `Plain<{Self}>`; or implement `Codec`"
)]
pub trait Codec {
    /// What reads return, such as `String`.
    type Owned: Borrow<Self::Borrowed>;
    /// What writes and look-ups take, such as `str`.
    type Borrowed: ?Sized;

    /// The bytes of a value, which may be borrowed from it.
    ///
    /// # Errors
    ///
    /// If the value has no encoding.
    fn encode(value: &Self::Borrowed) -> Result<impl AsRef<[u8]>, CodecError>;

    /// The value that some bytes stand for. They may have any alignment.
    ///
    /// # Errors
    ///
    /// If the bytes are not an encoding.
    fn decode(bytes: &[u8]) -> Result<Self::Owned, CodecError>;

    /// Lends the value that some bytes stand for. Override it if that can be done without a copy.
    ///
    /// # Errors
    ///
    /// As for [`decode`](Self::decode).
    #[inline(always)]
    fn view<R>(bytes: &[u8], read: impl FnOnce(&Self::Borrowed) -> R) -> Result<R, CodecError> {
        Ok(read(Self::decode(bytes)?.borrow()))
    }

    /// Set by a codec whose values can take over a [`Value`], so that a large one is shared, not copied.
    const FROM_VALUE: Option<fn(Value) -> Self::Owned> = None;
}

/// What a value stands for, sharing its bytes if the codec can.
#[inline(always)]
pub fn take_or_decode<C: Codec>(value: Value) -> Result<C::Owned, CodecError> {
    match C::FROM_VALUE {
        Some(take_over) => Ok(take_over(value)),
        None => C::decode(&value),
    }
}

/// Lends an entry to `read` as its types.
pub fn view_entry<K: Codec, V: Codec, R>(
    (key, value): (&[u8], &[u8]),
    read: impl FnOnce(&K::Borrowed, &V::Borrowed) -> R,
) -> Result<R, CodecError> {
    K::view(key, |key| V::view(value, |value| read(key, value)))?
}

/// The codec that keeps a plain-data type as it lies in memory. Derive `bytemuck::Pod` for it.
#[derive(Debug)]
pub struct Plain<T>(PhantomData<T>);

impl<T: NoUninit + AnyBitPattern> Codec for Plain<T> {
    type Owned = T;
    type Borrowed = T;

    #[inline(always)]
    fn encode(value: &T) -> Result<impl AsRef<[u8]>, CodecError> {
        Ok(bytemuck::bytes_of(value))
    }

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Result<T, CodecError> {
        read_plain(bytes)
    }
}

#[inline(always)]
fn read_plain<T: bytemuck::CheckedBitPattern>(bytes: &[u8]) -> Result<T, CodecError> {
    bytemuck::checked::try_pod_read_unaligned(bytes).map_err(|_| not_a::<T>(bytes.len()))
}

#[cold]
pub fn not_a<T>(len: usize) -> CodecError {
    format!("these {len} bytes are not a `{}`", std::any::type_name::<T>()).into()
}

macro_rules! plain_codecs {
    ($($plain:ty),*) => {$(
        impl Codec for $plain {
            type Owned = Self;
            type Borrowed = Self;

            #[inline(always)]
            fn encode(value: &Self) -> Result<impl AsRef<[u8]>, CodecError> {
                Ok(bytemuck::bytes_of(value))
            }

            #[inline(always)]
            fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
                read_plain(bytes)
            }
        }
    )*};
}

plain_codecs!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
plain_codecs!(f32, f64, bool, char, ());

impl Codec for String {
    type Owned = Self;
    type Borrowed = str;

    #[inline(always)]
    fn encode(value: &str) -> Result<impl AsRef<[u8]>, CodecError> {
        Ok(value)
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }

    #[inline]
    fn view<R>(bytes: &[u8], read: impl FnOnce(&str) -> R) -> Result<R, CodecError> {
        Ok(read(str::from_utf8(bytes)?))
    }
}

impl Codec for Vec<u8> {
    type Owned = Self;
    type Borrowed = [u8];

    #[inline(always)]
    fn encode(value: &[u8]) -> Result<impl AsRef<[u8]>, CodecError> {
        Ok(value)
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        Ok(bytes.to_vec())
    }

    #[inline]
    fn view<R>(bytes: &[u8], read: impl FnOnce(&[u8]) -> R) -> Result<R, CodecError> {
        Ok(read(bytes))
    }
}

impl Codec for Bytes {
    type Owned = Self;
    type Borrowed = [u8];

    const FROM_VALUE: Option<fn(Value) -> Self> = Some(Self::from);

    #[inline(always)]
    fn encode(value: &[u8]) -> Result<impl AsRef<[u8]>, CodecError> {
        Ok(value)
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        Ok(Self::copy_from_slice(bytes))
    }

    #[inline]
    fn view<R>(bytes: &[u8], read: impl FnOnce(&[u8]) -> R) -> Result<R, CodecError> {
        Ok(read(bytes))
    }
}

impl<const N: usize> Codec for [u8; N] {
    type Owned = Self;
    type Borrowed = Self;

    #[inline(always)]
    fn encode(value: &Self) -> Result<impl AsRef<[u8]>, CodecError> {
        Ok(value)
    }

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        bytes.try_into().map_err(|_| not_a::<Self>(bytes.len()))
    }
}
