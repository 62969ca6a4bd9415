// SPDX-License-Identifier: GPL-2.0

//! Deferred unwinding of user stacks.
//!
//! A tracer runs where user memory cannot be read, so it only [requests](Registration::request)
//! the stack and notes the [`Cookie`]. Before the task returns to user space, the stack is walked
//! once and given to every [`Tracer`] that asked.
//!
//! C header: [`include/linux/unwind_deferred.h`](srctree/include/linux/unwind_deferred.h)

use crate::{
    bindings, container_of,
    error::to_result,
    prelude::*,
    types::{NotThreadSafe, Opaque},
};
use core::ops::Deref;

/// Names one kernel entry of a task. All tracers get the same one, and it is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie(pub u64);

/// The answer to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The tracer will be called.
    Queued(Cookie),
    /// The tracer asked before in this kernel entry. Its one call is pending, or was made.
    Repeated(Cookie),
}

impl Request {
    /// The cookie that the stack comes with.
    #[inline]
    pub fn cookie(self) -> Cookie {
        match self {
            Self::Queued(cookie) | Self::Repeated(cookie) => cookie,
        }
    }
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// The stack is whole.
    Outermost,
    /// There are more frames than fit.
    TooDeep,
    /// No method gave a believable caller.
    NoRule,
    /// An unwind table is malformed.
    BadTable,
    /// The stack or a table could not be read.
    Unreadable,
    /// The walk used all the work that it may.
    Budget,
}

/// The current task's user stack.
pub struct Stack<'a> {
    frames: &'a [usize],
    _current_task: NotThreadSafe,
}

impl Stack<'_> {
    /// # Safety
    ///
    /// `trace` must have been filled by the unwinder for the current task, and the result must be
    /// dropped before that task returns to user space or executes another program.
    #[inline]
    unsafe fn new(trace: &bindings::unwind_stacktrace) -> Self {
        let frames = match trace.nr {
            0 => &[],
            // SAFETY: The unwinder wrote `nr` entries to the task's buffer, and does not write it
            // again during this kernel entry.
            nr => unsafe { core::slice::from_raw_parts(trace.entries, nr as usize) },
        };
        Self {
            frames,
            _current_task: NotThreadSafe,
        }
    }

    /// The address at which the task stopped, then those of its callers. Empty if memory ran out.
    #[inline]
    pub fn frames(&self) -> &[usize] {
        self.frames
    }

    /// Why there are no more frames. `None` if there was no walk, or the unwinder does not tell.
    #[inline]
    pub fn end(&self) -> Option<End> {
        #[cfg(CONFIG_UNWIND_USER_RUST)]
        // SAFETY: Only reads the state of the current task.
        let end = unsafe { bindings::unwind_user_end() };
        #[cfg(not(CONFIG_UNWIND_USER_RUST))]
        let end = bindings::unwind_user_end_UNWIND_USER_END_UNAVAILABLE;

        match end {
            bindings::unwind_user_end_UNWIND_USER_END_OUTERMOST => Some(End::Outermost),
            bindings::unwind_user_end_UNWIND_USER_END_TOO_DEEP => Some(End::TooDeep),
            bindings::unwind_user_end_UNWIND_USER_END_NO_RULE => Some(End::NoRule),
            bindings::unwind_user_end_UNWIND_USER_END_BAD_TABLE => Some(End::BadTable),
            bindings::unwind_user_end_UNWIND_USER_END_UNREADABLE => Some(End::Unreadable),
            bindings::unwind_user_end_UNWIND_USER_END_BUDGET => Some(End::Budget),
            _ => None,
        }
    }
}

