//! The rounds, and the table of medians and ratios.

use std::process::Command;

use clap::ValueEnum;
use comfy_table::{Table, presets};
use serde_json::json;

use crate::meter::{Sample, quantile};
use crate::name_of;
use crate::peers::{Peer, output};
use crate::work::Workload;

struct Entrant {
    peer: Peer,
    /// None if it could not be installed.
    command: Option<Command>,
    costs: Vec<f64>,
    runs: Vec<u64>,
}

pub fn run(only: &[Workload], rounds: u32, as_json: bool) -> anyhow::Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::ASCII_MARKDOWN)
        .set_header(["workload", "peer", "median", "spread", "runs", "ratio"]);
    for &workload in if only.is_empty() { Workload::value_variants() } else { only } {
        let mut entrants = measure(workload, rounds)?;
        let ours = quantile(&mut entrants[0].costs, 0.5);
        for Entrant { peer, command, mut costs, mut runs } in entrants {
            let (name, peer_name, unit) = (name_of(workload), name_of(peer), workload.unit().1);
            let line = if command.is_some() {
                let [least, median, most] = [0.0, 0.5, 1.0].map(|share| quantile(&mut costs, share));
                let (runs, ratio) = (quantile(&mut runs, 0.5), median / ours);
                let figures =
                    [format!("{median:.0} {unit}"), format!("{least:.0} to {most:.0}"), runs.to_string()];
                table.add_row(
                    [name.clone(), peer_name.clone()]
                        .into_iter()
                        .chain(figures)
                        .chain([format!("{ratio:.2}")]),
                );
                json!({ "workload": name, "peer": peer_name, "ratio": ratio, "median": median, "ours": ours,
                        "unit": unit, "least": least, "most": most, "runs": runs })
            } else {
                table.add_row([name.as_str(), &peer_name, "missing"]);
                json!({ "workload": name, "peer": peer_name, "ratio": null, "missing": true })
            };
            if as_json && peer != Peer::Paceline {
                println!("{line}");
            }
        }
    }
    if !as_json {
        println!("{table}\nA ratio is the peer's cost over paceline's: above 1, paceline is cheaper.");
    }
    Ok(())
}

/// The peers take turns, so that a change in the machine's load falls on all of them.
fn measure(workload: Workload, rounds: u32) -> anyhow::Result<Vec<Entrant>> {
    let enter = |&peer: &Peer| {
        let command =
            peer.command(workload).inspect_err(|error| eprintln!("{} is missing: {error:#}", name_of(peer)));
        Entrant { peer, command: command.ok(), costs: Vec::new(), runs: Vec::new() }
    };
    let mut entrants: Vec<_> = Peer::of(workload).iter().map(enter).collect();
    for round in 1..=rounds {
        eprintln!("{}: round {round} of {rounds}", name_of(workload));
        for entrant in &mut entrants {
            let Some(command) = &mut entrant.command else { continue };
            let sample: Sample = serde_json::from_str(&output(command)?)?;
            let cost = if workload == Workload::Memory { sample.bytes } else { sample.cpu_nanos };
            entrant.costs.push(cost as f64 / workload.unit().0 as f64);
            entrant.runs.push(sample.runs);
        }
    }
    Ok(entrants)
}
