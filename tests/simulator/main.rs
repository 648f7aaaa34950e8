//! End-to-end tests: simulator.
