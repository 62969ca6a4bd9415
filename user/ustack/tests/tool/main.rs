// SPDX-License-Identifier: MIT
//! Tests that need no kernel: records made up here, about programs built here.

mod addresses;
mod aggregation;
mod bad_input;
mod joining;
mod outputs;
mod support;
mod waits;
