//! `paceline run`, as its users run it.

mod bad_input;
mod command;
mod example;
mod folder;
mod restart;
mod site;
mod stdin;
mod swap;
