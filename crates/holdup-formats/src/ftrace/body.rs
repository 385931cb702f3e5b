//! What follows the context columns: a function, an event, or one of the tracers' own entries.

use holdup_model::{Cpu, Space, Tid};

use super::{Scratch, graph, respell};
use crate::text::Cursor;
use crate::{Body, Context, Handover, Place, Record};

/// Anything that fits no other form is free text.
#[inline]
pub fn parse<'a>(context: Context<'a>, text: &'a [u8], scratch: &'a mut Scratch) -> Record<'a> {
    let trimmed = Cursor(text).blanks().0;
    let mut at = Cursor(trimmed);
    let place = Place::take(&mut at);
    let record = |body| Record { context, body, text, raw: None };
    let free_text = Body::Print { text: trimmed };
    let numeric = trimmed.first().is_some_and(u8::is_ascii_digit);

    if at.eat(b":") && !place.name.is_empty() {
        let rest = at.0;
        return match place.name {
            b"funcgraph_entry" | b"funcgraph_exit" => {
                graph::parse(rest, context, true, scratch).unwrap_or(record(free_text))
            }
            _ if numeric => {
                record(handover(trimmed).unwrap_or(Body::Print { text: at.blanks().0 }))
            }
            name => record(named(name, at.blanks().0, scratch)),
        };
    }
    if let Some(body) = function(place, at) {
        return record(body);
    }
    if numeric && at.peek() == Some(b')')
        || trimmed.contains(&b'|') && !place.name.starts_with(b"sys_")
    {
        return graph::parse(text, context, false, scratch).unwrap_or(record(free_text));
    }
    record(respell::unnamed(trimmed, scratch).map_or(free_text, Body::Event))
}

/// What function_graph shows between `/*` and `*/`.
pub fn comment<'a>(text: &'a [u8], scratch: &'a mut Scratch) -> Body<'a> {
    let mut at = Cursor(text);
    let name = at.symbol();
    if name.first().is_some_and(|first| !first.is_ascii_digit()) && at.eat(b":") {
        return named(name, at.blanks().0, scratch);
    }
    respell::unnamed(text, scratch).map_or(Body::Print { text }, Body::Event)
}

/// `name: rest`
#[inline]
fn named<'a>(name: &'a [u8], rest: &'a [u8], scratch: &'a mut Scratch) -> Body<'a> {
    let special = match name {
        b"function" => {
            let mut at = Cursor(rest);
            function(Place::take(&mut at), at)
        }
        b"tracing_mark_write" => Some(Body::Print { text: rest }),
        b"print" | b"bprint" | b"bputs" => {
            let mut at = Cursor(rest);
            at.until(b':');
            Some(Body::Print { text: at.blanks().0 })
        }
        b"wakeup" | b"context_switch" => handover(rest),
        _ => None,
    };
    special.unwrap_or_else(|| Body::Event(respell::named(b"", name, rest, scratch)))
}

/// What may follow a function's name: `(args)`, then `<-caller`, `<-- caller` or `(caller)`.
#[inline]
fn function<'a>(function: Place<'a>, mut at: Cursor<'a>) -> Option<Body<'a>> {
    if function.name.is_empty() {
        return None;
    }
    let has_args = at.eat(b"(");
    let args = if has_args { at.until(b')')? } else { b"" };
    let caller = if at.blanks().eat(b"<-") {
        at.eat(b"-");
        Some(Place::take(at.blanks()))
    } else if at.eat(b"(") {
        let caller = Place::take(&mut at);
        at.expect(b")")?;
        Some(caller)
    } else if !at.is_empty() || has_args && function.name.starts_with(b"sys_") {
        return None;
    } else {
        None
    };
    Some(Body::Function { function, args, caller })
}

/// `0:120:R + [003] 312:100:R comm`, or with `==>`.
fn handover(text: &[u8]) -> Option<Body<'_>> {
    let mut at = Cursor(text);
    let task = |at: &mut Cursor<'_>| {
        let tid = Tid(at.blanks().small()?);
        at.expect(b":")?;
        let prio = at.blanks().integer()? as i32;
        at.expect(b":")?;
        at.token();
        Some((tid, prio))
    };
    let (prev, prev_prio) = task(&mut at)?;
    let arrow = at.blanks().token();
    at.blanks().expect(b"[")?;
    let next_cpu = Cpu(at.small()?);
    at.expect(b"]")?;
    let (next, next_prio) = task(&mut at)?;
    let next_comm = super::context::known_name(at.blanks().0);
    let handover = Handover { prev, prev_prio, next, next_prio, next_cpu, next_comm };
    match arrow {
        b"+" => Some(Body::Wakeup(handover)),
        b"==>" => Some(Body::Switch(handover)),
        _ => None,
    }
}

/// Whether the body opens a stack, whose frames follow on lines of their own.
#[inline]
pub fn stack_space(text: &[u8]) -> Option<Space> {
    let text = Cursor(text).blanks().0;
    if text.starts_with(b"<stack trace") || text.starts_with(b"kernel_stack:") {
        Some(Space::Kernel)
    } else if text.starts_with(b"<user stack trace") || text.starts_with(b"user_stack:") {
        Some(Space::User)
    } else {
        None
    }
}

/// `f+0x1/0x2 [module]`, `/lib/libc.so.6[+0x1234]` or `<00007f0012345678>`.
pub fn frame(text: &[u8]) -> Option<Place<'_>> {
    let mut at = Cursor(text.trim_ascii());
    if at.0 == Place::GAP.name {
        return Some(Place::GAP);
    }
    let mut in_file = at;
    if let Some(module) = in_file.until_text(b"[+") {
        let digits = in_file.0;
        let offset = Some(in_file.integer()? as u64);
        return Some(Place { name: &digits[..digits.len() - in_file.0.len()], module, offset });
    }
    at.take_while(|byte| byte == b'<' || byte == b'(');
    Some(Place::take(&mut at)).filter(|place| !place.name.is_empty())
}

/// Whether a line that is nothing by itself is the rest of `text`, which a mailer wrapped or
/// which holds a newline.
pub fn continues(text: &[u8], line: &[u8]) -> bool {
    let mut at = Cursor(text.trim_ascii());
    let name = at.symbol();
    if name.is_empty() && at.is_empty() || line.starts_with(b"<-") {
        return true;
    }
    let is_print = name.starts_with(b"0x")
        || matches!(name, b"tracing_mark_write" | b"print" | b"bprint" | b"bputs");
    let has_key = line.windows(2).any(|pair| pair[1] == b'=' && crate::text::is_word(pair[0]));
    at.eat(b":") && (is_print || has_key || at.is_empty())
        || text.contains(&b'(') && !text.contains(&b')') && has_key
}
