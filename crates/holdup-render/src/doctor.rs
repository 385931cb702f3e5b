//! The `doctor` report: what can run here, and what would enable the rest.

use std::io::{self, Write};

use holdup_model::{Loss, Name};
use serde::Serialize;
use serde_json::Value;

use crate::style::{STRONG, WARNING};
use crate::{Report, json};

pub struct Diagnosis {
    /// A command, or one of its methods.
    pub command: &'static str,
    /// What stops it.
    pub missing: Vec<String>,
    /// What it can run without, at a price.
    pub limits: Vec<String>,
}

pub struct DoctorReport {
    pub kernel: Name,
    pub user: u32,
    pub diagnoses: Vec<Diagnosis>,
}

impl Report for DoctorReport {
    fn kind(&self) -> &'static str {
        "doctor"
    }

    fn loss(&self) -> &Loss {
        static NONE: Loss = Loss { events: 0, notes: Vec::new() };
        &NONE
    }

    fn has_footer(&self) -> bool {
        false
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "Linux {}, user {}\n", self.kernel, self.user)?;
        let width =
            self.diagnoses.iter().map(|diagnosis| diagnosis.command.len()).max().unwrap_or(0);
        // One missing capability stops most commands, so each reason is given once.
        let mut reasons: Vec<&String> = Vec::new();
        for Diagnosis { command, missing, limits } in &self.diagnoses {
            let (verdict, style, problems) = match (missing.is_empty(), limits.is_empty()) {
                (true, true) => ("yes", STRONG, limits),
                (true, false) => ("yes, with limits", WARNING, limits),
                (false, _) => ("no", WARNING, missing),
            };
            write!(out, "  {command:<width$}  {style}{verdict}{style:#}")?;
            for problem in problems {
                let known = reasons.iter().position(|reason| *reason == problem);
                reasons.extend(known.is_none().then_some(problem));
                write!(out, " [{}]", known.map_or(reasons.len(), |index| index + 1))?;
            }
            writeln!(out)?;
        }
        (1..).zip(reasons).try_for_each(|(number, reason)| {
            writeln!(
                out,
                "{}[{number}] {}",
                if number == 1 { "\n" } else { "" },
                Name::from(reason.as_str())
            )
        })
    }

    fn json(&self) -> Value {
        let commands = self.diagnoses.iter().map(|Diagnosis { command, missing, limits }| {
            CommandJson { command, ready: missing.is_empty(), missing, limits }
        });
        json::value(DoctorJson {
            kernel: self.kernel.as_str(),
            uid: self.user,
            commands: commands.collect(),
        })
    }
}

#[derive(Serialize)]
struct DoctorJson<'a> {
    kernel: &'a str,
    uid: u32,
    commands: Vec<CommandJson<'a>>,
}

#[derive(Serialize)]
struct CommandJson<'a> {
    command: &'a str,
    ready: bool,
    missing: &'a [String],
    limits: &'a [String],
}
