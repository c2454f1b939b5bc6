//! The codec `Serde`: a read gives the value that was written, or the write gave an error.

use std::collections::{BinaryHeap, HashMap, HashSet};
use std::fmt::Debug;

use furrballs::{Error, Serde, TypedCache, Update};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MIB: usize = 1 << 20;

trait Sample: Serialize + DeserializeOwned + Clone + Debug + PartialEq {}
impl<T: Serialize + DeserializeOwned + Clone + Debug + PartialEq> Sample for T {}

fn is_codec_error<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::Codec(_)))
}

#[track_caller]
fn assert_kept<T: Sample>(value: T) {
    let cache = TypedCache::<u8, Serde<T>>::new(MIB).unwrap();
    cache.insert(&0, &value).unwrap();
    assert_eq!(cache.get(&0).unwrap(), Some(value));
}

/// Checks that no call stores the sample, as a value or as a key, or looks it up.
#[track_caller]
fn assert_refused<T: Sample>(sample: T) {
    let values = TypedCache::<u8, Serde<T>>::new(MIB).unwrap();
    assert!(is_codec_error(values.insert(&0, &sample)), "{sample:?} was stored");
    assert!(is_codec_error(values.get_or_insert_with(&0, || sample.clone())));
    assert!(is_codec_error(values.compute(&0, |_| Update::Insert(sample.clone()))));
    assert_eq!(values.get(&0).unwrap(), None);

    let keys = TypedCache::<Serde<T>, u8>::new(MIB).unwrap();
    assert!(is_codec_error(keys.insert(&sample, &0)) && is_codec_error(keys.get(&sample)));
}

macro_rules! samples {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        $item
    )*};
}

#[test]
fn keys_and_values_round_trip_on_both_sides_of_the_inline_length() {
    type Pair = (u32, Option<String>);
    let cache = TypedCache::<Serde<Pair>, Serde<Pair>>::new(MIB).unwrap();
    for pair in (100..130).chain([0, 5000]).map(|len| (7, Some("x".repeat(len)))) {
        assert_eq!(cache.get(&pair).unwrap(), None);
        cache.insert(&pair, &pair).unwrap();
        assert_eq!(cache.get(&pair).unwrap().as_ref(), Some(&pair));
        assert!(cache.iter().map(Result::unwrap).any(|it| it.0 == pair && it.1 == pair));
    }
}

