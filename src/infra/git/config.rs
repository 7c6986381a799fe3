//! Git's effective configuration in the user's checkout.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::invocation::{decode_path, decode_text};

/// Every entry, in the order in which git reads them.
pub(super) struct Config(Vec<Entry>);

struct Entry {
    scope: String,
    /// `file:PATH` for an entry from a file.
    origin: Vec<u8>,
    key: String,
    /// `None` for a key without `=`, which means true.
    value: Option<Vec<u8>>,
}

impl Config {
    pub(super) fn parse_listing(listing: &[u8]) -> Self {
        let fields: Vec<&[u8]> = listing.split(|byte| *byte == 0).collect();
        let entries = fields.as_chunks().0.iter().map(|[scope, origin, setting]| {
            let mut parts = setting.splitn(2, |byte| *byte == b'\n');
            Entry {
                scope: decode_text(scope),
                origin: origin.to_vec(),
                key: decode_text(parts.next().unwrap_or_default()),
                value: parts.next().map(<[u8]>::to_vec),
            }
        });
        Self(entries.collect())
    }

    /// The last value of `key`.
    pub(super) fn get_value(&self, key: &str) -> Option<&[u8]> {
        let entry = self.0.iter().rfind(|entry| entry.key == key)?;
        entry.value.as_deref()
    }

    /// Each `hook.NAME.event` entry, as the name and the event.
    pub(super) fn list_hooks(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().filter_map(|entry| {
            let name = entry.key.strip_prefix("hook.")?.strip_suffix(".event")?;
            Some((name, entry.value.as_deref()?))
        })
    }

    /// The files that define the entries. A relative path is relative to the checkout.
    pub(super) fn list_files(&self) -> BTreeSet<PathBuf> {
        let origins = self.0.iter().map(|entry| &entry.origin);
        origins
            .filter_map(|origin| origin.strip_prefix(b"file:").map(decode_path))
            .collect()
    }

    /// A config file with every value of each key that is set through an `includeIf`, or through
    /// an `include` in the repository's config. Git resolves neither in another git directory.
    pub(super) fn format_conditional_entries(&self) -> Vec<u8> {
        let mut include_entry: Option<&Entry> = None;
        let mut keys = BTreeSet::new();
        for entry in &self.0 {
            include_entry
                .take_if(|outer| outer.origin == entry.origin || outer.scope != entry.scope);
            if entry.key.starts_with("includeif.")
                || entry.key == "include.path" && entry.scope == "local"
            {
                include_entry.get_or_insert(entry);
            } else if include_entry.is_some() && entry.key != "include.path" {
                keys.insert(&entry.key);
            }
        }
        let entries = self.0.iter();
        entries
            .filter(|entry| entry.scope != "command" && keys.contains(&entry.key))
            .flat_map(Entry::format_entry)
            .collect()
    }
}

impl Entry {
    fn format_entry(&self) -> Vec<u8> {
        let (section, name) = self.key.rsplit_once('.').unwrap_or_default();
        let header = match section.split_once('.') {
            Some((section, subsection)) => [
                section.as_bytes(),
                b" ",
                &quote_value(subsection.as_bytes()),
            ]
            .concat(),
            None => section.into(),
        };
        let value = self.value.as_deref();
        let assignment = value.map(|value| [&b" = "[..], &quote_value(value)].concat());
        let assignment = assignment.unwrap_or_default();
        [b"[", &*header, b"]\n", name.as_bytes(), &assignment, b"\n"].concat()
    }
}

/// `value` as a quoted string of a config file.
pub(super) fn quote_value(value: &[u8]) -> Vec<u8> {
    let escaped = value.iter().flat_map(|byte| match byte {
        b'"' | b'\\' => vec![b'\\', *byte],
        b'\n' => b"\\n".to_vec(),
        _ => vec![*byte],
    });
    std::iter::once(b'"').chain(escaped).chain(*b"\"").collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::infra::git::invocation::GitCommand;
    use crate::infra::process::{Environment, ProcessSpawner};

    #[test]
    fn formatted_entries_round_trip_through_git() {
        let mut random = fastrand::Rng::with_seed(15);
        let mut generate_text = |alphabet: &[char]| -> String {
            let length = random.usize(1..8);
            (0..length).flat_map(|_| random.choice(alphabet)).collect()
        };
        let alphabet = ['a', 'B', '.', ' ', '"', '\\', '#', ';', ']', '=', 'é', '\n'];
        let mut listing = String::from("local\0file:outer\0includeif.onbranch:x.path\ninner\0");
        let mut expected = String::new();
        for _ in 0..200 {
            let subsection = generate_text(&alphabet[..11]);
            let value = generate_text(&alphabet);
            let setting = format!("section.{subsection}.name\n{value}\0");
            listing += &format!("local\0file:inner\0{setting}");
            expected += &setting;
        }
        listing += "local\0file:outer\0user.name\nunconditional\0";
        let spawner = ProcessSpawner::new(Environment::from_current_process());
        let actual = GitCommand::new(
            &spawner,
            "/".as_ref(),
            &["config", "-z", "--list", "--file=-"],
        )
        .with_input(Config::parse_listing(listing.as_bytes()).format_conditional_entries())
        .read_stdout();
        assert_eq!(decode_text(&actual.unwrap()), expected);
    }
}
