//! End-to-end tests: authors.
