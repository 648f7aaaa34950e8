//! `paceline list`: the standard policies, as they describe themselves.

pub mod schema;

use std::io::{self, Write};
use std::process::ExitCode;

use comfy_table::{ContentArrangement, Table, presets};
use paceline::internals::{Printable, truncated};
use paceline::policy::internals::standard_names;
use paceline::policy::{Info, Policy, Slot};

const WIDTH: u16 = 110;
const CELL_BYTES: usize = 600;

#[derive(clap::Args)]
pub struct Args {
    /// Only these policies
    #[arg(value_name = "NAME", conflicts_with = "slot")]
    names: Vec<String>,
    /// Only the policies for this slot
    #[arg(long)]
    slot: Option<Slot>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// An array, with the JSON Schema of each policy's settings
    Json,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut names: Vec<&str> = args.names.iter().map(String::as_str).collect();
    if names.is_empty() {
        let fits = |slots: &[Slot]| args.slot.is_none_or(|slot| slots.contains(&slot));
        names.extend(standard_names().filter(|(_, slots)| fits(slots)).map(|(name, _)| name));
    }
    let policies = names.into_iter().map(Policy::standard).collect::<Result<Vec<_>, _>>()?;
    // Each is compiled as its turn comes.
    let infos = policies.iter().map(Policy::info);
    let mut out = io::stdout().lock();
    match args.format {
        Format::Json => {
            let infos = infos.collect::<Result<Vec<_>, _>>()?;
            writeln!(out, "{}", serde_json::to_string_pretty(&infos)?)?;
        }
        Format::Text => {
            for info in infos {
                let info = info?;
                write_heading(&mut out, &info)?;
                write_settings(&mut out, &info)?;
                writeln!(out)?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn write_heading(out: &mut impl Write, info: &Info) -> io::Result<()> {
    let slots: Vec<_> = info.slots.iter().map(|slot| slot.as_str()).collect();
    writeln!(out, "{} ({})", format!("{} {}", info.name, info.version).trim_end(), slots.join(", "))?;
    if !info.description.is_empty() {
        writeln!(out, "  {}", info.description)?;
    }
    Ok(())
}

pub fn write_settings(out: &mut impl Write, info: &Info) -> io::Result<()> {
    let Some(schema) = &info.schema else { return writeln!(out, "  It does not describe its settings.") };
    let settings = schema::settings(schema);
    if settings.is_empty() {
        return writeln!(out, "  It has no settings.");
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH);
    table.set_header(["SETTING", "TYPE", "DEFAULT", "MEANING"]);
    for setting in settings {
        let default = match setting.default {
            Some(default) => default.to_string(),
            None if setting.required => "required".into(),
            None => String::new(),
        };
        table.add_row([&setting.path, &setting.kind, &default, setting.description].map(cell));
    }
    table.lines().try_for_each(|line| writeln!(out, " {}", line.trim_end()))
}

/// A schema is a guest's text.
fn cell(text: &str) -> String {
    Printable(&truncated(text, CELL_BYTES).split_whitespace().collect::<Vec<_>>().join(" ")).to_string()
}
