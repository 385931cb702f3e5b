//! Any report as one HTML page that needs no network.
//!
//! The page is a fixed shell around one JSON value. Foreign text reaches it only inside that
//! value, and the scripts only ever set it as text.

mod data;

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::Report;

const SHELL: &str = include_str!("../../page/shell.html");
const STYLE: &str = include_str!("../../page/style.css");
/// Modules, each after those that it imports. They go in as one, so their names must not clash.
const SCRIPTS: &[&str] = &[
    include_str!("../../page/dom.js"),
    include_str!("../../page/fragment.js"),
    include_str!("../../page/copy.js"),
    include_str!("../../page/canvas.js"),
    include_str!("../../page/cell.js"),
    include_str!("../../page/table.js"),
    include_str!("../../page/flame.js"),
    include_str!("../../page/spans.js"),
    include_str!("../../page/timeline.js"),
    include_str!("../../page/why.js"),
    include_str!("../../page/hangs.js"),
    include_str!("../../page/latency.js"),
    include_str!("../../page/requests.js"),
    include_str!("../../page/main.js"),
];

pub(crate) fn write(report: &dyn Report, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{SHELL}<style>\n{STYLE}</style>\n<script id=\"data\" type=\"application/json\">")?;
    data::Page::of(report)?.serialize(&mut Serializer::with_formatter(&mut *out, InScript))?;
    writeln!(out, "</script>\n<script type=\"module\">")?;
    let lines = SCRIPTS.iter().flat_map(|script| script.lines());
    for line in lines.filter(|line| !line.starts_with("import ")) {
        writeln!(out, "{}", line.strip_prefix("export ").unwrap_or(line))?;
    }
    writeln!(out, "</script>")
}

/// JSON without a `<`, which could end the script element around it.
struct InScript;

impl Formatter for InScript {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(text.replace('<', r"\u003c").as_bytes())
    }
}
