// SPDX-License-Identifier: GPL-2.0
//! perf, two ways: the stock tool, and its ABI used directly.

mod record;
mod ring;
mod script;

pub use perf_event_open_sys::bindings::perf_event_attr as Attribute;
pub use record::{Record, Recording};
pub use ring::{deferring_attribute, timer_attribute, tracepoint_attribute, Ring, RingRecord};
pub use script::{Sample, END_EVENT};
