//! Selects and downloads the file of a local model.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};

use super::http::create_client;
use crate::infra::http::format_error_chain;
use crate::infra::llm::download::Download;
use crate::infra::llm::request::LlmError;
use crate::infra::process::ProcessSpawner;

/// Selects the Qwen2.5-Coder size for this machine's physical memory.
pub(super) fn select_download(host: &ProcessSpawner, cache_directory: &Path) -> Download {
    // SAFETY: `sysconf` takes an integer and has no side effects.
    let [page_count, page_size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    // The 3B model is omitted, because its licence forbids commercial use.
    let (parameter_billions, megabytes) = match page_count.saturating_mul(page_size) >> 30 {
        ..6 => ("0.5", 500),
        6..30 => ("1.5", 1100),
        30.. => ("7", 4700),
    };
    let hub_url = host
        .get_variable("HF_ENDPOINT")
        .unwrap_or("https://huggingface.co");
    let hub_url = hub_url.trim_end_matches('/');
    let name = format!("qwen2.5-coder-{parameter_billions}b-instruct-q4_k_m.gguf");
    Download {
        url: format!(
            "{hub_url}/Qwen/Qwen2.5-Coder-{parameter_billions}B-Instruct-GGUF/resolve/main/{name}"
        ),
        megabytes,
        destination: cache_directory.join("models").join(name),
    }
}

/// Downloads to a temporary file, which is renamed to `download.destination` when complete.
pub(super) async fn download_model(
    download: &Download,
    progress: &ProgressBar,
) -> Result<(), LlmError> {
    let result = download_file(&create_client(Some(&download.url))?, download, progress).await;
    progress.finish_and_clear();
    result.map_err(|error| {
        let url = &download.url;
        let cause = format_error_chain(&error);
        LlmError::new_unavailable(format!(
            "cannot download {url}: {cause}; try again, or set [model] `file`"
        ))
    })
}

async fn download_file(
    client: &reqwest::Client,
    download: &Download,
    progress: &ProgressBar,
) -> io::Result<()> {
    let to_io_error = |error: reqwest::Error| io::Error::other(error.without_url());
    let response = client.get(&download.url).send().await;
    let mut response = response
        .and_then(|response| response.error_for_status())
        .map_err(to_io_error)?;
    let directory = download
        .destination
        .parent()
        .unwrap_or(&download.destination);
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    let template = "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} remaining";
    progress.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    progress.reset();
    let estimated_length = u64::from(download.megabytes) * 1_000_000;
    progress.set_length(response.content_length().unwrap_or(estimated_length));
    while let Some(chunk) = response.chunk().await.map_err(to_io_error)? {
        file.write_all(&chunk)?;
        progress.inc(chunk.len() as u64);
    }
    validate_gguf_file(file.path())?;
    file.as_file().sync_all()?;
    file.persist(&download.destination)?;
    Ok(())
}

/// Rejects a file without the GGUF magic number, such as a captive portal's login page.
pub(super) fn validate_gguf_file(file: &Path) -> io::Result<()> {
    let mut magic = Vec::new();
    fs::File::open(file)?.take(4).read_to_end(&mut magic)?;
    match &magic[..] {
        b"GGUF" => Ok(()),
        _ => Err(io::Error::other("it is not a GGUF file")),
    }
}
