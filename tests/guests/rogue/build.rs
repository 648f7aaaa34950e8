//! The linker would merge its WASI adapter's WIT with this crate's, which has only a part of WASI.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=--wasi-adapter=none");
}
