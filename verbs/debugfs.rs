// SPDX-License-Identifier: GPL-2.0

//! An adapter's files in debugfs.

use crate::{
    adapter::{Adapter, Kind},
    mm, sys,
    wr::{cmd::Counter, codes::ImageType, flash::MAX_SERIAL},
};
use kernel::{
    debugfs::Scope,
    fmt::{self, Formatter},
    prelude::*,
    str::BStr,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    uaccess::UserSliceReader,
};

struct Files {
    adapter: Arc<Adapter>,
    /// The key that `stag` describes.
    stag: Atomic<u32>,
}

/// Removes the files on drop.
pub(crate) struct Debugfs {
    _scope: Pin<KBox<Scope<Files>>>,
}

impl Debugfs {
    pub(crate) fn new(adapter: &Arc<Adapter>) -> Result<Self> {
        let root = sys::debugfs::Root::get()?;
        let files = Files {
            adapter: adapter.clone(),
            stag: Atomic::new(0),
        };
        let scope = root.scope(
            files,
            adapter.function().device().as_ref().name(),
            |files, dir| {
                dir.read_callback_file(c"objects", files, &Files::objects);
                dir.read_callback_file(c"console", files, &Files::console);
                if !files.adapter.is_roce() {
                    dir.read_callback_file(c"addresses", files, &Files::addresses);
                }
                dir.read_write_callback_file(c"stag", files, &Files::stag, &Files::select_stag);
                dir.read_write_callback_file(c"serial", files, &Files::serial, &Files::set_serial);
            },
        );
        Ok(Self {
            _scope: KBox::pin_init(scope, GFP_KERNEL)?,
        })
    }
}

/// Shows an answer of the adapter's, or why there is none.
fn show<T>(
    f: &mut Formatter<'_>,
    answer: Result<T>,
    write: impl FnOnce(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    match answer {
        Ok(answer) => write(f, answer),
        Err(error) => writeln!(f, "error {error:?}"),
    }
}

/// What was written to a file, without its newline.
fn line<'a>(reader: &mut UserSliceReader, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let text = buffer.get_mut(..reader.len()).ok_or(EINVAL)?;
    reader.read_slice(text)?;
    Ok(text.strip_suffix(b"\n").unwrap_or(text))
}

impl Files {
    fn objects(&self, f: &mut Formatter<'_>) -> fmt::Result {
        show(f, self.adapter.statistics(), |f, statistics| {
            let count = |counter: Counter| statistics.counters[usize::from(counter.get())];
            for (kind, name, counter) in Kind::ALL {
                writeln!(f, "{name} {} {}", self.adapter.owned(kind), count(counter))?;
            }
            writeln!(f, "connections - {}", count(Counter::CONNECTIONS))
        })
    }

    fn console(&self, f: &mut Formatter<'_>) -> fmt::Result {
        show(f, self.adapter.dump(), |f, (text, truncated)| {
            for line in text
                .split(|&byte| byte == b'\n')
                .filter(|line| !line.is_empty())
            {
                f.write_fmt(fmt!("{}\n", BStr::from_bytes(line)))?;
            }
            f.write_str(if truncated { "(truncated)\n" } else { "" })
        })
    }

    fn addresses(&self, f: &mut Formatter<'_>) -> fmt::Result {
        show(f, self.adapter.addresses(), |f, prefixes| {
            let mut valid = prefixes
                .iter()
                .filter_map(|prefix| Some((prefix.address.get()?, prefix.length)));
            valid.try_for_each(|(address, length)| writeln!(f, "{}/{length}", address.ip()))
        })
    }

    fn stag(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let stag = self.stag.load(Relaxed).into();
        if let Ok(mr) = mm::query_region(&self.adapter, stag) {
            write!(f, "region pd {} flags {:#x} ", mr.pd_id, mr.flags)?;
            return writeln!(
                f,
                "address {:#x} length {} pages {}",
                mr.va, mr.length, mr.pbl_depth
            );
        }
        show(f, mm::query_window(&self.adapter, stag), |f, mw| {
            write!(f, "window pd {} flags {:#x} ", mw.pd_id, mw.flags)?;
            writeln!(
                f,
                "address {:#x} length {} region {:#x}",
                mw.va, mw.length, mw.region
            )
        })
    }

    fn select_stag(&self, reader: &mut UserSliceReader) -> Result {
        let mut buffer = [0; 16];
        let text = core::str::from_utf8(line(reader, &mut buffer)?)?;
        let stag = u32::from_str_radix(text.trim_start_matches("0x"), 16).map_err(|_| EINVAL)?;
        self.stag.store(stag, Relaxed);
        Ok(())
    }

    fn serial(&self, f: &mut Formatter<'_>) -> fmt::Result {
        show(f, self.adapter.query(), |f, reply| {
            let serial = reply
                .serial
                .split(|&byte| byte == 0)
                .next()
                .unwrap_or_default();
            f.write_fmt(fmt!("{}\n", BStr::from_bytes(serial)))
        })
    }

    fn set_serial(&self, reader: &mut UserSliceReader) -> Result {
        self.adapter
            .write_flash(ImageType::VPD, line(reader, &mut [0; MAX_SERIAL + 1])?)
    }
}
