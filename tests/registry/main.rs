//! `paceline push` and `oci://` policies, against a real registry on loopback.

mod cache;
mod integrity;
mod outages;
mod publishing;
mod setting;
