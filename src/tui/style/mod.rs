//! Themes, keymaps and syntax highlighting.

pub(super) mod action;
pub mod customization;
pub(super) mod highlight;
pub mod keymap;
pub(super) mod theme;
mod toml_table;
