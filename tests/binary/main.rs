//! End-to-end tests: binary.
