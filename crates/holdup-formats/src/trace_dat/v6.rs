//! Version 6: the parts follow one another, and nothing is compressed.

use super::contents::{CLOCKS, Contents, Stream};
use crate::ReadError;
use crate::source::Source;

const INSTANCE: u64 = 3;

pub fn read_descriptions(file: &mut Source<'_>) -> Result<Contents, ReadError> {
    let mut contents = Contents::default();
    contents.read_page_header(file)?;
    contents.read_system("ftrace", file)?;
    contents.read_systems(file)?;
    contents.kallsyms = file.counted(4)?;
    contents.printk_formats = file.counted(4)?;
    Ok(contents)
}

pub fn read(mut file: Source<'_>, page_size: u64) -> Result<Contents, ReadError> {
    let mut contents = read_descriptions(&mut file)?;
    contents.comms = file.counted(8)?;
    let cpus = file.uint(4)? as u32;

    let mut buffers = Vec::new();
    if { file }.string()? == "options  " {
        file.string()?;
        while let id @ 1.. = file.uint(2)? {
            let (start, data) = (file.at, file.counted(4)?);
            contents.read_option(id, &data, &file);
            if id == INSTANCE {
                let mut option = file.part(&data, start);
                buffers.push((option.uint(8)?, option.string()?));
            }
        }
    }
    let buffer = |mut from: Source<'_>, instance: String, contents: &mut Contents| {
        let stream = Stream { instance, cpu: 0, offset: 0, size: 0, page_size, packing: None };
        if { from }.string()? == "latency  " {
            from.string()?;
            return contents
                .add_text(Stream { offset: from.at, size: from.left(), ..stream }, &from);
        }
        from.expect("flyrecord")?;
        (0..cpus).try_for_each(|cpu| {
            let (offset, size) = (from.uint(8)?, from.uint(8)?);
            contents.add_stream(Stream { cpu, offset, size, ..stream.clone() }, &from)
        })?;
        // Older versions of trace-cmd leave the option empty, and list the clocks only here.
        if let Ok(length @ 1..=4096) = from.uint(8)
            && let Ok(clocks) = from.take(length)
            && clocks.contains(&b'[')
        {
            contents.read_option(CLOCKS, &clocks, &from);
        }
        Ok(())
    };
    buffer(file, String::new(), &mut contents)?;
    for (offset, instance) in buffers {
        match buffer(file.seek(offset), instance, &mut contents) {
            Err(ReadError::Cut { .. }) => contents.cut = true,
            result => result?,
        }
    }
    Ok(contents)
}
