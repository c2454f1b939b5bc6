//! The system calls that find and move the calling thread.

pub(crate) use system::{current_cpu, pin};

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod system {
    use std::io;

    use libc::c_ulong;

    use crate::CpuId;

    /// glibc answers from the thread's restartable-sequence area or the vDSO, without a trap.
    #[inline]
    pub fn current_cpu() -> Option<usize> {
        // SAFETY: `sched_getcpu` takes no argument and has no precondition.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    pub fn pin(cpus: &[CpuId]) -> io::Result<()> {
        const BITS: usize = c_ulong::BITS as usize;
        // `cpu_set_t` stops at 1,024 CPUs; the call takes a mask of any length.
        let highest = cpus.iter().map(|cpu| cpu.get()).max().unwrap_or(0);
        let mut mask: Vec<c_ulong> = vec![0; highest / BITS + 1];
        for cpu in cpus {
            mask[cpu.get() / BITS] |= 1 << (cpu.get() % BITS);
        }
        // SAFETY: the call only reads the mask, for the length given, which is the vector's own.
        let status =
            unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;

    use crate::CpuId;

    #[inline]
    pub fn current_cpu() -> Option<usize> {
        None
    }

    pub fn pin(_: &[CpuId]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
