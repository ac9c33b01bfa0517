//! Gives back the memory that loading a model takes and running it doesn't need.

use std::path::Path;
use std::{fs, io};

use half::f16;
use nix::libc;

/// Hands a buffer of zeros back to the kernel, so that memory grows with the tokens in use.
/// `ort` writes to every page of a new tensor, which would make the whole context resident at once.
pub fn release_zeroed(buffer: &mut [f16]) {
    /// A whole number of pages, on every page size that Linux uses for these processors.
    #[repr(C, align(65536))]
    struct Pages([u8; 65536]);
    // SAFETY: any bytes are valid as `Pages` and as `f16`, and the range is borrowed exclusively.
    // Released heap pages read as zero, which is what they held.
    unsafe {
        let (_, pages, _) = buffer.align_to_mut::<Pages>();
        libc::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), libc::MADV_DONTNEED);
    }
}

/// The runtime copies what it needs of the weights, and leaves some mapped. Any that it does use are read in again.
pub fn release_mappings_of(file: &Path) -> io::Result<()> {
    let name = fs::canonicalize(file)?.display().to_string();
    let address = |text| usize::from_str_radix(text, 16).ok();
    let maps = String::from_utf8_lossy(&fs::read("/proc/self/maps")?).into_owned();
    let ranges = maps.lines().filter(|line| line.ends_with(&name)).filter_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        address(start).zip(address(end))
    });
    for (start, end) in ranges {
        // SAFETY: the range maps constants from a file, so its pages read the same after they are released.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_DONTNEED) };
    }
    Ok(())
}

/// glibc would otherwise hold on to it.
pub fn release_freed() {
    // SAFETY: the call takes no pointers, and touches only memory that has been freed.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
