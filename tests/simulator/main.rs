//! `simulate`, `replay`, and the library under them.

mod command;
mod mistakes;
mod page;
mod recorded;
mod replay;
mod report;
mod scenarios;
mod support;
