// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the table tests share with the fuzz targets.

#[path = "../../support/encode.rs"]
pub mod encode;
pub mod file;
pub mod image;
pub mod oracle;
pub mod probe;
