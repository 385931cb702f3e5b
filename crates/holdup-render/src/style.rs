//! The few styles of text reports. Write `{STRONG}text{STRONG:#}`; the output strips them off a terminal.

use anstyle::{AnsiColor, Style};

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
