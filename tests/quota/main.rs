//! End-to-end tests: quota.
