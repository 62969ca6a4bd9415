// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the table readers. They need the build root's compilers and libraries.

mod assemble;
mod build_id;
mod elf;
mod entries;
mod exits;
mod expressions;
mod index;
mod instructions;
mod mutations;
mod programs;
mod real_files;
mod sframe;
mod support;
