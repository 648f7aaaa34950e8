use crate::desk::Desk;

const SCENARIO: &str = r#"
duration = "20s"
backoff = { policy = "./policy.wasm" }
events = [
    { key = "shop/web", cause = "created", at = "0s" },
    { key = "shop/poison", cause = "created", at = "19s" },
]
expect = [{ keys = "shop/web", starts = ["0s", "7s", "14s"] }]
"#;

/// Builds a new crate as it is, and then with a policy that calls WASI.
fn build_for_wasi(name: &str, build: &str, target: &str) {
    let desk = Desk::new();
    let wasm = format!("target/{target}/release/{name}.wasm");
    let checked = desk.run(&format!(
        "paceline new {name} --slot backoff && cd {name}
         {build}
         sed -i.old s/wasm32-unknown-unknown/{target}/ scenario.toml
         paceline simulate scenario.toml
         paceline check {wasm}"
    ));
    assert!(checked.contains("wasi:"), "{checked}");

    desk.write("scenario.toml", SCENARIO);
    let simulated = desk.run(&format!(
        r#"cp "$REPOSITORY/tests/authors/guests/wasi.rs" {name}/src/lib.rs
           (cd {name} && {build} && cp {wasm} ../policy.wasm)
           paceline simulate scenario.toml"#
    ));
    assert!(simulated.contains("this key is poison"), "the panic's message is lost:\n{simulated}");
}

#[test]
fn cargo_component_builds_a_policy_whose_wasi_has_a_clock_and_no_files() {
    build_for_wasi("adapted", "cargo component build --release", "wasm32-wasip1");
}

#[test]
fn plain_cargo_builds_a_policy_whose_wasi_has_a_clock_and_no_files() {
    build_for_wasi("direct", "cargo build --release --target wasm32-wasip2", "wasm32-wasip2");
}

#[test]
fn cargo_component_builds_a_policy_without_wasi() {
    let checked = Desk::new().run(
        "paceline new bare --slot balance && cd bare
         cargo component build --release --target wasm32-unknown-unknown
         paceline simulate scenario.toml
         paceline check target/wasm32-unknown-unknown/release/bare.wasm",
    );
    assert!(checked.contains("paceline:policy/pool") && !checked.contains("wasi:"), "{checked}");
}