/// Gives `read` the current task's user stack, from the same cache as the tracers get it.
///
/// May sleep and take the mmap lock. Fails with [`EINVAL`] in a task that has no user stack.
pub fn with_current_stack<R>(read: impl FnOnce(&Stack<'_>) -> R) -> Result<R> {
    let mut trace = bindings::unwind_stacktrace::default();
    // SAFETY: `trace` is valid for writes.
    to_result(unsafe { bindings::unwind_user_faultable(&mut trace) })?;
    // SAFETY: It was just filled, and `read` cannot keep the reference.
    Ok(read(&unsafe { Stack::new(&trace) }))
}

/// Receives the stacks that its [`Registration`] requested.
pub trait Tracer: Send + Sync + 'static {
    /// Called in the task, once for each kernel entry in which the tracer made a request.
    ///
    /// May sleep, but dropping any [`Registration`] waits for it, so it must not drop one. In
    /// `execve` it can run under `cred_guard_mutex` and `exec_update_lock`, and must take neither.
    fn stack_ready(&self, stack: &Stack<'_>, cookie: Cookie);
}

struct Registered<T> {
    work: Opaque<bindings::unwind_work>,
    tracer: T,
}

/// A registered [`Tracer`], which it dereferences to. Once it is dropped, which may sleep, no call
/// is running or will run. A module must drop its registrations, not leak them, before it is
/// unloaded.
///
/// # Invariants
///
/// The pointer came from [`KBox::into_raw`] and is owned by this value. Its `work` is
/// registered with [`Registration::callback`].
pub struct Registration<T: Tracer>(*mut Registered<T>);

// SAFETY: `T` is `Send`, and a registration can be cancelled from any task.
unsafe impl<T: Tracer> Send for Registration<T> {}
// SAFETY: `T` is `Sync`, and requests can be made from any number of tasks at once.
unsafe impl<T: Tracer> Sync for Registration<T> {}

impl<T: Tracer> Registration<T> {
    /// Registers `tracer`. Fails with [`EBUSY`] if there are 62 already.
    pub fn new(tracer: T) -> Result<Self> {
        let work = Opaque::new(bindings::unwind_work::default());
        let raw = KBox::into_raw(KBox::new(Registered { work, tracer }, GFP_KERNEL)?);
        // SAFETY: `raw` is valid. The field's pointer is derived from it without a reference in
        // between, so that `callback` can get back to the whole.
        let work = Opaque::cast_into(unsafe { &raw const (*raw).work });
        // SAFETY: `work` stays at this address until `drop` has cancelled it.
        let status = unsafe { bindings::unwind_deferred_init(work, Some(Self::callback)) };
        if let Err(error) = to_result(status) {
            // SAFETY: It came from `into_raw` above, and the unwinder did not keep it.
            drop(unsafe { KBox::from_raw(raw) });
            return Err(error);
        }
        // INVARIANT: Allocated and registered above.
        Ok(Self(raw))
    }

    fn registered(&self) -> &Registered<T> {
        // SAFETY: By the invariant it is valid while `self` lives, and it is only ever shared.
        unsafe { &*self.0 }
    }

    /// Asks for the current task's user stack.
    ///
    /// Takes no lock, does not allocate, and is safe in any context, NMIs included. Fails with
    /// [`EINVAL`] in a kernel thread, a user worker or an exiting task.
    pub fn request(&self) -> Result<Request> {
        let mut cookie = 0;
        // SAFETY: By the invariant the work is registered; `cookie` is valid for writes.
        let status =
            unsafe { bindings::unwind_deferred_request(self.registered().work.get(), &mut cookie) };
        to_result(status)?;
        Ok(match status {
            0 => Request::Queued(Cookie(cookie)),
            _ => Request::Repeated(Cookie(cookie)),
        })
    }

    /// # Safety
    ///
    /// Only for the unwinder to call, with the work that [`Registration::new`] gave it.
    unsafe extern "C" fn callback(
        work: *mut bindings::unwind_work,
        trace: *mut bindings::unwind_stacktrace,
        cookie: u64,
    ) {
        // SAFETY: `work` is the field of a `Registered<T>`.
        let registered = unsafe { container_of!(Opaque::cast_from(work), Registered<T>, work) };
        // SAFETY: `drop` frees it only after the cancel, which waits for this call.
        let tracer = unsafe { &(*registered).tracer };
        // SAFETY: The unwinder passes a valid trace.
        let trace = unsafe { &*trace };
        // SAFETY: It is the current task's, and `stack` ends with this call.
        let stack = unsafe { Stack::new(trace) };
        tracer.stack_ready(&stack, Cookie(cookie));
    }
}

impl<T: Tracer> Deref for Registration<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.registered().tracer
    }
}

impl<T: Tracer> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the work is registered.
        unsafe { bindings::unwind_deferred_cancel(self.registered().work.get()) };
        // SAFETY: By the invariant it came from `into_raw`, and after the cancel nothing uses it.
        drop(unsafe { KBox::from_raw(self.0) });
    }
}
