// SPDX-License-Identifier: MIT
//! Tests that need no kernel: records made up here, about programs built here.

mod addresses;
mod aggregation;
mod bad_input;
mod diff;
mod doctor;
mod dump;
mod events;
mod futexes;
mod generated_code;
mod joining;
mod latency;
mod names;
mod outputs;
mod real_machines;
mod recording;
mod runtimes;
mod source_lines;
mod support;
mod unusual_code;
mod views;
mod waits;
mod wall;
