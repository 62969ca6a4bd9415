// SPDX-License-Identifier: MIT
//! Reads recordings: a `perf.data` in any of its forms, ftrace text, pprof or folded stacks.

mod named;
mod perf_data;
mod perf_header;
mod perf_stream;
mod source;
mod trace_text;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{anyhow, bail, ensure, Result};

use crate::text::printable;
use crate::{Mode, Session, Stop};
pub use source::Extent;
use source::{Interruptible, BUFFER_BYTES};

/// Feeds the recording at `path` to `session`, and finishes it. `-` is standard input.
pub fn read(path: &Path, session: &mut Session, stop: &Stop) -> Result<Extent> {
    let name = match path == Path::new("-") {
        true => "standard input".into(),
        false => printable(path.as_os_str().as_encoded_bytes()),
    };
    let extent = match path.is_dir() {
        true => read_directory(path, session, stop),
        false => open(path).and_then(|file| read_file(file, session, stop)),
    };
    session.finish(None);
    match extent.map_err(|error| anyhow!("{name}: {error:#}"))? {
        Extent::Partial(problem) if !stop.requested() => {
            Ok(Extent::Partial(format!("{name}: {problem}")))
        }
        _ => Ok(Extent::Complete),
    }
}

fn open(path: &Path) -> Result<File> {
    if path == Path::new("-") {
        return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    // A named pipe would otherwise wait for its writer where Ctrl-C cannot reach.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path);
    file.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            anyhow!("permission denied; read it as its owner, or chown it")
        }
        _ => anyhow!("{error}; name a perf.data or a saved ftrace `trace` file with -i"),
    })
}

/// `perf record --threads` leaves the header in `data`, and samples in `data.0` and so on.
fn read_directory(path: &Path, session: &mut Session, stop: &Stop) -> Result<Extent> {
    let header = path.join("data");
    ensure!(
        header.is_file(),
        "is a directory, and not one of `perf record --threads`; name a file"
    );
    let names = (0..).map(|number| path.join(format!("data.{number}")));
    let parts: Result<Vec<_>> = names
        .take_while(|part| part.is_file())
        .map(|part| open(&part))
        .collect();
    perf_data::read_file(&open(&header)?, &parts?, session, stop)
}

fn read_file(file: File, session: &mut Session, stop: &Stop) -> Result<Extent> {
    let is_seekable = file.metadata()?.is_file();
    let mut input = Interruptible::new(&file, stop, is_seekable);
    let start = first_bytes(&mut input)?;
    if start.starts_with(&[0x1f, 0x8b]) {
        let (copy, result) = spool(flate2::read::MultiGzDecoder::new(
            Cursor::new(start).chain(input),
        ))?;
        return read_stream(first_bytes(&copy)?, &copy, Some(&copy), session, stop).map(|extent| {
            match result {
                Ok(()) => extent,
                Err(error) => Extent::Partial(format!(
                    "its gzip data is cut off or damaged ({error}); copy it again"
                )),
            }
        });
    }
    read_stream(start, input, is_seekable.then_some(&file), session, stop)
}

fn read_stream(
    start: Vec<u8>,
    rest: impl Read,
    file: Option<&File>,
    session: &mut Session,
    stop: &Stop,
) -> Result<Extent> {
    let input = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(&start).chain(rest));
    match &start[..] {
        [] => bail!("is empty; record again, and let the recorder finish"),
        [b'P', b'E', b'R', b'F', b'I', b'L', b'E', b'2', size @ ..]
            if size == perf_header::PIPE_SIZE =>
        {
            perf_data::read_pipe(input, session)
        }
        [b'P', b'E', b'R', b'F', b'I', b'L', b'E', b'2', ..] => match file {
            Some(file) => perf_data::read_file(file, &[], session, stop),
            None => perf_data::read_file(&spool(input)?.0, &[], session, stop),
        },
        [b'2', b'E', b'L', b'I', ..] => {
            bail!("is from a big-endian machine; read it with `perf script`")
        }
        [0x17, 0x08, 0x44, ..] => {
            bail!("is a trace.dat; use `trace-cmd report FILE | ustack report -i -`")
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            bail!("is packed with zstd; use `zstdcat FILE | ustack report -i -`")
        }
        [0xfd, b'7', b'z', b'X', ..] => {
            bail!("is packed with xz; use `xzcat FILE | ustack report -i -`")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            bail!("is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`")
        }
        _ if session.mode != Mode::Count => {
            bail!("is not a perf.data, which waits are read from; make one with `perf record`")
        }
        // The first sample type: a short message that starts with its name.
        [0x0a, 2..=12, 0x08, ..] => named::read_pprof(input, session),
        _ => read_text(input, session),
    }
}

fn read_text(mut input: impl BufRead, session: &mut Session) -> Result<Extent> {
    let mut start = Vec::new();
    input
        .by_ref()
        .take(BUFFER_BYTES as u64)
        .read_until(b'\n', &mut start)?;
    // A trace event can end in a number too.
    let is_folded = named::folded_line(&start).is_some()
        && ustack_trace_text::read(&start[..], drop)?.unknown_lines != 0;
    let input = Cursor::new(start).chain(input);
    match is_folded {
        true => named::read_folded(input, session),
        false => trace_text::read(input, session),
    }
}

fn first_bytes(input: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(16).read_to_end(&mut start).map(|_| start)
}

/// Copies as much of `input` as can be read into a file, in which one can seek.
fn spool(mut input: impl Read) -> Result<(File, io::Result<()>)> {
    let mut file =
        tempfile::tempfile().map_err(|error| anyhow!("no temporary file: {error}; set TMPDIR"))?;
    let result = io::copy(&mut input, &mut file).map(drop);
    if result
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::StorageFull)
    {
        bail!("no room for a temporary copy; set TMPDIR");
    }
    file.rewind()?;
    Ok((file, result))
}
