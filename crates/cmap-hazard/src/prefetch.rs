//! Hints that memory will be wanted soon. None has an effect that a program can observe.

/// The most words of a key or a value that are tried as pointers.
const POINTERS: usize = 4;

/// Starts to load the cache line at `address`.
#[inline(always)]
pub fn line<T>(address: *const T) {
    // SAFETY: a prefetch reads nothing and cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    let _ = address;
}

/// What a line is wanted for. Loading a line to read it and then writing it asks other cores twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Read,
    Write,
}

impl Intent {
    /// Starts to load the cache line at `address`.
    #[inline(always)]
    pub fn prefetch<T>(self, address: *const T) {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Write {
            // SAFETY: a prefetch reads nothing and cannot fault. Processors that lack this one skip it.
            return unsafe {
                std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
            };
        }
        line(address);
    }
}

/// Whether a `T` can own memory elsewhere.
#[inline(always)]
pub const fn may_point<T>() -> bool {
    !cfg!(loom) && std::mem::needs_drop::<T>() && align_of::<T>() >= align_of::<usize>()
}

/// Numbers that are probably the first words of `item`. Nothing may depend on what they are.
#[inline(always)]
pub fn words<T>(item: &mut T) -> impl Iterator<Item = usize> {
    let count = if may_point::<T>() { size_of::<T>() / size_of::<usize>() } else { 0 };
    // SAFETY: the word is aligned, and lies within the `T`.
    let load = |word| unsafe { load(std::ptr::from_mut(item).cast::<usize>().add(word)) };
    (0..count.min(POINTERS)).map(load)
}

/// Rust cannot read a word that may be padding, but the processor can.
///
/// # Safety
///
/// `word` is aligned and readable.
#[inline(always)]
unsafe fn load(word: *const usize) -> usize {
    #[allow(unused_mut, unused_assignments)]
    let mut loaded = word.addr();
    // SAFETY: the load cannot fault. To Rust the block picks an arbitrary number and touches nothing.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {0}, [{1}]", lateout(reg) loaded, in(reg) word, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("ldr {0}, [{1}]", lateout(reg) loaded, in(reg) word, options(nostack, readonly, preserves_flags));
    }
    loaded
}

/// Starts to load what a `T` probably owns, such as a `String`'s text or an `Arc`'s counts.
///
/// # Safety
///
/// `item` points into an allocation with room for a `T`. The bytes may be uninitialised or changing.
#[inline(always)]
pub unsafe fn pointees<T>(item: *const T) {
    if may_point::<T>() {
        for word in 0..(size_of::<T>() / size_of::<usize>()).min(POINTERS) {
            // SAFETY: the word is aligned, and lies within the `T`.
            unsafe { through(item.cast::<usize>().add(word)) };
        }
    }
}

/// A word under 2^16 is taken for a length and skipped, which spares a futile walk of the page tables.
///
/// # Safety
///
/// `word` is aligned and readable.
#[inline(always)]
unsafe fn through(word: *const usize) {
    // SAFETY: the load cannot fault, and nor can the prefetch. What is loaded never leaves the block,
    // so to Rust the block does nothing, whatever the word holds and whoever is writing it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "mov {target}, [{word}]",
            "cmp {target}, 0x10000",
            "cmovl {target}, {word}",
            "prefetcht0 [{target}]",
            word = in(reg) word,
            target = out(reg) _,
            options(nostack, readonly),
        );
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "ldr {target}, [{word}]",
            "cmp {target}, #0x10, lsl #12",
            "csel {target}, {word}, {target}, lo",
            "prfm pldl1keep, [{target}]",
            word = in(reg) word,
            target = out(reg) _,
            options(nostack, readonly),
        );
    }
    let _ = word;
}
