//! Validates a description's values, so that a builder treats each of them as literal text.

use std::collections::HashSet;
use std::path::Path;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use super::description::{
    BuildDescription, DevImage, SOURCE_DIRECTORY, ServiceImage, VariableMap, resolve_image_path,
};
use super::error::Error;
use super::index::PackageIndex;
use crate::base::source_file::SourceFile;

pub(super) struct DescriptionError {
    /// The object keys and array indexes that lead to the value.
    key_path: Vec<String>,
    pub message: String,
    pub hint: String,
}

impl DescriptionError {
    /// Converts to an [`Error`], located in `source` if the description came from a file.
    pub(super) fn into_error(self, source: Option<&SourceFile>) -> Error {
        let Self { message, hint, .. } = &self;
        let Some(source) = source else {
            let edit_hint =
                "`--describe` prints the description to edit, and `--from` takes it back";
            return Error::InvalidValue {
                message: message.clone(),
                hint: format!("{hint} ({edit_hint})"),
            };
        };
        let tree = jsonc_parser::parse_to_ast(&source.text, &<_>::default(), &<_>::default());
        let root = tree.ok().and_then(|tree| tree.value);
        let span = root.map_or(0..0, |root| {
            let range = find_json_value(&root, &self.key_path).range();
            range.start..range.end
        });
        source.create_error_at(span, message).with_hint(hint).into()
    }
}

/// Returns the value at `key_path`, or its nearest existing ancestor.
fn find_json_value<'a>(value: &'a Value<'a>, key_path: &[String]) -> &'a Value<'a> {
    let child = key_path.first().and_then(|key| match value {
        Value::Object(object) => object.get(key).map(|property| &property.value),
        Value::Array(array) => array.elements.get(key.parse::<usize>().ok()?),
        _ => None,
    });
    child.map_or(value, |child| find_json_value(child, &key_path[1..]))
}

/// Keeps only the first error, because the search for similar package names is slow.
struct DescriptionLinter<'a> {
    /// The space-separated keys of the object that is being checked.
    key_prefix: String,
    index: Option<&'a PackageIndex>,
    first_error: Option<DescriptionError>,
}

pub(super) fn lint_mirrors(description: &BuildDescription) -> Option<DescriptionError> {
    let mut linter = DescriptionLinter::new("", None);
    let base = &description.base;
    if !is_word(base, "._-/:@") {
        let message = format!("`{base}` is not the name of an image");
        linter.add_error("base", message, "write it as `registry/name:tag`");
    }
    match reqwest::Url::parse(&description.repository) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => linter.add_error(
            "repository",
            "the repository's address holds credentials, which images would keep",
            "use a mirror that needs none",
        ),
        Ok(url) if matches!(url.scheme(), "http" | "https") => {}
        _ => linter.add_error(
            "repository",
            format!("`{}` is not an HTTP address", description.repository),
            "give the address under which `x86_64/APKINDEX.tar.gz` is served",
        ),
    }
    linter.first_error
}

pub(super) fn lint_structure(
    description: &BuildDescription,
    is_dev: bool,
) -> Option<DescriptionError> {
    let mut linter = DescriptionLinter::new("", None);
    if is_dev && description.dev.is_none() {
        let hint = "`cantata image --dev --describe` prints one";
        linter.add_error("dev", "the description has no `dev`", hint);
    } else if !is_dev && description.services.is_empty() {
        let hint = "add one, or pass `--dev` for the image that agents work in";
        linter.add_error("services", "the description has no service", hint);
    }
    let mut names = HashSet::new();
    for (service_index, ServiceImage { name, .. }) in description.services.iter().enumerate() {
        if !names.insert(name) {
            let message = format!("two services are named `{name}`");
            linter.add_error(
                &format!("services {service_index} name"),
                message,
                "rename one",
            );
        }
    }
    linter.first_error
}

pub(super) fn lint_dev_image(
    dev: &DevImage,
    index: Option<&PackageIndex>,
) -> Option<DescriptionError> {
    let mut linter = DescriptionLinter::new("dev", index);
    linter.lint_packages("packages", &dev.packages);
    linter.lint_variables("environment", &dev.environment);
    linter.first_error
}

pub(super) fn lint_service(
    service_index: usize,
    service: &ServiceImage,
    root: &Path,
    index: Option<&PackageIndex>,
) -> Option<DescriptionError> {
    let mut linter = DescriptionLinter::new(&format!("services {service_index}"), index);
    let name = &service.name;
    let build = &service.build;
    let runtime = &service.runtime;
    let mut words = name.split(['-', '_', '.']);
    if !words.all(|word| is_word(word, "")) || *name != name.to_lowercase() {
        let hint = "use lower-case letters and digits, joined by hyphens";
        linter.add_error("name", format!("`{name}` cannot name an image"), hint);
    }
    linter.lint_paths(service, root);
    linter.lint_packages("build packages", &build.packages);
    linter.lint_variables("build environment", &build.environment);
    let mut packages = runtime
        .packages
        .iter()
        .map(|package| get_package_name(package));
    if let Some(entry_index) =
        packages.position(|package_name| ["apk-tools", "wolfi-base"].contains(&package_name))
    {
        let message = "this would put a package manager in the final image";
        let hint = "list the packages that the service needs; `busybox` gives a shell";
        linter.add_error(&format!("runtime packages {entry_index}"), message, hint);
    }
    linter.lint_packages("runtime packages", &runtime.packages);
    linter.lint_variables("runtime environment", &runtime.environment);
    if runtime.start.is_empty() {
        let hint = "fill in `start` with the program and its arguments";
        linter.add_error(
            "runtime start",
            format!("nothing says how `{name}` starts"),
            hint,
        );
    }
    for (key, words) in [
        ("start", &runtime.start),
        ("health_check", &runtime.health_check),
    ] {
        if matches!(&words[..], [only] if only.contains(' ') && !only.starts_with('/')) {
            let message = format!("`{key}` is one entry with spaces, and no shell splits it");
            let hint = r#"give each word its own entry, as in ["node", "server.js"]"#;
            linter.add_error(&format!("runtime {key}"), message, hint);
        }
    }
    if let Some(entry_index) = runtime.ports.iter().position(|port| *port == 0) {
        let hint = "give a port from 1 to 65535";
        linter.add_error(
            &format!("runtime ports {entry_index}"),
            "0 is not a port",
            hint,
        );
    }
    linter.first_error
}

