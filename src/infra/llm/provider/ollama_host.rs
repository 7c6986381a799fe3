//! Resolves the address of the Ollama server from `OLLAMA_HOST`.

use crate::infra::process::ProcessSpawner;

pub(super) fn resolve_address(host: &ProcessSpawner) -> String {
    normalize_address(host.get_variable("OLLAMA_HOST").unwrap_or_default())
}

/// Adds the default scheme, host and port where `address` omits them.
fn normalize_address(address: &str) -> String {
    let address = address.trim_end_matches('/');
    if address.contains("://") {
        return address.to_owned();
    }
    let (host, port) = address
        .rsplit_once(':')
        .filter(|_| !address.ends_with(']'))
        .unwrap_or((address, "11434"));
    let host = if host.is_empty() { "127.0.0.1" } else { host };
    format!("http://{host}:{port}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn missing_address_parts_use_defaults() {
        for (address, expected) in [
            ("", "http://127.0.0.1:11434"),
            (":80", "http://127.0.0.1:80"),
            ("box", "http://box:11434"),
            ("[::1]", "http://[::1]:11434"),
            ("[::1]:9/", "http://[::1]:9"),
            ("https://box/", "https://box"),
        ] {
            assert_eq!(super::normalize_address(address), expected);
        }
    }
}
