//! Alternating runs, their medians, and the ratios between them.

use anyhow::{Context, Result};

use super::Bench;

/// One run of one contender.
#[derive(Clone, Default)]
pub struct Sample {
    /// What is compared. Less is better.
    pub value: f64,
    /// Further columns, by heading.
    pub more: Vec<(&'static str, f64)>,
}

pub struct Contender<'a> {
    name: String,
    run: Box<dyn Fn() -> Result<Sample> + 'a>,
}

pub fn contender<'a>(
    name: impl Into<String>,
    run: impl Fn() -> Result<Sample> + 'a,
) -> Contender<'a> {
    Contender { name: name.into(), run: Box::new(run) }
}

pub struct Comparison<'a> {
    pub title: &'a str,
    /// The heading of `Sample::value`, with its unit.
    pub measure: &'a str,
    /// If there is one, ratios compare what each contender adds to it.
    pub baseline: Option<Contender<'a>>,
    /// Ratios are to the first.
    pub contenders: Vec<Contender<'a>>,
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// Three significant digits, and whole numbers as they are.
fn figure(value: f64) -> String {
    let decimals = if value.fract() == 0.0 {
        0.0
    } else {
        (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0)
    };
    format!("{value:.*}", decimals as usize)
}

impl Bench {
    /// Runs each contender in turn, round after round, so that a slow spell hits them all.
    pub fn compare(&self, comparison: Comparison<'_>) -> Result<()> {
        let Comparison { title, measure, baseline, contenders } = comparison;
        let first = usize::from(baseline.is_some());
        let all: Vec<_> = baseline.into_iter().chain(contenders).collect();
        let mut samples = vec![Vec::new(); all.len()];
        for _ in 0..self.rounds {
            for (contender, samples) in all.iter().zip(&mut samples) {
                let both = self.with_both(&contender.run);
                let (mut ours, other) =
                    both.with_context(|| format!("{title}: {}", contender.name))?;
                if let Some(other) = other {
                    ours.more.extend([
                        ("Other build", other.value),
                        ("To that", ours.value / other.value),
                    ]);
                    let cpu = other.more.iter().find(|column| column.0 == "CPU s");
                    ours.more.extend(cpu.map(|column| ("Its CPU s", column.1)));
                }
                samples.push(ours);
            }
        }
        let medians: Vec<_> =
            samples.iter().filter_map(|runs| median(runs.iter().map(|run| run.value))).collect();
        // The machine's speed drifts, so a run is compared with the baseline of its own round.
        let base = |round: usize| if first == 1 { samples[0][round].value } else { 0.0 };
        let over_base: Vec<_> = samples
            .iter()
            .filter_map(|runs| {
                median(runs.iter().enumerate().map(|(round, run)| run.value - base(round)))
            })
            .collect();
        let mut more = Vec::new();
        for (heading, _) in samples.iter().flatten().flat_map(|run| &run.more) {
            more.extend((!more.contains(heading)).then_some(*heading));
        }
        let added = (first == 1).then_some("Added");
        let headings: Vec<_> = ["", measure, "Range"]
            .into_iter()
            .chain(added)
            .chain(["Ratio"])
            .chain(more.clone())
            .collect();
        println!(
            "\n### {title}\n\n| {} |\n|---|{}",
            headings.join(" | "),
            "---:|".repeat(headings.len() - 1)
        );
        for (index, (contender, runs)) in all.iter().zip(&samples).enumerate() {
            let values = || runs.iter().map(|run| run.value);
            let (least, most) =
                (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
            let mut cells = vec![
                contender.name.clone(),
                figure(medians[index]),
                format!("{} to {}", figure(least), figure(most)),
            ];
            let compared = |value| if index < first { String::new() } else { figure(value) };
            cells.extend(added.map(|_| compared(over_base[index])));
            cells.push(compared(over_base[index] / over_base[first]));
            for heading in &more {
                let column =
                    runs.iter().flat_map(|run| &run.more).filter(|cell| cell.0 == *heading);
                cells.push(median(column.map(|cell| cell.1)).map(figure).unwrap_or_default());
            }
            println!("| {} |", cells.join(" | "));
        }
        Ok(())
    }
}
