//! Masks streamed output, in which a secret can span chunks.

use super::{Secrets, get_known_secrets};

#[derive(Default)]
pub(crate) struct StreamMasker {
    /// The suffix of the output so far that is a prefix of a secret.
    pending: Vec<u8>,
}

/// One masked chunk of output.
pub(crate) struct MaskedChunk {
    /// The bytes for live display, which cannot delay a prompt or an echo. They may end with a
    /// prefix of a secret.
    pub live: Vec<u8>,
    /// The bytes to store. A possible prefix of a secret is deferred to a later chunk.
    pub stored: Vec<u8>,
}

impl StreamMasker {
    pub(crate) fn push_chunk(&mut self, bytes: &[u8]) -> MaskedChunk {
        self.push_chunk_with_secrets(&get_known_secrets(), bytes)
    }

    /// The masked bytes that remain to be stored if the output ends now.
    pub(crate) fn get_remainder(&self) -> Vec<u8> {
        get_known_secrets().mask_bytes(&self.pending).into_owned()
    }

    pub(super) fn push_chunk_with_secrets(
        &mut self,
        secrets: &Secrets,
        bytes: &[u8],
    ) -> MaskedChunk {
        let buffer = [&self.pending, bytes].concat();
        let mut matches = secrets.find_matches(&buffer);
        let live = secrets
            .replace_matches(&buffer, self.pending.len(), &matches)
            .into();
        let max_length = secrets
            .entries
            .iter()
            .map(|secret| secret.value.len())
            .max();
        let is_inside = |offset| {
            matches
                .iter()
                .any(|occurrence| occurrence.start() < offset && offset < occurrence.end())
        };
        let split_offset = (buffer.len().saturating_sub(max_length.unwrap_or(0))..buffer.len())
            .find(|offset| is_secret_prefix(secrets, &buffer[*offset..]) && !is_inside(*offset))
            .unwrap_or(buffer.len());
        matches.retain(|occurrence| occurrence.end() <= split_offset);
        self.pending = buffer[split_offset..].to_vec();
        let stored = secrets
            .replace_matches(&buffer[..split_offset], 0, &matches)
            .into();
        MaskedChunk { live, stored }
    }
}

fn is_secret_prefix(secrets: &Secrets, prefix: &[u8]) -> bool {
    let next_index = (secrets.entries).partition_point(|secret| secret.value.as_bytes() <= prefix);
    let next_secret = secrets.entries.get(next_index);
    next_secret.is_some_and(|secret| secret.value.as_bytes().starts_with(prefix))
}
