//! `paceline push` and `oci://` policies, against a real registry on loopback.

mod cache;
mod integrity;
mod publishing;
mod setting;
