// SPDX-License-Identifier: GPL-2.0

//! One stack for each kernel entry, shared by all tracers.
//!
//! To follow a request, read `c_api`, the core's `entry`, and `task`, which calls `walk`.

mod c_api;
mod early;
pub(crate) mod task;
mod tracers;
