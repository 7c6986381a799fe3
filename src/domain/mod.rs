//! The product's rules, with no I/O: specs, plans, gates, reviews and the run state machine.

pub mod authoring;
pub mod gate;
pub mod plan;
#[cfg(test)]
mod property_tests;
pub mod review;
pub mod run;
pub mod spec;
pub mod validation;
