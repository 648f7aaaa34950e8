use std::fs;

use paceline_test_support::in_repository;

use crate::desk::{Desk, script_of};

#[test]
fn each_rust_example_passes_the_check_and_its_scenario() {
    let examples = fs::read_dir(in_repository("guest/examples")).unwrap();
    let names: Vec<_> = examples.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert!(names.len() >= 5, "{names:?}");

    let desk = Desk::new();
    let packages = names.join(" --package ");
    desk.run(&format!(
        r#"unset CARGO_BUILD_BUILD_DIR && cd "$REPOSITORY/guest"
           ./cargo-wasm build --release --locked --package {packages}"#
    ));
    for name in names {
        desk.run(&format!(
            r#"cd "$REPOSITORY/guest"
               paceline check target/wasm32-unknown-unknown/release/{}.wasm
               paceline simulate examples/{name}/scenario.toml"#,
            name.replace('-', "_"),
        ));
    }
}

#[test]
fn the_python_example_builds_and_passes_its_scenario() {
    let readme = fs::read_to_string(in_repository("guest/python/README.md")).unwrap();
    Desk::new().run(&format!(
        r#"mkdir guest && cp -R "$REPOSITORY/guest/python" guest && cp -R "$REPOSITORY/wit" . && cd guest/python
           {}"#,
        script_of(&readme),
    ));
}
