//! A stack in a line: the call that waits, then the user's own frames, innermost first.

use holdup_analysis::why::{Cause, CauseKind, Detail, Link, Owner};
use holdup_model::{CommandLine, Frame, FrameRole, Name, Space, StackId, Stacks};

pub(super) const CALLED_BY: &str = " < ";
/// Longer names, as C++ and Rust have them, lose their middle.
const WIDEST_FUNCTION: usize = 56;

pub(super) fn shorten(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.to_owned();
    }
    let tail = width.saturating_sub(3) * 2 / 3;
    let head: String = text.chars().take(width.saturating_sub(3) - tail).collect();
    head + "..." + &text.chars().skip(length - tail).collect::<String>()
}

fn function(frame: &Frame<'_>) -> String {
    let whole = frame.function_or_module().to_string();
    match without_parameters(&whole) {
        name if name.len() > WIDEST_FUNCTION => shorten(&without_types(name), WIDEST_FUNCTION),
        name => name.to_owned(),
    }
}

/// `<db::Store<T> as Get>::get::<u8>` is `db::Store::get`.
fn without_types(name: &str) -> String {
    let is_qualified = name.starts_with('<');
    let (mut plain, mut depth, mut in_trait) = (String::new(), -i32::from(is_qualified), false);
    let mut in_first = is_qualified;
    for (at, c) in name.char_indices() {
        match c {
            '<' => depth += 1,
            '>' if name[..at].ends_with('-') => {}
            '>' if depth == 0 && in_first => (in_first, in_trait) = (false, false),
            '>' => depth -= 1,
            _ if depth == 0 && in_first && name[at..].starts_with(" as ") => in_trait = true,
            _ if depth == 0 && !in_trait => plain.push(c),
            _ => {}
        }
    }
    // An operator's brackets do not pair up.
    if depth == 0 { plain.replace("::::", "::").trim_end_matches("::").into() } else { name.into() }
}

/// `Db::get(int) const` is `Db::get`.
pub(super) fn without_parameters(name: &str) -> &str {
    let Some(rest) = name.trim_end_matches(" const").strip_suffix(')') else { return name };
    let mut depth = 1;
    let opening = rest.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    opening.filter(|&at| at > 0).map_or(name, |at| &name[..at])
}

fn with_line(frame: &Frame<'_>) -> String {
    let source = frame.symbol.and_then(|symbol| Some((symbol.file.as_ref()?, symbol.line?)));
    let name = function(frame) + frame.mark();
    match source.filter(|_| Owner::User.owns(frame)) {
        Some((path, line)) => {
            let file = Name::from(path.as_str().rsplit('/').next().unwrap_or_default());
            format!("{name} ({file}:{line})")
        }
        None => name,
    }
}

fn is_scheduler(frame: &Frame<'_>) -> bool {
    let name = frame.function();
    frame.location.space == Space::Kernel
        && [FrameRole::Scheduler, FrameRole::Tracer].iter().any(|role| role.has(name.as_str()))
}

/// The frames worth reading, innermost first.
fn telling(stacks: &Stacks, stack: StackId) -> Vec<Frame<'_>> {
    let all: Vec<_> = stacks.frames(stack).rev().skip_while(is_scheduler).collect();
    let owner = Owner::best(all.iter().copied());
    let is_own = |frame: &Frame<'_>| owner.owns(frame);
    let Some(own) = all.iter().position(is_own) else {
        if all.iter().any(Frame::is_python) {
            return all.into_iter().filter(Frame::is_python).collect();
        }
        return all.into_iter().filter(|frame| frame.function().as_str() != "_start").collect();
    };
    let is_a_call = |frame: &&Frame<'_>| {
        frame.symbol.is_some()
            && frame.location.gap.is_none()
            && frame.location.space == Space::User
    };
    // What an interpreter does between a script's line and its call says nothing.
    let call = all[..own].iter().rfind(|frame| !Owner::Interpreter.owns(frame)).filter(is_a_call);
    let mut kept: Vec<_> = all[own..].iter().copied().filter(is_own).collect();
    // A stripped program's offsets are for a debugger. Its module is named only if nothing else is.
    let is_named = |frame: &Frame<'_>| frame.symbol.is_some();
    if kept.iter().any(is_named) {
        kept.retain(is_named);
    } else {
        kept.truncate(1);
    }
    kept.drain(..wrappers(&kept));
    call.copied().into_iter().chain(kept).collect()
}

