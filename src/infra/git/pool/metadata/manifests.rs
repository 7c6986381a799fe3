//! Recognizing dependency manifests and lock files by name.

use std::path::Path;

use crate::infra::git::pool::paths::to_path_key;

/// The names of the files that declare the dependencies that setup installs.
const MANIFESTS: &str = "\
    package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml \
    bun.lockb deno.json deno.jsonc .npmrc .yarnrc.yml .nvmrc Cargo.toml rust-toolchain.toml go.mod \
    go.sum go.work go.work.sum pyproject.toml setup.py setup.cfg Pipfile environment.yml \
    pixi.toml .python-version Gemfile composer.json pom.xml build.gradle build.gradle.kts \
    settings.gradle settings.gradle.kts libs.versions.toml build.sbt deps.edn project.clj mix.exs \
    rebar.config pubspec.yaml Package.swift Package.resolved Podfile packages.lock.json \
    Directory.Packages.props conanfile.txt conanfile.py vcpkg.json stack.yaml cabal.project \
    build.zig.zon Project.toml Manifest.toml .terraform.lock.hcl .tool-versions mise.toml";

const MANIFEST_SUFFIXES: &str = ".lock .lockfile .csproj .fsproj .gemspec .cabal";

pub(crate) fn is_manifest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    MANIFESTS
        .split_whitespace()
        .any(|manifest_name| manifest_name == name)
        || (MANIFEST_SUFFIXES.split_whitespace()).any(|suffix| name.ends_with(suffix))
        || (name.ends_with(".txt") || name.ends_with(".in"))
            && (to_path_key(path).contains("requirements") || name.starts_with("constraints"))
}
