//! Taking a trace out of what it was packed in, which is known by its first bytes.

mod systrace;

use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use liblzma::stream::{CONCATENATED, Stream};

/// What xz may use, which is several times what its strongest preset needs.
const XZ_MEMORY: u64 = 512 << 20;
/// How much of a stream says what it is packed in.
const PEEK: u64 = 16 << 10;
/// A packed file may be packed again for its journey. An archive that holds itself never ends.
const MAX_LAYERS: usize = 4;

pub struct Unpacked<'a> {
    pub stream: Box<dyn Read + 'a>,
    /// Whether anything had to be taken off, so that offsets in the stream are not the file's.
    pub was_packed: bool,
}

/// Undoes gzip, xz and zstd, systrace's and atrace's wrappings, and UTF-16.
pub fn unpack<'a>(packed: impl Read + 'a) -> io::Result<Unpacked<'a>> {
    let mut stream: Box<dyn Read + 'a> = Box::new(packed);
    for layers in 0..=MAX_LAYERS {
        let mut rest = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(stream);
        let start = head(&mut rest, PEEK)?;
        let mut whole = io::Cursor::new(start.clone()).chain(rest);
        stream = match start[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                let decoder = Stream::new_stream_decoder(XZ_MEMORY, CONCATENATED)?;
                Box::new(liblzma::read::XzDecoder::new_stream(whole, decoder))
            }
            // The second is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::new(whole)?)
            }
            _ if let Some(offset) = systrace::zlib_offset(&start) => {
                whole.get_mut().0.set_position(offset as u64);
                Box::new(flate2::read::ZlibDecoder::new(whole))
            }
            _ if let Some(wrapping) = systrace::Wrapping::of(&start) => {
                Box::new(systrace::Text::new(wrapping, BufReader::new(whole)))
            }
            _ => return Ok(Unpacked { stream: Box::new(whole), was_packed: layers > 0 }),
        };
    }
    Err(io::Error::other(format!("it is packed more than {MAX_LAYERS} times; unpack it yourself")))
}

/// The first bytes of a stream. One that is cut fails again when it is read on, and its reader says so.
pub fn head(stream: &mut dyn Read, length: u64) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    match stream.take(length).read_to_end(&mut head) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof || head.is_empty() => Err(error),
        _ => Ok(head),
    }
}
