//! The quota module.