/// How many of the innermost frames only pass a wait on. The outermost of a run of such functions
/// says what the wait is for, as `XactLockTableWait` does above `ProcSleep` and `WaitLatch`.
fn wrappers(frames: &[Frame<'_>]) -> usize {
    const WAITING: [&str; 7] = ["wait", "sleep", "poll", "park", "lock", "futex", "select"];
    /// These say nothing even where no other such function calls them.
    const MEANINGLESS: [&str; 5] =
        ["WaitEventSetWait", "WaitLatch", "Curl_poll", "uv__io_poll", "aeApiPoll"];
    let waits = |frame: &&Frame<'_>| {
        let name = function(frame).to_lowercase();
        WAITING.iter().any(|word| name.contains(word))
    };
    let run = frames.iter().take_while(waits).count();
    let meaningless =
        frames.iter().take_while(|frame| MEANINGLESS.contains(&frame.function().as_str())).count();
    // Two such functions may well both be the user's own.
    let passed_on = if run >= 3 { run - 1 } else { 0 };
    passed_on.max(meaningless).min(frames.len().saturating_sub(1))
}

/// The function to name in a title.
pub(crate) fn innermost(stacks: &Stacks, stack: StackId) -> Option<String> {
    let frames = telling(stacks, stack);
    let owner = Owner::best(frames.iter().copied());
    let named = frames.iter().find(|frame| owner.owns(frame) && frame.symbol.is_some());
    named.or(frames.first()).map(function)
}

/// Every telling frame, after the kernel function that sleeps.
pub(super) fn in_full(stacks: &Stacks, stack: StackId) -> Vec<String> {
    let frames = telling(stacks, stack);
    let is_kernel = |frame: &Frame<'_>| frame.location.space == Space::Kernel;
    let sleeps_in = stacks.frames(stack).rev().find(|frame| !is_scheduler(frame));
    let kernel =
        sleeps_in.filter(|frame| is_kernel(frame) && !frames.first().is_some_and(is_kernel));
    kernel.iter().chain(&frames).map(with_line).collect()
}

/// As many frames as fit, and at least the first of the user's own.
pub(super) fn brief(stacks: &Stacks, stack: StackId, width: usize) -> String {
    let mut line = String::new();
    let frames = telling(stacks, stack);
    let owner = Owner::best(frames.iter().copied());
    let needed = frames.iter().position(|frame| owner.owns(frame)).map_or(1, |own| own + 1);
    for (index, frame) in frames.iter().enumerate() {
        let text = with_line(frame);
        if index >= needed && line.chars().count() + CALLED_BY.len() + text.chars().count() > width
        {
            break;
        }
        line += if index == 0 { "" } else { CALLED_BY };
        line += &text;
    }
    line
}

/// A link's command line, unless that of the link before it says the same.
pub(super) fn own_command(cause: &Cause, index: usize) -> Option<&CommandLine> {
    let before = &cause.chain[index.checked_sub(1)?];
    cause.chain[index].command.as_ref().filter(|&command| before.command.as_ref() != Some(command))
}

/// Whether a server has replaced the command line with a title, such as `nginx: worker process`.
pub(super) fn is_title(link: &Link) -> bool {
    let rest =
        link.command.as_ref().and_then(|line| line.text.as_str().strip_prefix(link.comm.as_str()));
    rest.is_some_and(|rest| rest.starts_with(": "))
}

/// What one thread of a chain did: `waits in read < main (a.c:3)`.
pub(super) fn doing(cause: &Cause, index: usize, stacks: &Stacks, width: usize) -> String {
    let link = &cause.chain[index];
    // A command line says more about a helper process than its frames without source do.
    let has_source = || {
        stacks.frames(link.stack).any(|frame| with_line(&frame) != function(&frame) + frame.mark())
    };
    if let Some(command) = own_command(cause, index).filter(|_| index + 1 < cause.chain.len())
        && !has_source()
        && !is_title(link)
    {
        return shorten(&format!("$ {command}"), width);
    }
    let verb = match cause.kind {
        _ if link.unborn => return "is not started yet".to_owned(),
        _ if index + 1 < cause.chain.len() => "waits",
        CauseKind::Running => "runs",
        CauseKind::Runnable => "is ready",
        CauseKind::Timer if matches!(cause.detail, None | Some(Detail::Late)) => "sleeps",
        _ => "waits",
    };
    match brief(stacks, link.stack, width.saturating_sub(verb.len() + " in ".len())) {
        frames if frames.is_empty() => verb.to_owned(),
        frames => format!("{verb} in {frames}"),
    }
}

/// As many kernel functions as fit, and at least two.
pub(super) fn kernel(stacks: &Stacks, stack: StackId, width: usize) -> String {
    let mut used = 0;
    let names = stacks.frames(stack).rev().map(|frame| function(&frame)).enumerate();
    let fitting = names.take_while(|(index, name)| {
        used += name.len() + CALLED_BY.len();
        *index < 2 || used <= width
    });
    fitting.map(|(_, name)| name).collect::<Vec<_>>().join(CALLED_BY)
}

#[cfg(test)]
mod tests {
    use super::without_types;

    #[test]
    fn a_long_name_loses_its_types_first() {
        assert_eq!(
            without_types("<db::Store<T> as a::Get<fn() -> u8>>::get::<u8>"),
            "db::Store::get"
        );
        assert_eq!(without_types("db::map<int, set<int> >::find"), "db::map::find");
        assert_eq!(without_types("db::Key::operator<"), "db::Key::operator<");
    }
}
