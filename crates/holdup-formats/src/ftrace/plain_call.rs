//! A short cut for nearly all of function_graph's lines: calls, spaced as the kernel prints them.
//!
//! It gives what `graph::parse` would, with half the work, and leaves anything else to that.

use holdup_model::{Cpu, Nanos, Timestamp};

use super::{Scratch, graph};
use crate::text::Cursor;
use crate::{Body, Context, Flags, Place, Record, RecordSink};

/// `None` if the line was not sent.
#[inline(always)]
pub fn send(line: &[u8], scratch: &mut Scratch, sink: &mut dyn RecordSink) -> Option<()> {
    if let [b' ', digit @ b'0'..=b'9', b')', rest @ ..] = line
        && let mut at = Cursor(rest)
        && let Some(duration) = short_duration(&mut at)
    {
        let context = Context { cpu: Some(Cpu((digit - b'0').into())), ..Context::default() };
        return send_call(line, at, context, duration, scratch, sink);
    }
    send_with_columns(line, scratch, sink)
}

#[inline(never)]
fn send_with_columns(line: &[u8], scratch: &mut Scratch, sink: &mut dyn RecordSink) -> Option<()> {
    let (mut at, mut context) = (Cursor(line), Context::default());
    at.spaces();
    let mut number = at.small()?;
    if let Some(([b'.', micros @ .., b' ', b'|'], rest)) = at.0.split_first_chunk::<9>() {
        context.time = Some(Timestamp(u64::from(number) * 1_000_000_000 + digits(micros)? * 1_000));
        at.0 = rest;
        at.spaces();
        number = at.small()?;
    }
    at.expect(b")")?;
    context.cpu = Some(Cpu(number));
    scratch.task.repeat(&mut at, &mut context);
    if let Some(([b' ', b' ', columns @ .., b' ', b'|'], rest)) = at.0.split_first_chunk::<9>() {
        (context.flags, at.0) = (Some(Flags::parse(columns)?), rest);
    }
    let duration = short_duration(&mut at).or_else(|| graph::duration_column(&mut at))?;
    send_call(line, at, context, duration, scratch, sink)
}

#[inline(always)]
fn digits<const N: usize>(text: &[u8; N]) -> Option<u64> {
    let digits = text.map(|digit| u64::from(digit.wrapping_sub(b'0')));
    let value = digits.iter().fold(0, |value, digit| value * 10 + digit);
    digits.iter().all(|&digit| digit < 10).then_some(value)
}

/// No duration, or one under 10 us.
#[inline(always)]
fn short_duration(at: &mut Cursor<'_>) -> Option<Option<Nanos>> {
    if at.eat(b"               |") {
        return Some(None);
    }
    let mut ahead = *at;
    let [b' ', b' ', b' ', whole, b'.', a, b, c] = *ahead.0.split_off(..8)? else { return None };
    let nanos = ahead.expect(b" us    |").and(digits(&[whole, a, b, c]))?;
    *at = ahead;
    Some(Some(Nanos(nanos)))
}

#[inline(always)]
fn send_call(
    line: &[u8],
    mut at: Cursor<'_>,
    context: Context<'_>,
    duration: Option<Nanos>,
    scratch: &mut Scratch,
    sink: &mut dyn RecordSink,
) -> Option<()> {
    let depth = Some((at.spaces().checked_sub(2)? / 2) as u32);
    let mut send = |body| {
        scratch.indented = true;
        sink.record(&Record { context, body, text: line, raw: None });
    };
    match at.0 {
        b"}" => send(Body::Exit { function: None, depth, duration }),
        [b'}', rest @ ..] => {
            send(Body::Exit { function: graph::closed_function(rest), depth, duration })
        }
        _ => {
            let function = Place { name: at.symbol(), ..Place::default() };
            match at.0 {
                _ if function.name.is_empty() => return None,
                [b'(', b')', b';', ..] => send(Body::Leaf { function, args: b"", depth, duration }),
                [b'(', b')', b' ', b'{', ..] => send(Body::Enter { function, args: b"", depth }),
                _ => return None,
            }
        }
    }
    Some(())
}
