//! The package names in a repository's APKINDEX, cached for a day.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::read::MultiGzDecoder;

use super::error::Error;
use crate::base::diagnostic::find_nearest_match;
use crate::base::fs::{PRIVATE_MODE, replace_file_without_sync};
use crate::base::id;
use crate::infra::http;

const CACHE_LIFETIME: Duration = Duration::from_hours(24);
/// Timeout for the server's response headers.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DOWNLOAD_BYTES: usize = 256 << 20;
const MAX_TEXT_BYTES: u64 = 1 << 30;
const MAX_SUGGESTIONS: usize = 4;

/// The package names, including the names that packages provide.
pub(super) struct PackageIndex(BTreeSet<String>);

impl PackageIndex {
    /// Loads the index of `repository`. If the download fails, uses a stale cache and adds to
    /// `notes`.
    pub(super) async fn load_index(
        repository: &str,
        should_refresh: bool,
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let repository = repository.trim_end_matches('/');
        let architecture = std::env::consts::ARCH;
        let url = format!("{repository}/{architecture}/APKINDEX.tar.gz");
        let file = get_cache_path(&url);
        let read_cached = || Self::read_cache(file.as_deref()?);
        let get_cache_age = || {
            file.as_ref()?
                .metadata()
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()
        };
        if !should_refresh
            && get_cache_age().is_some_and(|age| age < CACHE_LIFETIME)
            && let Some(index) = read_cached()
        {
            return Ok(index);
        }
        let parse_download = |bytes: Vec<u8>| {
            Self::parse_archive(&bytes).map_err(|error| format!("it is not an APKINDEX: {error}"))
        };
        match download_index(&url).await.and_then(parse_download) {
            Ok(index) => {
                if let Some(Err(error)) = file.map(|file| index.write_cache(&file)) {
                    notes.push(format!("the package index was not cached: {error}"));
                }
                Ok(index)
            }
            Err(cause) => {
                let error = Error::Index {
                    address: url,
                    cause,
                };
                let Some(index) = read_cached() else {
                    return Err(error);
                };
                notes.push(format!("a stale cached copy is used, since {error}"));
                Ok(index)
            }
        }
    }

    pub(super) fn contains_package(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Returns the part between `prefix` and `suffix` of each package name that has both.
    pub(super) fn list_name_infixes<'a>(
        &'a self,
        prefix: &str,
        suffix: &str,
    ) -> impl Iterator<Item = &'a str> {
        let names = self.0.range(prefix.to_owned()..);
        let remainders = names.map_while(move |name| name.strip_prefix(prefix));
        remainders.filter_map(move |rest| rest.strip_suffix(suffix))
    }

    /// Returns other versions of the package `name`, newest first, or else similarly spelled names.
    pub(super) fn find_similar_names(&self, name: &str) -> Vec<&str> {
        let name = crate::base::text::truncate_to_width(name, 100).to_lowercase();
        fn strip_non_letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(char::is_ascii_alphabetic)
        }
        let names = self.0.iter().map(String::as_str);
        let mut similar: Vec<&str> = names
            .clone()
            .filter(|candidate| strip_non_letters(candidate).eq(strip_non_letters(&name)))
            .collect();
        similar.sort_by_cached_key(|candidate| std::cmp::Reverse(parse_version_numbers(candidate)));
        if similar.is_empty() {
            similar.extend(find_nearest_match(&name, names.clone()));
        }
        if similar.is_empty() {
            let scored = names.map(|candidate| (strsim::jaro_winkler(&name, candidate), candidate));
            let mut scored: Vec<_> = scored.filter(|(score, _)| *score > 0.85).collect();
            scored.sort_by(|left, right| right.0.total_cmp(&left.0));
            similar.extend(scored.into_iter().map(|(_, candidate)| candidate));
        }
        similar.truncate(MAX_SUGGESTIONS);
        similar
    }

    /// Parses `bytes`. A signed index is two concatenated gzip streams that form one tar archive.
    fn parse_archive(bytes: &[u8]) -> io::Result<Self> {
        let mut archive = tar::Archive::new(MultiGzDecoder::new(bytes).take(MAX_TEXT_BYTES));
        let mut names = BTreeSet::new();
        for entry in archive.entries()? {
            let entry = entry?;
            if *entry.path_bytes() != *b"APKINDEX" {
                continue;
            }
            for line in BufReader::new(entry).split(b'\n') {
                if let [b'P' | b'p', b':', packages @ ..] = &line?[..] {
                    let packages = String::from_utf8_lossy(packages);
                    let unversioned = packages
                        .split_whitespace()
                        .filter_map(|entry| entry.split('=').next());
                    names.extend(unversioned.map(str::to_owned));
                }
            }
        }
        if names.is_empty() {
            Err(io::Error::other("it names no package"))
        } else {
            Ok(Self(names))
        }
    }

    fn read_cache(file: &Path) -> Option<Self> {
        let text = std::fs::read_to_string(file).ok()?;
        (!text.is_empty()).then(|| Self(text.lines().map(str::to_owned).collect()))
    }

    fn write_cache(&self, file: &Path) -> io::Result<()> {
        let names: Vec<&str> = self.0.iter().map(String::as_str).collect();
        replace_file_without_sync(file, names.join("\n").as_bytes(), PRIVATE_MODE)
    }
}

/// Parses the numeric components of `text`, a version or a package name.
pub(super) fn parse_version_numbers(text: &str) -> Vec<u32> {
    let digit_groups = text.split(|c: char| !c.is_ascii_digit());
    digit_groups
        .filter_map(|digits| digits.parse().ok())
        .collect()
}

fn get_cache_path(url: &str) -> Option<PathBuf> {
    let directory = directories::BaseDirs::new()?
        .cache_dir()
        .join("cantata/apk");
    Some(directory.join(id::compute_sha256(url.as_bytes())))
}

async fn download_index(url: &str) -> Result<Vec<u8>, String> {
    let format_error = |error: reqwest::Error| http::format_error_chain(&error.without_url());
    let client = http::build_client(Some(url)).map_err(format_error)?;
    let response = tokio::time::timeout(RESPONSE_TIMEOUT, client.get(url).send()).await;
    let response = response
        .map_err(|_| "the server does not answer")?
        .map_err(format_error)?;
    let mut response = response.error_for_status().map_err(format_error)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(format_error)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_DOWNLOAD_BYTES {
            return Err(format!(
                "it is over the limit of {} MiB",
                MAX_DOWNLOAD_BYTES >> 20
            ));
        }
    }
    Ok(bytes)
}