#[test]
fn every_shape_of_serde_is_kept() {
    samples! {
        struct Unit;
        struct Newtype(i128);
        enum Shape {
            Unit,
            Newtype(Newtype),
            Tuple(char, Unit),
            #[serde(alias = "Record")]
            Struct { #[serde(alias = "other", rename = "new")] field: Option<Option<f32>> },
        }
    }
    let fields = [None, Some(None), Some(Some(0.5))].map(|field| Shape::Struct { field });
    assert_kept((fields, Shape::Unit, Shape::Newtype(Newtype(-1)), Shape::Tuple('é', Unit)));
    assert_kept((std::net::Ipv6Addr::LOCALHOST, c"bytes".to_owned(), std::time::Duration::MAX));
}

#[test]
fn collections_that_come_back_in_another_order_are_kept() {
    assert_kept(HashMap::<_, _>::from_iter((0..100).map(|n| (n, HashSet::<u8>::from_iter(0..n)))));
    let heaps = TypedCache::<u8, Serde<BinaryHeap<u8>>>::new(MIB).unwrap();
    heaps.insert(&0, &(0..100).collect()).unwrap();
    assert_eq!(heaps.get(&0).unwrap().unwrap().into_sorted_vec(), Vec::from_iter(0..100));
}

#[test]
fn bytes_of_another_type_are_an_error() {
    let pairs = TypedCache::<u8, Serde<(u8, u8)>>::new(MIB).unwrap();
    pairs.insert(&0, &(1, 2)).unwrap();
    let cache = pairs.untyped();
    assert!(is_codec_error(TypedCache::<u8, Serde<u8>>::from(cache.clone()).get(&0)));
    assert!(is_codec_error(TypedCache::<u8, Serde<[u8; 3]>>::from(cache.clone()).get(&0)));
}

#[test]
fn types_that_need_a_self_describing_format_are_refused() {
    samples! {
        #[serde(untagged)]
        enum Untagged { User { user: u32 }, Group { group: u32 } }
        enum PartlyUntagged { Tagged, #[serde(untagged)] Bare(u8) }
        #[serde(tag = "kind")]
        enum Internal { User { user: u32 } }
        #[serde(tag = "kind", content = "content")]
        enum Adjacent { User { user: u32 } }
        struct Flat { #[serde(flatten)] rest: HashMap<String, u8> }
    }
    assert_refused(Untagged::User { user: 7 });
    assert_refused(Untagged::Group { group: 7 });
    assert_refused(PartlyUntagged::Bare(0));
    assert_refused(Internal::User { user: 7 });
    assert_refused(Adjacent::User { user: 7 });
    assert_refused(Flat { rest: HashMap::new() });
    assert_refused(serde_json::json!({ "user": [7, null] }));
    assert_refused(vec![None, Some(serde_json::Value::Null)]);
    assert_kept(None::<serde_json::Value>);
}

#[test]
fn a_field_that_is_left_out_is_refused_rather_than_misread() {
    samples! {
        struct Named { #[serde(skip_serializing_if = "Vec::is_empty")] first: Vec<u8>, count: u8, rest: Vec<u8> }
        struct Tuple(#[serde(skip_serializing_if = "Vec::is_empty")] Vec<u8>, u8, Vec<u8>);
        enum Variant { Tuple(#[serde(skip_serializing_if = "Vec::is_empty")] Vec<u8>, u8, Vec<u8>) }
        struct Unwritten { #[serde(skip_serializing)] first: u8, second: u8 }
        struct Unread { #[serde(skip_deserializing)] first: u8, second: u8 }
    }
    // With the first field left out, these have the bytes of `([2], 0, [])`.
    assert_refused(vec![Some(Named { first: vec![], count: 1, rest: vec![0, 0] })]);
    assert_refused(Tuple(vec![], 1, vec![0, 0]));
    assert_refused(Variant::Tuple(vec![], 1, vec![0, 0]));
    assert_kept(Named { first: vec![2], count: 0, rest: vec![] });
    assert_kept(Tuple(vec![2], 0, vec![]));
    // One byte too few and one too many, so that the length is right.
    assert_refused((Unwritten { first: 1, second: 2 }, Unread { first: 3, second: 4 }));

    let cache = TypedCache::<u8, Serde<Named>>::new(MIB).unwrap();
    let error = cache.insert(&0, &Named { first: vec![], count: 0, rest: vec![] });
    assert!(format!("{error:?}").contains("`first`"));
}

#[test]
fn a_value_that_deserializes_as_another_or_not_at_all_is_refused() {
    samples! {
        // Serde numbers the variants differently in each direction.
        enum Shifted { First, #[serde(skip)] _Skipped, Third, Fourth }
        #[serde(from = "String")]
        struct Lowercase(String);
        #[serde(try_from = "u8")]
        struct Even(u8);
    }
    impl From<String> for Lowercase {
        fn from(text: String) -> Self {
            Self(text.to_lowercase())
        }
    }
    impl TryFrom<u8> for Even {
        type Error = &'static str;

        fn try_from(number: u8) -> Result<Self, Self::Error> {
            if number.is_multiple_of(2) { Ok(Self(number)) } else { Err("odd") }
        }
    }
    assert_kept((Shifted::First, Lowercase("ada".into()), Even(2)));
    assert_refused(Shifted::Third);
    assert_refused(Lowercase("Ada".into()));
    assert_refused(Even(3));
}

#[test]
fn a_field_marked_skip_comes_back_as_its_default() {
    samples! {
        struct Memo { input: u8, #[serde(skip)] output: Option<u8> }
    }
    let cache = TypedCache::<u8, Serde<Memo>>::new(MIB).unwrap();
    cache.insert(&0, &Memo { input: 1, output: Some(2) }).unwrap();
    assert_eq!(cache.get(&0).unwrap(), Some(Memo { input: 1, output: None }));
}
