//! Step execution, supervision and crash recovery.

mod accept;
mod completion;
mod crash;
mod detected_checks;
mod documents;
mod environment;
mod faulty_agents;
mod kills;
mod omitted_files;
mod ports;
mod sandbox;
mod seed;
pub(crate) mod supervision;
mod system_events;
mod work_preservation;
