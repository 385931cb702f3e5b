//! The threads of a cause's chain, a line each or all in one.

use holdup_analysis::why::{Cause, Detail, WaitedOn};
use holdup_model::{StackId, Stacks};

use super::place::{self, shorten};
use super::text::{WIDTH, percent, share};
use super::{object, title};
use crate::style::FAINT;

/// Where a chain's lines start.
pub(crate) const INDENT: usize = 8;
const LINKS: usize = 6;

/// A long chain's two ends, around the number of links that are left out.
fn ends(length: usize) -> impl Iterator<Item = Result<usize, usize>> {
    let hidden = if length > LINKS { length - (LINKS - 1) } else { 0 };
    let head = if hidden > 0 { 2 } else { length };
    (0..head)
        .map(Ok)
        .chain((hidden > 0).then_some(Err(hidden)))
        .chain((head + hidden..length).map(Ok))
}

pub(crate) fn route(cause: &Cause) -> String {
    let name =
        |link: Result<usize, _>| link.map_or("...".into(), |at| cause.chain[at].comm.to_string());
    ends(cause.chain.len()).map(name).collect::<Vec<_>>().join(" -> ")
}

/// One line a thread. None where they would only repeat the title.
pub(crate) fn lines(cause: &Cause, stacks: &Stacks) -> Vec<String> {
    if cause.chain.len() == 1 && cause.end().stack == StackId::EMPTY {
        return Vec::new();
    }
    let name = |at: usize| {
        let id =
            cause.chain[at].tid.filter(|_| at > 0).map(|tid| format!(" {tid}")).unwrap_or_default();
        format!("{}{}{id}", if at == 0 { "" } else { "-> " }, cause.chain[at].comm)
    };
    let shown = || ends(cause.chain.len());
    let width = shown().flatten().map(|at| name(at).chars().count()).max().unwrap_or(0);
    let room = WIDTH.saturating_sub(INDENT + width + 2);
    let mut lines = Vec::new();
    for link in shown() {
        let at = match link {
            Ok(at) => at,
            Err(hidden) => {
                lines.push(format!("-> {FAINT}{hidden} more threads{FAINT:#}"));
                continue;
            }
        };
        let doing = place::doing(cause, at, stacks, room);
        // The title has the last link's object.
        match cause.chain[at].on.as_ref().filter(|_| at + 1 < cause.chain.len()).map(object::phrase)
        {
            Some(on) if doing.chars().count() + ", ".len() + on.chars().count() <= room => {
                lines.push(format!("{:width$}  {doing}, {on}", name(at)));
            }
            on => {
                lines.push(format!("{:width$}  {doing}", name(at)));
                // An inode's or a child's number is not worth a line of its own.
                let is_named = cause.chain[at].on.as_ref().is_some_and(WaitedOn::has_lasting_name);
                lines.extend(on.filter(|_| is_named).map(|on| format!("{:width$}  {on}", "")));
            }
        }
        let is_titled = at + 1 < cause.chain.len() && place::is_title(&cause.chain[at]);
        if let Some(title) = place::own_command(cause, at).filter(|_| is_titled) {
            lines.push(format!(
                "{:width$}  {FAINT}{}{FAINT:#}",
                "",
                shorten(&format!("$ {title}"), room)
            ));
        }
    }
    if let Some(by) = cause
        .by
        .as_ref()
        .filter(|by| cause.detail == Some(Detail::Late) && by.stack != StackId::EMPTY)
    {
        let thread = by.tid.map(|tid| format!("tid {tid}")).unwrap_or_default();
        lines.push(format!(
            "{thread:width$}  has interrupts off in {}",
            place::kernel(stacks, by.stack, room.saturating_sub(22))
        ));
    }
    if let Some(command) = place::own_command(cause, cause.chain.len() - 1)
        .filter(|_| title::process_title(cause).is_none())
    {
        lines.push(format!(
            "{:width$}  {FAINT}{}{FAINT:#}",
            "",
            shorten(&format!("$ {command}"), room)
        ));
    }
    let named = place::innermost(stacks, cause.end().stack);
    if let Some((function, time)) = cause.hottest.first()
        && percent(*time, cause.time) >= 30
        && named.as_deref() != Some(place::without_parameters(&function.to_string()))
    {
        let (part, function) = (share(*time, cause.time), shorten(&function.to_string(), 60));
        lines.push(format!("{:width$}  {FAINT}{part} of that is in {function}{FAINT:#}", ""));
    }
    lines
}
