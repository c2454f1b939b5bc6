//! Codecs for tuples and options, and look-up by their borrowed parts.

use std::borrow::Borrow;

use smallvec::SmallVec;

use super::codec::{Codec, CodecError, not_a};

type Buffer = SmallVec<[u8; 64]>;

/// Stands before a part's length where that does not fit in a byte.
const LONG: u8 = u8::MAX;

/// What a [`TypedCache`](crate::TypedCache) or a `TypedMirror` with the key codec `C` takes as a key: a
/// reference to the key, or a tuple or option of references to its parts.
///
/// ```
/// let pages = furrballs::TypedCache::<(String, u32), Vec<u8>>::new(1 << 20)?;
/// pages.insert(("manual", &7), b"text")?;
/// assert!(pages.contains_key(&("manual".to_owned(), 7))?);
/// # Ok::<(), furrballs::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key for the codec `{C}`",
    note = "pass a reference to the key, or a tuple of references to its parts"
)]
pub trait AsKey<C: Codec> {
    /// The bytes that `C` gives the key.
    ///
    /// # Errors
    ///
    /// If the key has no encoding.
    fn encode_key(self) -> Result<impl AsRef<[u8]>, CodecError>;
}

impl<'a, C: Codec<Borrowed: 'a>, T: Borrow<C::Borrowed> + ?Sized> AsKey<C> for &'a T {
    #[inline(always)]
    fn encode_key(self) -> Result<impl AsRef<[u8]>, CodecError> {
        C::encode(T::borrow(self))
    }
}

impl<C: Codec<Borrowed = T>, T: ?Sized> AsKey<Option<C>> for Option<&T> {
    #[inline]
    fn encode_key(self) -> Result<impl AsRef<[u8]>, CodecError> {
        encode_option::<C>(self)
    }
}

#[inline]
fn encode_option<C: Codec>(value: Option<&C::Borrowed>) -> Result<Buffer, CodecError> {
    let mut bytes = Buffer::from_slice(&[value.is_some().into()]);
    if let Some(value) = value {
        bytes.extend_from_slice(C::encode(value)?.as_ref());
    }
    Ok(bytes)
}

/// A byte that says whether there is a value, and then the value.
impl<C: Codec> Codec for Option<C> {
    type Owned = Option<C::Owned>;
    type Borrowed = Self::Owned;

    #[inline]
    fn encode(value: &Self::Owned) -> Result<impl AsRef<[u8]>, CodecError> {
        encode_option::<C>(value.as_ref().map(C::Owned::borrow))
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<Self::Owned, CodecError> {
        match bytes {
            [0] => Ok(None),
            [1, value @ ..] => C::decode(value).map(Some),
            _ => Err(not_a::<Self::Owned>(bytes.len())),
        }
    }
}

#[inline]
fn push_part(bytes: &mut Buffer, part: &[u8]) {
    match u8::try_from(part.len()) {
        Ok(len) if len != LONG => bytes.push(len),
        _ => bytes.extend([LONG].into_iter().chain((part.len() as u64).to_le_bytes())),
    }
    bytes.extend_from_slice(part);
}

#[inline]
fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match *bytes.split_off_first()? {
        LONG => u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?).try_into().ok()?,
        len => usize::from(len),
    };
    bytes.split_off(..len)
}

/// Each part has a name for its codec, one for its borrowed form, and one for itself.
macro_rules! tuple_codec {
    ($($codec:ident $form:ident $part:ident),+; $end_codec:ident $end_form:ident $end:ident) => {
        impl<$($codec, $form: ?Sized,)+ $end_codec, $end_form: ?Sized>
            AsKey<($($codec,)+ $end_codec)> for ($(&$form,)+ &$end_form)
        where
            $($codec: Codec<Borrowed = $form>,)+
            $end_codec: Codec<Borrowed = $end_form>,
        {
            #[inline]
            fn encode_key(self) -> Result<impl AsRef<[u8]>, CodecError> {
                let (($($part,)+ $end), mut bytes) = (self, Buffer::new());
                $(push_part(&mut bytes, $codec::encode($part)?.as_ref());)+
                bytes.extend_from_slice($end_codec::encode($end)?.as_ref());
                Ok(bytes)
            }
        }

        /// The parts in order, each but the last after its length.
        impl<$($codec: Codec,)+ $end_codec: Codec> Codec for ($($codec,)+ $end_codec) {
            type Owned = ($($codec::Owned,)+ $end_codec::Owned);
            type Borrowed = Self::Owned;

            #[inline]
            fn encode(($($part,)+ $end): &Self::Owned) -> Result<impl AsRef<[u8]>, CodecError> {
                let mut bytes = Buffer::new();
                $(push_part(&mut bytes, $codec::encode($part.borrow())?.as_ref());)+
                bytes.extend_from_slice($end_codec::encode($end.borrow())?.as_ref());
                Ok(bytes)
            }

            #[inline]
            fn decode(mut bytes: &[u8]) -> Result<Self::Owned, CodecError> {
                let len = bytes.len();
                let mut next = || take_part(&mut bytes).ok_or_else(|| not_a::<Self::Owned>(len));
                $(let $part = $codec::decode(next()?)?;)+
                Ok(($($part,)+ $end_codec::decode(bytes)?))
            }
        }
    };
}

tuple_codec!(A P a; B Q b);
tuple_codec!(A P a, B Q b; C R c);
tuple_codec!(A P a, B Q b, C R c; D S d);
tuple_codec!(A P a, B Q b, C R c, D S d; E T e);
tuple_codec!(A P a, B Q b, C R c, D S d, E T e; F U f);
