//! trace.dat and perf.data, which are read by offset and so must be real files.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, ErrorKind, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail, ensure};
use holdup_formats::perf_data::{self, SymbolFinder};
use holdup_formats::trace_dat::TraceDat;
use holdup_formats::{Kind, ReadError, Record, RecordSink, Survey};
use holdup_model::Loss;

use super::{InputOptions, Progress, kallsyms};

/// A packed file may unpack to this much, and to this many times its own size on top.
const UNPACKED_ALLOWANCE: u64 = 256 << 20;
const UNPACKED_RATIO: u64 = 500;

/// How many records decide the default view.
const SURVEYED: u64 = 30_000;

pub struct Binary {
    size: u64,
    format: Format,
}

enum Format {
    TraceDat(Box<TraceDat>),
    PerfData(File, SymbolFinder),
}

impl Binary {
    pub fn open(kind: Kind, file: File, options: InputOptions<'_>) -> Result<Self> {
        let size = file.metadata()?.len();
        if kind == Kind::PerfData {
            let finder = kallsyms::finder(options.kallsyms)?;
            return Ok(Self { size, format: Format::PerfData(file, finder) });
        }
        let mut dat = TraceDat::open(Box::new(file))?;
        if let Some(name) = options.instance {
            let known = dat.instances();
            ensure!(known.contains(&name), "it has no instance {name:?}, only {known:?}");
            dat.keep_instance(name);
        }
        Ok(Self { size, format: Format::TraceDat(dat.into()) })
    }

    pub fn survey(&mut self) -> Result<Survey> {
        let count = Cell::new(0);
        let mut counted = Counted(Survey::default(), &count);
        let mut pace = |_| {
            if count.get() < SURVEYED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let loss = self.read_paced(&mut counted, &mut pace)?;
        if count.get() == 0
            && counted.0.header.as_ref().is_none_or(|header| header.latency.is_none())
        {
            bail!(
                "the trace is empty: it has no events. {}",
                loss.notes.first().map_or(
                    "Check what was enabled, and that it happened.".into(),
                    holdup_render::notes::words
                )
            );
        }
        Ok(counted.0)
    }

    pub fn read(
        &mut self,
        sink: &mut dyn RecordSink,
        progress: &Progress,
    ) -> Result<Loss, ReadError> {
        progress.start(self.size);
        self.read_paced(sink, &mut |done| progress.reach(done))
    }

    fn read_paced(
        &mut self,
        sink: &mut dyn RecordSink,
        pace: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<Loss, ReadError> {
        match &mut self.format {
            Format::TraceDat(dat) => dat.read(sink, pace),
            Format::PerfData(file, finder) => perf_data::read(file, finder.clone(), sink, pace),
        }
    }
}

struct Counted<'a>(Survey, &'a Cell<u64>);

impl RecordSink for Counted<'_> {
    fn header(&mut self, header: &holdup_formats::Header) {
        self.0.header(header);
    }

    fn record(&mut self, record: &Record<'_>) {
        self.0.record(record);
        self.1.set(self.0.records);
    }
}

/// Copies a stream to a temporary file that has no name. `packed` counts the bytes that it came from.
pub fn spool(stream: &mut dyn BufRead, packed: &Cell<u64>) -> Result<File> {
    let failure = "cannot write a temporary copy; TMPDIR says where it goes";
    let (mut file, mut size) = (tempfile::tempfile().context(failure)?, 0);
    loop {
        let chunk = match stream.fill_buf() {
            Ok([]) => return Ok(file),
            // The reader finds the copy cut, and says so.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(file),
            chunk => chunk?,
        };
        file.write_all(chunk).context(failure)?;
        let length = chunk.len();
        stream.consume(length);
        size += length as u64;
        ensure!(
            size <= UNPACKED_ALLOWANCE + UNPACKED_RATIO * packed.get(),
            "it unpacks to over {UNPACKED_RATIO} times its size, which is the limit; unpack it yourself if that is right"
        );
    }
}
