//! Stopping a child process, as a debugger or a paused machine would.

use std::process::Child;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// Stops every thread of a process, and waits until they have stopped.
pub fn freeze(process: &Child) {
    let process = Pid::from_child(process);
    kill_process(process, Signal::STOP).expect("it is our child");
    // The signal only asks; threads on other processors run on for a moment.
    let (_, status) = waitpid(Some(process), WaitOptions::UNTRACED).unwrap().expect("it waits");
    assert!(status.stopped(), "{status:?}");
}

/// Undoes [`freeze`].
pub fn thaw(process: &Child) {
    kill_process(Pid::from_child(process), Signal::CONT).expect("it is our child");
}

/// Keeps a process frozen until `meanwhile` returns.
pub fn while_frozen<T>(process: &Child, meanwhile: impl FnOnce() -> T) -> T {
    freeze(process);
    let outcome = meanwhile();
    thaw(process);
    outcome
}
