//! What `why` and `requests` are asked, on the command line of a live run or of `report`.

use holdup_analysis::sched::Span;
use holdup_analysis::why::{Focus, Query, RequestQuery};
use holdup_model::Nanos;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Subject")]
pub struct Question {
    /// Explain this thread, or all threads of this name [default: the target's main thread]
    #[arg(long, value_name = "NAME|TID")]
    pub thread: Option<String>,

    /// Keep only the time under this function, in whichever threads call it
    #[arg(long, value_name = "FUNCTION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub within: Option<String>,

    /// Leave out waiting for new work. Each stretch of work is a stall, on the CPU or off it
    #[arg(long, conflicts_with_all = ["within", "late"])]
    pub busy: bool,

    /// Keep only the time from when a thread's timer was due until it ran. Each is a stall
    #[arg(long, conflicts_with = "within")]
    pub late: bool,

    /// List only stalls of at least this length [default: 1ms]
    #[arg(long, value_name = "DURATION")]
    pub min: Option<Nanos>,
}

impl Question {
    pub fn is_asked(&self) -> bool {
        self.thread.is_some()
            || self.within.is_some()
            || self.busy
            || self.late
            || self.min.is_some()
    }

    pub fn query(&self, window: Span) -> Query {
        let min = self.min.unwrap_or(Query::default().min);
        Query {
            thread: self.thread.clone(),
            focus: focus(self.within.as_ref(), self.busy, self.late),
            min,
            window,
            ..Query::default()
        }
    }
}

/// The parser lets only one of the three through.
pub fn focus(within: Option<&String>, busy: bool, late: bool) -> Focus {
    match within {
        Some(function) => Focus::Within(function.clone()),
        None if busy => Focus::Busy,
        None if late => Focus::Late,
        None => Focus::All,
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Requests")]
pub struct RequestArgs {
    /// A request is slow if it is longer than this [default: the worst 1%]
    #[arg(long, value_name = "DURATION")]
    pub slow: Option<Nanos>,

    /// Keep only the requests to these TCP ports; 0 stands for unix sockets
    #[arg(long, value_name = "PORT[,PORT]", value_delimiter = ',')]
    pub port: Vec<u16>,
}

impl RequestArgs {
    pub fn is_asked(&self) -> bool {
        self.slow.is_some() || !self.port.is_empty()
    }

    pub fn query(&self) -> RequestQuery {
        RequestQuery { ports: self.port.clone(), slow: self.slow }
    }
}
