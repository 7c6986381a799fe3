//! Resolves the paths in each module to absolute paths.

use crate::parser::Modules;

/// One path that a module references. Paths in this crate start with `crate`.
pub(crate) struct Dependency {
    pub importer: String,
    /// The absolute path. Only its first segment is resolved, so a re-export belongs to the module
    /// that exports it.
    pub path: String,
    /// The absolute path of the definition, after all re-exports are followed.
    pub definition: String,
}

pub(crate) fn list_dependencies(modules: &Modules) -> Vec<Dependency> {
    let mut dependencies = Vec::new();
    for (importer, module) in modules {
        for path in &module.paths {
            let [path, definition] = [false, true].map(|follows_exports| {
                let mut resolver = Resolver {
                    modules,
                    follows_exports,
                    active_lookups: Vec::new(),
                };
                resolver.resolve_path(importer, path)
            });
            dependencies.push(Dependency {
                importer: importer.clone(),
                path,
                definition,
            });
        }
    }
    dependencies
}

struct Resolver<'a> {
    modules: &'a Modules,
    follows_exports: bool,
    /// The names being resolved, to stop the recursion at mutual glob imports and at `use a::a`.
    active_lookups: Vec<String>,
}

impl Resolver<'_> {
    fn resolve_path(&mut self, module_path: &str, path: &str) -> String {
        let segments = Vec::from_iter(path.split("::"));
        let mut resolved = module_path.to_owned();
        for (index, &segment) in segments.iter().enumerate() {
            let is_last = index + 1 == segments.len();
            resolved = match segment {
                "crate" => segment.to_owned(),
                "self" => resolved,
                "super" => resolved.rsplit_once("::").unwrap_or_default().0.to_owned(),
                _ if index == 0 => self
                    .resolve_name(&resolved, segment, is_last)
                    .unwrap_or_else(|| segment.to_owned()),
                _ => self
                    .follows_exports
                    .then(|| self.resolve_name(&resolved, segment, is_last))
                    .flatten()
                    .unwrap_or_else(|| format!("{resolved}::{segment}")),
            };
        }
        resolved
    }

    /// Returns the absolute path of `name` in `module_path`, or `None` if it is not declared there.
    /// A function may have the name of a module; the last segment of a path prefers the function.
    fn resolve_name(&mut self, module_path: &str, name: &str, is_last: bool) -> Option<String> {
        let module = self.modules.get(module_path)?;
        let qualified_path = format!("{module_path}::{name}");
        let import = module.imports.get(name);
        if self.modules.contains_key(&qualified_path) && !(is_last && import.is_some()) {
            return Some(qualified_path);
        }
        if self.active_lookups.contains(&qualified_path) {
            return None;
        }
        self.active_lookups.push(qualified_path.clone());
        let resolved = match import {
            Some(path) => Some(self.resolve_path(module_path, path)),
            None if module.definitions.contains(name) => Some(qualified_path),
            None => module.glob_imports.iter().find_map(|prefix| {
                let source = self.resolve_path(module_path, prefix);
                self.resolve_name(&source, name, is_last)
            }),
        };
        self.active_lookups.pop();
        resolved
    }
}
