//! The HTTP client and the status classification that models, agents and forges share.

/// Installs the TLS crypto provider. Call this before creating any TLS client.
pub fn install_crypto_provider() {
    // Installation fails only if a provider is already installed.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is far lighter to build than aws-lc"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// An HTTP client for `address`. Requests to a loopback address bypass any proxy.
pub fn build_client(address: Option<&str>) -> reqwest::Result<reqwest::Client> {
    install_crypto_provider();
    let url = address.and_then(|address| reqwest::Url::parse(address).ok());
    let loopback_hosts = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"];
    let mut builder = reqwest::Client::builder().read_timeout(std::time::Duration::from_secs(300));
    if url
        .as_ref()
        .and_then(|url| url.host_str())
        .is_some_and(|host| loopback_hosts.contains(&host))
    {
        builder = builder.no_proxy();
    }
    builder.build()
}

/// Formats `error` with all its sources, since an HTTP client's own message seldom names the cause.
pub fn format_error_chain(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {}", format_error_chain(cause)),
        None => error.to_string(),
    }
}

/// What an HTTP error status implies for a retry of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusClass {
    /// The credentials are missing or invalid.
    Unauthorized,
    /// The account cannot use the resource: payment is required, or it is forbidden or not found.
    Rejected,
    /// The same request may succeed later.
    Transient,
}

/// The class of `status`, or `None` if it has none or is not an HTTP status.
pub fn classify_status(status: impl TryInto<u16>) -> Option<StatusClass> {
    match status.try_into().ok()? {
        401 => Some(StatusClass::Unauthorized),
        402..=404 => Some(StatusClass::Rejected),
        408 | 409 | 429 | 500..600 => Some(StatusClass::Transient),
        _ => None,
    }
}
