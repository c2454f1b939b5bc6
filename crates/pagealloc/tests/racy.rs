//! The racy copies against plain ones, at every length and alignment.
#![cfg(not(loom))]

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use pagealloc::{WORD, racy};

const LONGEST: usize = 400;
const UNTOUCHED: u64 = 0xa5a5_a5a5_a5a5_a5a5;

fn words(len: usize) -> Vec<AtomicU64> {
    (0..len).map(|_| AtomicU64::new(UNTOUCHED)).collect()
}

fn contents(words: &[AtomicU64]) -> Vec<u64> {
    words.iter().map(|word| word.load(Relaxed)).collect()
}

/// Calls `check` with bytes of each length and alignment, and each word of a cache line to start at.
fn for_every_shape(check: impl Fn(&[u8], usize)) {
    let mut rng = fastrand::Rng::with_seed(1);
    for len in 0..=LONGEST {
        for offset in 0..2 * WORD {
            // They end with their allocation, so that a sanitizer sees a read past them.
            let bytes: Box<[u8]> = (0..offset + len).map(|_| rng.u8(1..)).collect();
            (0..8).for_each(|start| check(&bytes[offset..], start));
        }
    }
}

/// Checks for `start` untouched words, then `bytes`, and two untouched words after their last one.
fn assert_holds(words: &[AtomicU64], bytes: &[u8], start: usize) {
    let (words, count) = (contents(words), racy::words_for(bytes.len()));
    let written: Vec<u8> = words[start..].iter().flat_map(|word| word.to_ne_bytes()).collect();
    assert_eq!(&written[..bytes.len()], bytes);
    assert_eq!([&words[..start], &words[start + count..]].concat(), vec![UNTOUCHED; start + 2]);
}

#[test]
fn stores_and_copies_write_their_words_and_no_others() {
    for_every_shape(|bytes, start| {
        let count = racy::words_for(bytes.len());
        let (first, second) = (words(start + count + 2), words(7 - start + count + 2));
        racy::store(&first[start..], bytes);
        assert_holds(&first, bytes, start);
        racy::copy(&first[start..][..count], &second[7 - start..]);
        assert_holds(&second, bytes, 7 - start);
    });
}

#[test]
fn very_long_stores_do_the_same() {
    let mut bytes = vec![0; (256 << 10) + 130];
    fastrand::Rng::with_seed(2).fill(&mut bytes);
    for start in 0..8 {
        let bytes = &bytes[start * 19..];
        let words = words(start + racy::words_for(bytes.len()) + 2);
        racy::store(&words[start..], bytes);
        assert_holds(&words, bytes, start);
    }
}

#[test]
fn loads_return_what_was_stored() {
    for_every_shape(|bytes, start| {
        let words = words(start + racy::words_for(bytes.len()));
        racy::store(&words[start..], bytes);
        let mut buffer = vec![MaybeUninit::uninit(); words.len() - start];
        assert_eq!(racy::load(&words[start..], bytes.len(), &mut buffer), bytes);
        assert_eq!(racy::to_vec(&words[start..], bytes.len()), bytes);
        assert!(racy::equals(&words[start..], bytes));
        let mut joined = vec![0; start];
        racy::append(&words[start..], bytes.len(), &mut joined);
        assert_eq!(joined.split_at(start), (&[0; 8][..start], bytes));
    });
}

#[test]
fn a_difference_in_any_byte_is_noticed() {
    for len in 1..=LONGEST {
        let (words, mut bytes) = (words(racy::words_for(len)), vec![7; len]);
        racy::store(&words, &bytes);
        for position in 0..len {
            bytes[position] ^= 1 << (position % 8);
            assert!(!racy::equals(&words, &bytes), "byte {position} of {len}");
            bytes[position] = 7;
        }
    }
}

#[test]
fn too_few_words_are_a_panic_and_never_an_overrun() {
    let calls: [fn(&[AtomicU64], usize); 6] = [
        |short, len| racy::store(short, &vec![0; len]),
        |short, len| _ = racy::equals(short, &vec![UNTOUCHED as u8; len]),
        |short, len| racy::copy(&words(racy::words_for(len)), short),
        |short, len| _ = racy::to_vec(short, len),
        |short, len| _ = racy::load(short, len, &mut [MaybeUninit::uninit(); 16]),
        |short, len| _ = racy::load(&words(16), len, &mut vec![MaybeUninit::uninit(); short.len()]),
    ];
    for (number, call) in calls.into_iter().enumerate() {
        for len in [1, 8, 9, 33, 64, 65, 100] {
            let all = words(16);
            let short = &all[..racy::words_for(len) - 1];
            assert!(std::panic::catch_unwind(|| call(short, len)).is_err(), "call {number}, {len}");
            assert_eq!(contents(&all[short.len()..]), vec![UNTOUCHED; 16 - short.len()]);
        }
    }
    assert!(std::panic::catch_unwind(|| racy::to_vec(&words(1), usize::MAX)).is_err());
}

#[test]
fn a_load_that_races_mixes_only_whole_words() {
    let (words, done) = (words(37), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..200_000u32).for_each(|round| racy::store(&words, &[round as u8; 37 * WORD]));
            done.store(true, Relaxed);
        });
        while !done.load(Relaxed) {
            let bytes = racy::to_vec(&words, 37 * WORD);
            assert!(bytes.chunks(WORD).all(|word| word == [word[0]; WORD]));
        }
    });
}

#[test]
fn block_loads_return_what_fits_the_buffer() {
    let words = [const { AtomicU64::new(0) }; 32];
    let bytes: Vec<u8> = (0..=u8::MAX).collect();
    racy::store(&words, &bytes);
    for len in (0..=LONGEST).chain([usize::MAX]) {
        let mut buffer = [MaybeUninit::new(UNTOUCHED); 32];
        assert_eq!(racy::load_blocks(&words, len, &mut buffer), bytes.get(..len));
    }
}

#[test]
fn parts_of_words_are_written_alone() {
    for index in 0..3 * WORD {
        let (words, mut bytes) = (words(3), [UNTOUCHED as u8; 3 * WORD]);
        let half = index / 4;
        racy::store_half(&words, half, 0x0403_0201);
        bytes[4 * half..][..4].copy_from_slice(&[1, 2, 3, 4]);
        racy::store_byte(&words, index, 9);
        bytes[index] = 9;
        assert_eq!(
            contents(&words),
            bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect::<Vec<_>>()
        );
        assert_eq!(racy::load_half(&words, half).to_le_bytes(), bytes[4 * half..][..4]);
    }
    let calls: [fn(&[AtomicU64]); 3] = [
        |words| racy::store_byte(words, WORD, 0),
        |words| racy::store_half(words, 2, 0),
        |words| _ = racy::load_half(words, 2),
    ];
    assert!(calls.iter().all(|call| std::panic::catch_unwind(|| call(&words(2)[..1])).is_err()));
}

#[test]
fn exactly_the_equal_bytes_are_found() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100_000 {
        // Neighbouring values provoke the borrows that inexact word tricks suffer from.
        let near = rng.u8(..);
        let mut pick = || near.wrapping_add(rng.u8(..3)) ^ (rng.u8(..2) << 7);
        let (bytes, byte): ([u8; 16], u8) = (std::array::from_fn(|_| pick()), pick());
        let expected = (0..16).map(|index| u32::from(bytes[index] == byte) << index).sum::<u32>();
        let both = u128::from_le_bytes(bytes);
        let words = [both as u64, (both >> 64) as u64].map(AtomicU64::new);
        assert_eq!(racy::equal_bytes(&words, byte), expected);
    }
}
