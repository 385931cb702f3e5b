//! The sentences for notes about finding requests.

use holdup_model::RequestNote;

pub(super) fn words(note: &RequestNote) -> String {
    match note {
        RequestNote::Multiplexed { connections, exchanges } => format!(
            "Connections left out, because bytes keep arriving in the middle of their replies, as with \
             HTTP/2 or pipelining: {connections}, with {exchanges} changes of direction. \
             holdup why --busy shows what holds such a server up."
        ),
        RequestNote::Overlapping { count } => {
            format!("Requests left out, because bytes arrived in the middle of a reply: {count}.")
        }
        RequestNote::Incomplete { count } => format!(
            "Requests left out, because they began before the trace or events are missing from them: {count}."
        ),
        RequestNote::ArrivalsUnseen { count } => format!(
            "Requests that count from their first read, because their arrival was not seen: {count}."
        ),
        RequestNote::Unanswered { count, longest } => format!(
            "Overdue requests that had no reply at the end, and are in no figure: {count}, the oldest after \
             {longest}. holdup why shows what a server is blocked on."
        ),
        RequestNote::IoUring { comm } => format!(
            "{comm} uses io_uring. Requests that are read or answered through it are not seen."
        ),
        RequestNote::Sampled { explained, slow } => {
            format!(
                "The causes are those of {explained} of the {slow} slow requests, chosen evenly."
            )
        }
    }
}
