//! Flame graphs as SVG. A waker's frames stand on the sleeper's, in another colour.

use std::hash::BuildHasher;
use std::io::{self, Write};

use holdup_model::Unit;
use inferno::flamegraph::color::{BasicPalette, Color, PaletteMap};
use inferno::flamegraph::{self, Options, Palette};
use rustc_hash::FxBuildHasher;

use crate::Weighted;
use crate::folded::{self, Part, SPACE_MARK, WAKER_MARK};

/// The flame graph convention for a waker's frame. It is not drawn.
const WAKER_SUFFIX: &str = "_[w]";

pub(crate) fn write(weighted: &Weighted<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = folded::lines(weighted, annotated);
    lines.retain(|&(value, _)| value > 0);
    if lines.is_empty() {
        return nothing_to_draw(weighted.title, out);
    }
    let mut colours = PaletteMap::default();
    for field in lines.iter().flat_map(|(_, line)| line.split(';')) {
        if field.ends_with(WAKER_SUFFIX) {
            colours.insert(field, waker_colour(field));
        }
    }
    let mut options = Options::default();
    if weighted.profile.rows.iter().any(|row| row.waker.is_some()) {
        options.colors = Palette::Basic(BasicPalette::Io);
        options.subtitle = Some("Blue: the thread that waited. Green: what woke it.".to_owned());
        for mark in [WAKER_MARK, SPACE_MARK] {
            colours.insert(mark, Color { r: 160, g: 160, b: 160 });
        }
    }
    if weighted.profile.unit == Unit::Nanoseconds {
        options.count_name = "us".to_owned();
    }
    options.title = weighted.title.to_owned();
    options.deterministic = true;
    options.palette_map = Some(&mut colours);
    let lines: Vec<_> = lines.into_iter().map(|(value, line)| format!("{line} {value}")).collect();
    draw(&mut options, &lines, out)
}

/// inferno's script works out the share of the matches only when a search is made. This one does
/// so again after each zoom.
const RECOUNT_MATCHES: &str = r#"<script type="text/ecmascript">
var last_term, first_search = search;
search = function(term) { last_term = term; first_search(term); };
window.addEventListener("click", function() { if (searching) first_search(last_term); });
</script>"#;

pub(crate) fn draw(
    options: &mut Options<'_>,
    lines: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut svg = Vec::new();
    flamegraph::from_lines(options, lines.iter().map(String::as_str), &mut svg)?;
    let unclosed = svg.trim_ascii_end().strip_suffix(b"</svg>");
    out.write_all(unclosed.ok_or_else(|| io::Error::other("the flame graph has no end"))?)?;
    writeln!(out, "{RECOUNT_MATCHES}</svg>")
}

pub(crate) fn annotated(part: &Part) -> String {
    let mut field = folded::field(&part.name);
    // inferno takes a line that starts with `# ` for a comment, and a last word of digits for a second value.
    if field.starts_with('#') {
        field.replace_range(..1, r"\x23");
    }
    if let Some((before, last)) = field.rsplit_once(' ')
        && last.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        field = format!("{before}\u{a0}{last}");
    }
    field + if part.of_waker { WAKER_SUFFIX } else { "" }
}

fn waker_colour(name: &str) -> Color {
    let shade = (FxBuildHasher.hash_one(name) % 50) as u8;
    Color { r: 60 + shade, g: 180 + shade, b: 120 + shade }
}

pub(crate) fn nothing_to_draw(title: &str, out: &mut dyn Write) -> io::Result<()> {
    let title = title.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let text = format!(r#"<text x="20" y="35">{title}: none was seen.</text>"#);
    writeln!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">{text}</svg>"#)
}
