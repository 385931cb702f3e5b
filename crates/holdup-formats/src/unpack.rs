//! Files that were packed whole, known by their ending.

use std::io::{self, Read};
use std::path::Path;

/// What xz may use, which is several times what its strongest preset needs.
const XZ_MEMORY: u64 = 512 << 20;

pub fn is_packed(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ["gz", "xz", "zst"].iter().any(|known| ending == *known))
}

/// The unpacked stream if `path` ends in `.gz`, `.xz` or `.zst`, else the stream itself.
pub fn unpack<'a>(path: &Path, packed: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    use liblzma::stream::{CONCATENATED, Stream};
    Ok(match path.extension().and_then(|ending| ending.to_str()) {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(packed)),
        Some("xz") => {
            let stream = Stream::new_stream_decoder(XZ_MEMORY, CONCATENATED)?;
            Box::new(liblzma::read::XzDecoder::new_stream(packed, stream))
        }
        Some("zst") => Box::new(zstd::Decoder::new(packed)?),
        _ => Box::new(packed),
    })
}
