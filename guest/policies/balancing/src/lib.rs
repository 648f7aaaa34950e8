//! What the standard balancing policies share.

mod bounded;
mod crc32;
mod rotation;
mod usable;

pub use bounded::LoadBound;
pub use crc32::Crc32;
pub use rotation::Rotation;
pub use usable::{in_order, nth_usable, usable_by_hash};

/// nginx's hashing balancers look at this many members for a call. If none is usable, they take turns.
pub const NGINX_HASH_TRIES: usize = 21;
