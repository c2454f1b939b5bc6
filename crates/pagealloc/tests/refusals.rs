//! Giving memory back when Linux would rather not. One test, since limits are the process's.
#![cfg(all(target_os = "linux", not(loom)))]
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pagealloc::{Budget, WORD, Words, os_page_bytes};

fn start_of(page: &[AtomicU64]) -> *mut libc::c_void {
    page.as_ptr().cast_mut().cast()
}

/// Writes a page and shrinks it away within `around`. Says whether it is still resident.
fn release_a_page(around: impl FnOnce(&[AtomicU64], &dyn Fn())) -> bool {
    let len = os_page_bytes() / WORD;
    let words = Words::reserve(len, &Budget::new(1 << 20), None).unwrap();
    words.resize(len).unwrap();
    let (page, mut state) = (words.as_slice(), 0);
    page.iter().for_each(|word| word.store(7, Relaxed));
    around(page, &|| words.resize(0).unwrap());
    // SAFETY: the call writes one byte for the one page.
    assert_eq!(unsafe { libc::mincore(start_of(page), size_of_val(page), &mut state) }, 0);
    assert!(page.iter().all(|word| word.load(Relaxed) == 0));
    state & 1 != 0
}

#[test]
fn released_words_are_zero_and_not_resident_unless_the_system_refuses() {
    let by_mapping = cfg!(feature = "portable");
    let mut can_discard_locked = by_mapping;
    let is_resident = release_a_page(|page, release| {
        // SAFETY: neither a lock nor advice on no bytes changes any contents.
        unsafe {
            assert_eq!(libc::mlock(start_of(page), size_of_val(page)), 0);
            can_discard_locked |= libc::madvise(start_of(page), 0, libc::MADV_DONTNEED_LOCKED) == 0;
        }
        release();
    });
    assert!(!is_resident || !can_discard_locked);

    let is_resident = release_a_page(|_, release| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: each call is given a valid record.
        unsafe {
            libc::getrlimit(libc::RLIMIT_AS, &mut limit);
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: 0, ..limit });
            release();
            libc::setrlimit(libc::RLIMIT_AS, &limit);
        }
    });
    assert!(!is_resident || by_mapping);
}
