//! Substitutes directory paths in text, such as a path list, a command line option, a URL or source
//! code.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The bytes that can precede or follow a path in a text.
const DELIMITERS: &[u8] = b":;,= \t\r\n\"'";

#[derive(Clone, Default)]
pub(crate) struct Substitution(Vec<(PathBuf, PathBuf)>);

impl Substitution {
    /// Maps `from` to `to`. If several mappings match, the longest `from` applies, and among equal
    /// ones the last added.
    pub(crate) fn add_mapping(&mut self, from: &Path, to: &Path) {
        self.0.push((from.components().collect(), to.to_owned()));
    }

    pub(crate) fn replace_paths(&self, text: &[u8]) -> Vec<u8> {
        let mut result = Vec::with_capacity(text.len());
        let mut index = 0;
        while let Some(byte) = text.get(index) {
            let (before, rest) = text.split_at(index);
            let mappings = self.0.iter();
            let longest_match = mappings
                .map(|(from, to)| (from.as_os_str().as_bytes(), to.as_os_str().as_bytes()))
                .filter(|(from, _)| rest.strip_prefix(*from).is_some_and(is_directory_end))
                .max_by_key(|(from, _)| from.len());
            match longest_match.filter(|_| is_path_start(before)) {
                Some((from, to)) => {
                    result.extend(to);
                    index += from.len();
                }
                None => {
                    result.push(*byte);
                    index += 1;
                }
            }
        }
        result
    }
}

/// Whether an absolute path can start after `preceding_text`: at a delimiter, after an option such
/// as `-I`, after `#!`, or after the slashes of a URL.
fn is_path_start(preceding_text: &[u8]) -> bool {
    let word = preceding_text
        .rsplit(|byte| DELIMITERS.contains(byte))
        .next();
    match word.unwrap_or_default() {
        [b'-', letters @ ..] => letters.iter().all(u8::is_ascii_alphabetic),
        b"#!" => true,
        word => word.iter().all(|byte| *byte == b'/'),
    }
}

/// Whether a path that continues with `rest` is the directory that precedes `rest`, or is inside
/// it.
fn is_directory_end(rest: &[u8]) -> bool {
    let is_component_end =
        |rest: &[u8]| (rest.first()).is_none_or(|byte| *byte == b'/' || DELIMITERS.contains(byte));
    is_component_end(rest) && !rest.strip_prefix(b"/..").is_some_and(is_component_end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaces_only_paths_in_the_directory() {
        let mut substitution = Substitution::default();
        substitution.add_mapping("/app".as_ref(), "/tree".as_ref());
        substitution.add_mapping("/app/.cargo/".as_ref(), "/app/.cargo".as_ref());
        let cases = [
            ("/app", "/tree"),
            ("/app/src", "/tree/src"),
            ("-I/app/include", "-I/tree/include"),
            ("#!/app/bin/python", "#!/tree/bin/python"),
            ("sqlite:////app/db", "sqlite:////tree/db"),
            ("/app/..data", "/tree/..data"),
            ("/app/.cargo/bin", "/app/.cargo/bin"),
            ("/app/../util", "/app/../util"),
            ("/apple", "/apple"),
            ("/srv/app", "/srv/app"),
            ("src/app", "src/app"),
            ("http://host/app", "http://host/app"),
        ];
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..500 {
            let mut text = String::new();
            let mut expected = String::new();
            for _ in 0..random.usize(1..5) {
                let (input, output) = random.choice(cases).unwrap();
                let delimiter = char::from(*random.choice(DELIMITERS).unwrap());
                text += &format!("{input}{delimiter}");
                expected += &format!("{output}{delimiter}");
            }
            assert_eq!(
                substitution.replace_paths(text.as_bytes()),
                expected.as_bytes()
            );
        }
    }
}
