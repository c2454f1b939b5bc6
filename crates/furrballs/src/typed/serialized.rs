//! The codec for serde types.

use std::fmt::Display;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::de::value::Error;
use serde::ser::{self, Serialize};

use super::codec::{Codec, CodecError, not_a};
use crate::value::{INLINE, Value};

/// The codec for any serde type, in [postcard]'s format.
///
/// That format names no fields. A type that needs names (`flatten`, `untagged`, `tag`,
/// `serde_json::Value`) or a value that `skip_serializing_if` cuts short gives an error. A key must
/// not contain a `HashMap` or `HashSet`, whose order varies.
#[derive(Debug)]
pub struct Serde<T>(PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Codec for Serde<T> {
    type Owned = T;
    type Borrowed = T;

    #[inline]
    fn encode(value: &T) -> Result<impl AsRef<[u8]>, CodecError> {
        value.serialize(NoGaps)?;
        Ok(match postcard::to_slice(value, &mut [0; INLINE]) {
            Err(postcard::Error::SerializeBufferFull) => postcard::to_stdvec(value)?.into(),
            short => Value::from(&*short?),
        })
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<T, CodecError> {
        match postcard::take_from_bytes(bytes)? {
            (value, []) => Ok(value),
            _ => Err(not_a::<T>(bytes.len())),
        }
    }
}

/// A serializer that writes nothing, and fails if a field is skipped. Postcard would leave the field
/// out unmarked, and the rest could then decode as another value.
struct NoGaps;

macro_rules! accept {
    ($($method:ident($($argument:ty),*) -> $output:ty = $value:expr;)*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<$output, Error> {
            Ok($value)
        }
    )*};
    (leaves $($method:ident($($argument:ty),*)),*) => {
        accept!($($method($($argument),*) -> () = ();)*);
    };
    (containers $($method:ident($($argument:ty),*)),*) => {
        accept!($($method($($argument),*) -> Self = Self;)*);
    };
}

macro_rules! descend {
    ($receiver:ty: $($method:ident($($argument:ty),*)),*) => {$(
        #[inline]
        fn $method<T: Serialize + ?Sized>(
            self: $receiver,
            $(_: $argument,)*
            inner: &T,
        ) -> Result<(), Error> {
            inner.serialize(Self)
        }
    )*};
}

macro_rules! container {
    ($($kind:ident: $($method:ident($($argument:ty)?)),* $(| $skip:ident)?;)*) => {$(
        impl ser::$kind for NoGaps {
            type Ok = ();
            type Error = Error;

            descend!(&mut Self: $($method($($argument)?)),*);
            accept!(leaves end());
            $(fn $skip(&mut self, field: Name) -> Result<(), Error> {
                Err(ser::Error::custom(format_args!("postcard cannot skip the field `{field}`")))
            })?
        }
    )*};
}

type Name = &'static str;

impl ser::Serializer for NoGaps {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    accept! { leaves
        serialize_bool(bool), serialize_char(char), serialize_f32(f32), serialize_f64(f64),
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64),
        serialize_i128(i128), serialize_u128(u128), serialize_str(&str), serialize_bytes(&[u8]),
        serialize_none(), serialize_unit(), serialize_unit_struct(Name),
        serialize_unit_variant(Name, u32, Name)
    }
    accept! { containers
        serialize_seq(Option<usize>), serialize_map(Option<usize>), serialize_tuple(usize),
        serialize_tuple_struct(Name, usize), serialize_tuple_variant(Name, u32, Name, usize),
        serialize_struct(Name, usize), serialize_struct_variant(Name, u32, Name, usize)
    }
    descend! { Self:
        serialize_some(), serialize_newtype_struct(Name), serialize_newtype_variant(Name, u32, Name)
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> Result<(), Error> {
        Ok(())
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

container! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(Name) | skip_field;
    SerializeStructVariant: serialize_field(Name) | skip_field;
}
