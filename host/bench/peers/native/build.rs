//! The policy's type is private to its crate, so its source is included, less its tests and the lines
//! that only a crate root may hold.

use std::{env, fs, io, path::Path};

const SOURCE: &str = "../../../../guest/policies/exponential/src/lib.rs";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let source = fs::read_to_string(SOURCE)?;
    let untested = source.split("#[cfg(test)]").next().unwrap_or_default();
    let items: Vec<_> = untested.lines().filter(|line| !line.starts_with("//!")).collect();
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    // An included file looks for its modules beside itself.
    let streak = Path::new(SOURCE).with_file_name("streak.rs");
    println!("cargo::rerun-if-changed={}", streak.display());
    fs::copy(streak, Path::new(&folder).join("streak.rs"))?;
    fs::write(Path::new(&folder).join("policy.rs"), items.join("\n"))
}