impl<'a> DescriptionLinter<'a> {
    fn new(key_prefix: &str, index: Option<&'a PackageIndex>) -> Self {
        Self {
            key_prefix: key_prefix.to_owned(),
            index,
            first_error: None,
        }
    }

    fn add_error(&mut self, keys: &str, message: impl Into<String>, hint: impl Into<String>) {
        let key_path = self.key_prefix.split_whitespace().chain(keys.split(' '));
        self.first_error.get_or_insert(DescriptionError {
            key_path: key_path.map(str::to_owned).collect(),
            message: message.into(),
            hint: hint.into(),
        });
    }

    fn lint_packages(&mut self, keys: &str, packages: &[String]) {
        for (package_index, package) in packages.iter().enumerate() {
            let keys = format!("{keys} {package_index}");
            let name = get_package_name(package);
            if self.first_error.is_some() {
                return;
            } else if !is_word(package, "+._-:=<>~") {
                let message = format!("`{package}` is not the name of a package");
                self.add_error(&keys, message, "give each package an entry of its own");
            } else if let Some(index) = self.index.filter(|index| !index.contains_package(name)) {
                let hint = match &index.find_similar_names(name)[..] {
                    [] => "remove it, or find its name with `apk search`".to_owned(),
                    similar => format!("did you mean `{}`?", similar.join("`, `")),
                };
                self.add_error(&keys, format!("the index has no package `{name}`"), hint);
            }
        }
    }

    fn lint_variables(&mut self, keys: &str, variables: &VariableMap) {
        for (name, value) in variables {
            let keys = format!("{keys} {name}");
            if name.is_empty() || !is_word(&format!("x{name}"), "_.") {
                let message = format!("`{name}` is not the name of an environment variable");
                self.add_error(&keys, message, "use letters, digits and underscores");
            } else if value.contains(char::is_control) {
                let message = format!("`{name}` has a line break or a control character");
                self.add_error(&keys, message, "keep it to one line, or ship it as a file");
            }
        }
    }

    fn lint_paths(&mut self, service: &ServiceImage, root: &Path) {
        let ServiceImage { path, build, .. } = service;
        let is_inside = Path::new(&resolve_image_path(path, ".")).starts_with(SOURCE_DIRECTORY);
        if path.starts_with('/') || !is_inside || !root.join(path).is_dir() {
            let message = format!("`{path}` is not a directory in {}", root.display());
            self.add_error("path", message, "give a path from there, or `.`");
        }
        self.lint_literal_path("path", path, "");
        let caches: Vec<String> = build
            .caches
            .iter()
            .map(|cache| resolve_image_path(path, cache))
            .collect();
        let cache_paths: HashSet<&Path> = caches.iter().map(Path::new).collect();
        for (entry_index, cache) in caches.iter().enumerate() {
            self.lint_literal_path(&format!("build caches {entry_index}"), cache, " ,=~");
        }
        for (entry_index, artifact) in build.artifacts.iter().enumerate() {
            let keys = format!("build artifacts {entry_index}");
            let absolute_path = resolve_image_path(path, artifact);
            self.lint_literal_path(&keys, artifact, "");
            if Path::new(&absolute_path)
                .ancestors()
                .any(|ancestor| cache_paths.contains(ancestor))
            {
                let message = format!("`{artifact}` is in a cache, which no layer holds");
                let hint = "copy it out in the command that builds it, and name the copy";
                self.add_error(&keys, message, hint);
            } else if ["/", "/usr", "/usr/bin", "/usr/sbin", "/bin", "/sbin"]
                .contains(&&*absolute_path)
            {
                let message = format!("`{artifact}` holds the base's package manager");
                self.add_error(&keys, message, "name only the files that the service needs");
            }
        }
    }

    /// Rejects special characters in `path`: builders expand variables, quotes and globs, and each
    /// escapes them differently.
    fn lint_literal_path(&mut self, keys: &str, path: &str, extra_characters: &str) {
        let is_special =
            |c: &char| c.is_control() || "$*?[\\\"'".contains(*c) || extra_characters.contains(*c);
        if let Some(special) = path.chars().find(is_special) {
            let message = format!("a builder would not take the {special:?} in `{path}` as text");
            self.add_error(
                keys,
                message,
                "give a plain path, or the directory above it",
            );
        }
    }
}

/// Returns `package` without a version constraint, as in `git>2.40`.
fn get_package_name(package: &str) -> &str {
    let name = package.split(['=', '<', '>', '~']).next();
    name.unwrap_or_default()
}

/// Whether `text` starts with a letter or digit, and has only those and `punctuation`.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text
            .chars()
            .all(|c| is_alphanumeric(c) || punctuation.contains(c))
}
