//! End-to-end tests: operators.
