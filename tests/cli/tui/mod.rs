//! The terminal interface, driven through a PTY.

mod cockpit;
mod panes;
