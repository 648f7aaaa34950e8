//! The ready policy files, each with its scenario.

use std::fs::read_to_string;

use paceline_sim::Scenario;
use paceline_test_support::in_repository;

use crate::support::config;

#[test]
fn each_scenario_passes_with_the_quotas_of_its_policy_file() {
    for name in ["lets-encrypt", "route53"] {
        let read =
            |suffix| read_to_string(in_repository(format!("docs/examples/quotas/{name}{suffix}"))).unwrap();
        let (policy_file, scenario) = (read(".toml"), read(".scenario.toml"));
        let (_, tables) = scenario.split_once("\n# The policy file.\n").unwrap();
        assert_eq!(config(tables), config(&policy_file), "{name}");
        let report = Scenario::parse(&scenario).unwrap().run().unwrap();
        assert!(report.passed(), "{name}: {report}");
    }
}
