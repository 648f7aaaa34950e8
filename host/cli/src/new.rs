//! `paceline new`: a policy crate that builds anywhere, because the SDK and the WIT are written into it.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use include_dir::{Dir, DirEntry, include_dir};
use paceline::internals::Printable;
use paceline::policy::Slot;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest/templates");
static SDK_SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest/sdk/src");
static WIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../wit");
const SDK_MANIFEST: &str = include_str!("../../../guest/sdk/Cargo.toml");

const LONGEST_NAME: usize = 64;
/// A crate with one of these names clashes with a crate that it uses.
const TAKEN: &[&str] = &["alloc", "core", "paceline_policy", "schemars", "serde", "std", "test"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to create, whose name becomes the policy's
    name: PathBuf,
    /// What the policy decides: dedup, limit, quota, backoff or balance
    #[arg(long)]
    slot: Slot,
}

pub fn main(Args { name: folder, slot }: Args) -> anyhow::Result<ExitCode> {
    let name = policy_name(&folder)?;
    let wasm = format!("target/wasm32-unknown-unknown/release/{}.wasm", name.replace('-', "_"));

    fs::create_dir(&folder).with_context(|| format!("cannot create the folder {}", folder.display()))?;
    if let Err(error) = write_crate(&folder, name, slot, &wasm) {
        // Half a crate would only block the next try.
        let _ = fs::remove_dir_all(&folder);
        return Err(error);
    }

    writeln!(
        io::stdout(),
        "Wrote a {slot} policy in {}. In that folder:\n\n  \
         cargo build --release --target wasm32-unknown-unknown\n  \
         paceline check {wasm}\n  \
         paceline simulate scenario.toml\n\n\
         If Rust lacks the target: rustup target add wasm32-unknown-unknown",
        Printable(&folder.to_string_lossy()),
    )?;
    Ok(ExitCode::SUCCESS)
}

fn policy_name(folder: &Path) -> anyhow::Result<&str> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    ensure!(
        name.len() <= LONGEST_NAME
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.chars().all(|next| matches!(next, 'a'..='z' | '0'..='9' | '-' | '_')),
        "{folder:?} cannot name a policy: start with a lower-case letter, go on with those, digits, - and _, \
         and use at most {LONGEST_NAME}"
    );
    ensure!(
        !TAKEN.contains(&name.replace('-', "_").as_str()),
        "\"{name}\" cannot name a policy, because it names a crate that policies use"
    );
    Ok(name)
}

fn write_crate(folder: &Path, name: &str, slot: Slot, wasm: &str) -> anyhow::Result<()> {
    for (path, template) in [
        ("Cargo.toml", "crate/manifest.toml"),
        (".cargo/config.toml", "crate/config.toml"),
        ("README.md", "crate/README.md"),
        ("scenario.toml", &format!("{slot}/scenario.toml")),
        ("src/lib.rs", &format!("{slot}/lib.rs")),
    ] {
        let text = TEMPLATES.get_file(template).and_then(|file| file.contents_utf8());
        let text = text.with_context(|| format!("there is no template {template}"))?;
        let text =
            text.replace("{{name}}", name).replace("{{slot}}", slot.as_str()).replace("{{wasm}}", wasm);
        write(&folder.join(path), text.as_bytes())?;
    }
    write(&folder.join(".gitignore"), b"target/\n")?;
    write(&folder.join("sdk/Cargo.toml"), SDK_MANIFEST.as_bytes())?;
    write_all(&folder.join("sdk/src"), &SDK_SOURCE)?;
    write_all(&folder.join("sdk/wit"), &WIT)
}

fn write_all(root: &Path, embedded: &Dir) -> anyhow::Result<()> {
    embedded.entries().iter().try_for_each(|entry| match entry {
        DirEntry::Dir(inner) => write_all(root, inner),
        DirEntry::File(file) => write(&root.join(file.path()), file.contents()),
    })
}

fn write(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}
