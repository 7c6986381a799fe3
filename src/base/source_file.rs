//! Reads user-written text files, with size limits and normalized encoding and line endings.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use crate::base::diagnostic::Diagnostic;

/// The maximum file size that [`SourceFile::read_file`] accepts.
pub const MAX_BYTES: usize = 8 << 20;
/// The maximum size of a config, protocol, theme or keymap file.
const MAX_SETTINGS_BYTES: usize = 256 << 10;

/// The text of a file, with LF line endings and no byte order mark.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    /// The file name to show in diagnostics.
    pub name: String,
    pub text: String,
}

impl SourceFile {
    /// Reads UTF-8, or UTF-16 with a byte order mark.
    pub fn read_file(path: &Path) -> Result<Self, Diagnostic> {
        let (name, file) = open_file(path)?;
        Self::read_stream_with_limit(name, file, MAX_BYTES, "split it into smaller files")
    }

    /// Like [`Self::read_file`], for a file that an agent can replace with a symlink or a FIFO.
    pub fn read_untrusted_file(path: &Path) -> Result<Self, Diagnostic> {
        let name = path.display().to_string();
        let file = crate::base::fs::open_untrusted_file(path)
            .map_err(|error| create_read_error(&name, &error))?;
        Self::read_stream_with_limit(name, file, MAX_BYTES, "split it into smaller files")
    }

    /// Like [`Self::read_file`], with the size limit for a config, protocol, theme or keymap file.
    pub fn read_settings(path: &Path) -> Result<Self, Diagnostic> {
        let (name, file) = open_file(path)?;
        Self::read_settings_from(name, file)
    }

    /// Like [`Self::read_settings`], but reads from `stream`.
    pub fn read_settings_from(name: String, stream: impl Read) -> Result<Self, Diagnostic> {
        Self::read_stream_with_limit(
            name,
            stream,
            MAX_SETTINGS_BYTES,
            "check that it contains only settings",
        )
    }

    fn read_stream_with_limit(
        name: String,
        stream: impl Read,
        limit: usize,
        hint: &str,
    ) -> Result<Self, Diagnostic> {
        let mut bytes = Vec::new();
        let read_result = stream.take(limit as u64 + 1).read_to_end(&mut bytes);
        read_result.map_err(|error| create_read_error(&name, &error))?;
        if bytes.len() > limit {
            let message = match limit >> 20 {
                0 => format!("the file is over the limit of {} KiB", limit >> 10),
                size => format!("the file is over the limit of {size} MiB"),
            };
            return Err(Diagnostic::new(name, message).with_hint(hint));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let source = Self::new(name, text);
        let is_invalid = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
        match source.text.find(is_invalid) {
            Some(offset) => Err(source
                .create_error_at(offset..offset + 1, "the file is not UTF-8 text")
                .with_hint("save it as UTF-8")),
            None => Ok(source),
        }
    }

    pub fn new(name: impl Into<String>, text: impl AsRef<str>) -> Self {
        let text = text.as_ref().trim_start_matches('\u{feff}');
        Self {
            name: name.into(),
            text: text.replace("\r\n", "\n").replace('\r', "\n"),
        }
    }

    /// Creates a diagnostic for the whole file, with no line number.
    pub fn create_error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(&self.name, message)
    }

    /// Creates a diagnostic for the byte range `span` of [`Self::text`]. The underline stops at the
    /// end of the first line.
    pub fn create_error_at(&self, span: Range<usize>, message: impl Into<String>) -> Diagnostic {
        Diagnostic::with_excerpt(&self.name, &self.text, span, message)
    }
}

fn open_file(path: &Path) -> Result<(String, File), Diagnostic> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| create_read_error(&name, &error))?;
    Ok((name, file))
}

