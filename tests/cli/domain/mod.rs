//! Specs, plans, gates and scheduling.

mod analyze;
mod authoring;
mod brief;
mod check_policy;
mod gates;
mod plan_import;
mod protocols;
mod replan;
mod scheduling;
mod validate;
mod verify_only;
