//! The sandbox under real misbehaving guests, and the commands that inspect policies.

mod check;
mod compiling;
mod containment;
mod guests;
mod list;
mod loading;
mod logs;
mod memos;
mod questions;
mod resources;
mod running;
mod shapes;
mod shortcuts;
