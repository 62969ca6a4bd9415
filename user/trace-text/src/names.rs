// SPDX-License-Identifier: MIT
//! The files that a trace names once, and then gives by number.

use std::collections::HashMap;

use crate::event::Frame;
use crate::line;

/// For each number, the frame that named it.
#[derive(Default)]
pub(crate) struct Names(HashMap<u64, Frame>);

impl Names {
    /// Reads a frame of any form.
    pub fn frame(&mut self, text: &[u8]) -> Option<Frame> {
        let Some((number, rest)) = line::file_number(text) else {
            return line::user_frame(text);
        };
        if let Some(spelled) = rest.strip_prefix(b"=") {
            let frame = line::user_frame(spelled)?;
            self.0.insert(number, frame.clone());
            return Some(frame);
        }
        let bare = rest.strip_suffix(b" id").unwrap_or(rest);
        let Frame::File { offset, .. } = line::user_frame(bare)? else {
            return None;
        };
        let (path, build_id) = match self.0.get(&number) {
            Some(Frame::File { path, build_id, .. }) => (path.clone(), build_id.clone()),
            _ => (
                format!("[overwritten name {number:x}]").into_bytes().into(),
                None,
            ),
        };
        Some(Frame::File {
            path,
            offset,
            build_id,
        })
    }
}
