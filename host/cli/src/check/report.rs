//! What `check` prints.

use std::io::{self, Write};

use paceline::internals::{Printable, truncated};
use paceline::policy::{Limits, Policy, Slot};

use super::exam::Results;
use super::target::Candidate;
use crate::list;

pub fn write_policy(out: &mut impl Write, candidate: &Candidate) -> io::Result<()> {
    let (info, (_, policy)) = (&candidate.info, &candidate.uses[0]);
    list::write_heading(out, info)?;
    writeln!(out, "  from     {}", Printable(policy.origin()))?;
    writeln!(out, "  size     {} bytes, {}", policy.bytes().len(), policy.digest())?;
    let imports = if info.imports.is_empty() { "nothing".into() } else { info.imports.join("\n           ") };
    writeln!(out, "  imports  {imports}")?;
    list::write_settings(out, info)?;
    writeln!(out)
}

pub fn write_results(
    out: &mut impl Write,
    policy: &Policy,
    slot: Slot,
    results: &Results,
    limits: &Limits,
) -> io::Result<()> {
    let settings = policy.given_settings().to_string();
    let shown = truncated(&settings, 400);
    let more = if shown.len() < settings.len() { "…" } else { "" };
    writeln!(out, "  as {slot}, with {}{more}: {} answers", Printable(shown), results.fuel.len())?;
    if let Some(&most_fuel) = results.fuel.last() {
        let usual_fuel = percentile(&results.fuel, 50);
        // The longest time says more about this machine's other work than about the policy.
        let (usual_time, slow_time) = (percentile(&results.time, 50), percentile(&results.time, 99));
        let share = most_fuel as f64 / limits.fuel.get() as f64 * 100.0;
        writeln!(
            out,
            "    fuel    median {usual_fuel}, most {most_fuel}: {share:.1}% of the limit of {}",
            limits.fuel
        )?;
        writeln!(out, "    time    median {usual_time:.1?}, 99% within {slow_time:.1?}")?;
        let memory = results.memory_bytes as f64 / f64::from(1 << 20);
        writeln!(out, "    memory  {memory:.1} MiB of the limit of {} MiB", limits.memory_mib)?;
    }
    for note in &results.notes {
        writeln!(out, "    note    {note}")?;
    }
    for finding in &results.findings {
        let times = if finding.times > 1 { format!(" ({} times)", finding.times) } else { String::new() };
        writeln!(out, "    FAULT   it {}{times}", finding.what)?;
        writeln!(out, "    input   {}", finding.input)?;
    }
    writeln!(out)
}

fn percentile<T: Copy>(sorted: &[T], percent: usize) -> T {
    sorted[sorted.len() * percent / 100]
}
