use std::fs;

use paceline_test_support::in_repository;
use sha2::{Digest, Sha256};

use crate::desk::Desk;

#[test]
fn policies_compiled_for_each_released_wit_still_pass_their_scenarios() {
    let sums = fs::read_to_string(in_repository("tests/fixtures/SHA256SUMS")).unwrap();
    assert!(sums.lines().count() >= 7, "there are seven worlds");

    for (sum, path) in sums.lines().map(|line| line.split_once("  ").unwrap()) {
        let wasm = fs::read(in_repository("tests/fixtures").join(path)).unwrap();
        let digest: String = Sha256::digest(wasm).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(digest, sum, "{path} was rebuilt");

        let scenario = path.replace(".wasm", ".toml");
        Desk::new().run(&format!(r#"paceline simulate "$REPOSITORY/tests/fixtures/{scenario}""#));
    }
}
