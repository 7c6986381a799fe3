//! Tests the documentation against the code: its reference pages, its examples and its links.

mod examples;
mod keymap;
mod links;
mod reference;
mod schema_conformance;
mod schemas;

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

struct Page {
    path: PathBuf,
    text: String,
}

/// A fenced block of a page.
struct Example {
    /// The path and line number of the block.
    location: String,
    text: String,
}

/// Returns every fenced block in `language`. Panics if there is none.
fn list_examples(language: &str) -> Vec<Example> {
    let mut examples = Vec::new();
    for page in read_pages() {
        let mut events = page.parse_events().into_offset_iter();
        while let Some((event, span)) = events.next() {
            if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(block_language))) = event
                && *block_language == *language
            {
                let line = page.text[..span.start].matches('\n').count() + 1;
                let texts = events.by_ref().map_while(|(event, _)| match event {
                    Event::Text(text) => Some(text.into_string()),
                    _ => None,
                });
                examples.push(Example {
                    location: format!("{}:{line}", page.path.display()),
                    text: texts.collect(),
                });
            }
        }
    }
    assert!(
        !examples.is_empty(),
        "the documentation has no {language} code block"
    );
    examples
}

impl Example {
    /// Returns the path in the first line, if that is a comment that starts with a path.
    fn get_file_path(&self) -> Option<&str> {
        let word = self.text.strip_prefix("# ")?.split_whitespace().next()?;
        Some(word.trim_end_matches(['.', ','])).filter(|word| word.contains('/'))
    }
}

impl Page {
    fn read_file(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            text: fs::read_to_string(path).unwrap(),
        }
    }

    fn parse_events(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    /// Returns the inline code spans of the page.
    fn list_code_spans(&self) -> impl Iterator<Item = String> {
        self.parse_events().filter_map(|event| match event {
            Event::Code(code) => Some(code.into_string()),
            _ => None,
        })
    }
}

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn find_files(directory: &str, suffix: &str) -> Vec<PathBuf> {
    let paths = ignore::Walk::new(get_repository_root().join(directory))
        .map(|entry| entry.unwrap().into_path());
    let matching_paths =
        Vec::from_iter(paths.filter(|path| path.to_string_lossy().ends_with(suffix)));
    assert!(
        !matching_paths.is_empty(),
        "{directory} has no file with the suffix {suffix}"
    );
    matching_paths
}

fn read_pages() -> Vec<Page> {
    let root_pages = ["README.md", "CONTRIBUTING.md"].map(|name| get_repository_root().join(name));
    let paths = root_pages.into_iter().chain(find_files("docs", ".md"));
    paths.map(|path| Page::read_file(&path)).collect()
}

/// Panics with all of `errors`, unless there are none.
#[track_caller]
fn assert_no_errors(errors: impl IntoIterator<Item = String>) {
    let errors = Vec::from_iter(errors);
    assert!(errors.is_empty(), "\n{}", errors.join("\n"));
}
