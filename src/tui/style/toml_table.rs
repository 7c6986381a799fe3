//! Reads TOML tables with source positions, for themes and keymaps.

use std::borrow::Cow;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;

type Entry<'a, 'i> = (&'a Spanned<Cow<'i, str>>, &'a Spanned<DeValue<'i>>);

/// Returns the entries of `table` in source order.
pub(super) fn list_entries<'a, 'i>(table: &'a DeTable<'i>) -> Vec<Entry<'a, 'i>> {
    let mut entries: Vec<Entry> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
}

pub(super) fn require_string<'a>(
    source: &SourceFile,
    value: &'a Spanned<DeValue>,
) -> Result<&'a str, Diagnostic> {
    value
        .get_ref()
        .as_str()
        .ok_or_else(|| source.create_error_at(value.span(), "expected a quoted string"))
}
