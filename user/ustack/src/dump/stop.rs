// SPDX-License-Identifier: MIT
//! Stops one thread for a moment with ptrace, which sends it no signal.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use ustack_core::arch::{Arch, COLUMNS};
use ustack_core::walk::Registers;

use crate::bytes::Bytes;

/// How long a thread gets to stop, and how long it is then held at most.
const PATIENCE: Duration = Duration::from_secs(1);

/// `None` if the thread cannot be stopped, or had to be let go before `read` was done.
///
/// The tracer is a thread of its own that does nothing else. The kernel releases the tracee when
/// that ends, which is the only way to withdraw a stop that has not happened yet.
pub fn while_stopped<T>(tid: u32, read: impl FnOnce(&Registers) -> T) -> Option<T> {
    let ((send, stopped), (done, until_done)) = (mpsc::channel(), mpsc::channel());
    let tracer = thread::Builder::new()
        .spawn(move || hold(tid as i32, send, until_done))
        .ok()?;
    let result = stopped.recv().ok().map(|registers| read(&registers));
    drop(done);
    tracer.join().ok()?.and(result)
}

fn hold(tid: i32, stopped: Sender<Registers>, until_done: Receiver<()>) -> Option<()> {
    let request = |kind, number: usize| {
        // SAFETY: none of the three requests that this is used for takes a pointer.
        (unsafe { libc::ptrace(kind, tid, 0usize, number) } == 0).then_some(())
    };
    request(libc::PTRACE_SEIZE, 0)?;
    request(libc::PTRACE_INTERRUPT, 0)?;
    let signal = await_stop(tid)?;
    let was_held = registers(tid).is_some_and(|registers| {
        stopped.send(registers).is_ok()
            && until_done.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout)
    });
    request(libc::PTRACE_DETACH, signal as usize)?;
    was_held.then_some(())
}

/// Returns the signal that the thread was about to take and must still get, or 0.
fn await_stop(tid: i32) -> Option<i32> {
    let (start, mut status) = (Instant::now(), 0);
    loop {
        // SAFETY: `status` is valid to write.
        match unsafe { libc::waitpid(tid, &mut status, libc::__WALL | libc::WNOHANG) } {
            0 if start.elapsed() < PATIENCE => thread::sleep(start.elapsed() / 4),
            1.. if libc::WIFSTOPPED(status) => break,
            _ => return None,
        }
    }
    let is_our_stop = status >> 16 == libc::PTRACE_EVENT_STOP;
    Some(if is_our_stop {
        0
    } else {
        libc::WSTOPSIG(status)
    })
}

fn registers(tid: i32) -> Option<Registers> {
    let mut bytes = [0u8; 27 * 8];
    let mut place = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    let (kind, set) = (libc::PTRACE_GETREGSET, libc::NT_PRSTATUS as usize);
    // SAFETY: `place` is valid to write, and describes `bytes`, which is too.
    (unsafe { libc::ptrace(kind, tid, set, ptr::from_mut(&mut place)) } == 0).then_some(())?;
    // For each DWARF number, its place in the tracee's own `user_regs_struct`.
    let (arch, places): (_, &[usize]) = match place.iov_len == bytes.len() {
        true => (
            Arch::X86_64,
            &[10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16],
        ),
        false => (Arch::I386, &[6, 1, 2, 0, 15, 5, 3, 4, 12]),
    };
    let mut values = [0; COLUMNS];
    for (value, place) in values.iter_mut().zip(places) {
        *value = arch.wrap(Bytes(&bytes).at(place * arch.word() as usize).u64()?);
    }
    Some(Registers::new(arch, values))
}
