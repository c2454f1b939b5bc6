//! Address space from the operating system, seen as atomic words.

#[cfg(not(loom))]
mod mapping;
#[cfg(loom)]
mod model;
#[cfg(not(loom))]
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod sys;

#[cfg(all(target_os = "linux", not(feature = "portable"), not(loom)))]
#[path = "linux.rs"]
mod advice;
#[cfg(all(any(not(target_os = "linux"), feature = "portable"), not(loom)))]
#[path = "plain.rs"]
mod advice;

#[cfg(not(loom))]
pub use {mapping::Mapping, sys::os_page_bytes};
#[cfg(loom)]
pub use {model::Mapping, model::os_page_bytes};

/// The size and alignment of a transparent huge page.
pub const HUGE_PAGE: usize = 2 << 20;

/// Rounds up to whole pages of the operating system.
pub fn whole_os_pages(bytes: usize) -> usize {
    bytes.next_multiple_of(os_page_bytes())
}
