//! Checks that the documentation's links and file paths exist.

use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Tag, TagEnd};

use super::{Page, assert_no_errors, find_files, get_repository_root, read_pages};

#[test]
fn every_link_and_anchor_resolves() {
    let mut errors = Vec::new();
    for page in read_pages() {
        for (file, anchor) in list_links(&page) {
            if !file.exists()
                || anchor
                    .as_ref()
                    .is_some_and(|anchor_name| !list_anchors(&file).contains(anchor_name))
            {
                errors.push(format!("{}: {file:?} {anchor:?}", page.path.display()));
            }
        }
    }
    assert_no_errors(errors);
}

#[test]
fn readme_lists_every_page() {
    let readme_links = list_links(&Page::read_file(&get_repository_root().join("README.md")));
    let mut unlisted_pages = find_files("docs", ".md");
    unlisted_pages.retain(|page| !readme_links.iter().any(|(file, _)| file == page));
    assert_no_errors(unlisted_pages.iter().map(|page| page.display().to_string()));
}

/// A path that contains `NAME` is a placeholder, and is skipped.
#[test]
fn paths_in_contributor_docs_exist() {
    let directories = ["src/", "tests/", "assets/", "keymaps/", "docs/", ".ci/"];
    let mut errors = Vec::new();
    for name in ["CONTRIBUTING.md", "docs/architecture.md"] {
        for span in Page::read_file(&get_repository_root().join(name)).list_code_spans() {
            let path = span.split(' ').next().unwrap();
            let is_repository_path = directories
                .iter()
                .any(|directory| path.starts_with(directory));
            if is_repository_path
                && !path.contains("NAME")
                && !get_repository_root().join(path).exists()
            {
                errors.push(format!("{name}: {path}"));
            }
        }
    }
    assert_no_errors(errors);
}

/// Returns the file and anchor of each relative link in `page`.
fn list_links(page: &Page) -> Vec<(PathBuf, Option<String>)> {
    let urls = page.parse_events().filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let relative_urls = urls.filter(|url| !url.contains("://"));
    relative_urls
        .map(|url| match url.split_once('#') {
            Some(("", anchor)) => (page.path.clone(), Some(anchor.to_owned())),
            Some((file, anchor)) => (page.path.with_file_name(file), Some(anchor.to_owned())),
            None => (page.path.with_file_name(&*url), None),
        })
        .collect()
}

/// Returns the anchors that a forge generates for the headings of `file`.
fn list_anchors(file: &Path) -> Vec<String> {
    let page = Page::read_file(file);
    let mut anchors = Vec::new();
    let mut title = String::new();
    for event in page.parse_events() {
        match event {
            Event::Start(Tag::Heading { .. }) => title.clear(),
            Event::Text(text) | Event::Code(text) => title += &text,
            Event::End(TagEnd::Heading(_)) => {
                title.retain(|character| character.is_alphanumeric() || " -_".contains(character));
                anchors.push(title.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}