/// Reads the file at `path` or, if `path` is a directory, the Markdown files directly in it, sorted
/// by name.
pub fn read_file_or_directory(path: &Path) -> Result<Vec<SourceFile>, Diagnostic> {
    if !path.is_dir() {
        return Ok(vec![SourceFile::read_file(path)?]);
    }
    let name = path.display().to_string();
    let mut files: Vec<_> = std::fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| create_read_error(&name, &error))?;
    files.retain(|file| {
        let is_markdown = file
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
        let is_hidden = file
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        is_markdown && !is_hidden && !file.is_dir()
    });
    files.sort();
    let mut sources = Vec::new();
    let mut total_bytes = 0;
    for file in files {
        let source = SourceFile::read_file(&file)?;
        total_bytes += source.text.len();
        if total_bytes > MAX_BYTES {
            let message = format!(
                "the directory's files are over the limit of {} MiB",
                MAX_BYTES >> 20
            );
            return Err(
                Diagnostic::new(name, message).with_hint("split it into smaller directories")
            );
        }
        sources.push(source);
    }
    if sources.is_empty() {
        return Err(
            Diagnostic::new(name, "this directory has no Markdown files")
                .with_hint("name a file in it"),
        );
    }
    Ok(sources)
}

fn create_read_error(name: &str, error: &io::Error) -> Diagnostic {
    match error.kind() {
        io::ErrorKind::NotFound => {
            Diagnostic::new(name, "there is no such file").with_hint("check the path")
        }
        io::ErrorKind::IsADirectory => {
            Diagnostic::new(name, "this is a directory, not a file").with_hint("name a file in it")
        }
        _ => Diagnostic::new(name, format!("the file cannot be read: {error}")),
    }
}

/// Returns an error if a symlink in `path` resolves outside `checkout` or into `.git`. Symlinks in
/// a cloned repository are untrusted, so they must not redirect a write.
pub fn ensure_inside_checkout(checkout: &Path, path: &Path) -> Result<(), Diagnostic> {
    let absolute_path = std::path::absolute(path).unwrap_or_default();
    let root = checkout.canonicalize().unwrap_or_default();
    let is_inside = |canonical_path: std::path::PathBuf| {
        canonical_path.starts_with(&root) && !canonical_path.starts_with(root.join(".git"))
    };
    let mut ancestors = absolute_path.ancestors().filter(|ancestor| {
        ancestor
            .parent()
            .is_some_and(|parent| parent.starts_with(checkout))
    });
    match ancestors
        .find(|ancestor| ancestor.is_symlink() && !ancestor.canonicalize().is_ok_and(is_inside))
    {
        None => Ok(()),
        Some(symlink) => Err(Diagnostic::new(
            symlink.to_string_lossy(),
            "this symlink leads out of the checkout, so nothing is written through it",
        )
        .with_hint("remove the symlink, or name the file by its real path")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<SourceFile, Diagnostic> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        SourceFile::read_file(file.path())
    }

    #[test]
    fn encodings_and_line_endings_are_normalized() {
        let content = "\u{feff}a: 主题\r\nb\rc\n";
        let little_endian: Vec<u8> = content.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big_endian: Vec<u8> = content.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [content.as_bytes(), &little_endian, &big_endian] {
            assert_eq!(read_bytes(bytes).unwrap().text, "a: 主题\nb\nc\n");
        }
    }

    #[test]
    fn read_errors_report_cause() {
        let directory = tempfile::tempdir().unwrap();
        let get_error_message = |path: &Path| SourceFile::read_file(path).unwrap_err().message;
        assert!(get_error_message(directory.path()).contains("directory"));
        assert!(get_error_message(&directory.path().join("absent")).contains("no such file"));
        assert!(
            read_bytes(&vec![b'a'; MAX_BYTES + 1])
                .unwrap_err()
                .message
                .contains("8 MiB")
        );
        let latin1_error = read_bytes(b"a\ncaf\xe9\n").unwrap_err();
        assert_eq!(
            (latin1_error.line, &*latin1_error.message),
            (Some(2), "the file is not UTF-8 text")
        );
    }
}
