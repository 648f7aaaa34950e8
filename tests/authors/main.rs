//! What a policy's author does: `paceline new`, each way to build, the examples and the tutorial.

mod desk;
mod examples;
mod fixtures;
mod new;
mod toolchains;
