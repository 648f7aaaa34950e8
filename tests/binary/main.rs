//! `paceline run`, as its users run it.

mod bad_input;
mod command;
mod example;
mod folder;
mod kill;
mod links;
mod once;
mod output;
mod restart;
mod site;
mod stdin;
mod swap;
