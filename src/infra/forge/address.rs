//! Parses a remote's URL into the server and the repository.

use reqwest::Url;

#[derive(Debug, PartialEq)]
pub(super) struct RemoteUrl {
    pub host: String,
    /// The base URL of the server's web interface. For an SSH remote, it is inferred from the host.
    pub base_url: String,
    pub is_http: bool,
    /// `OWNER/NAME`
    pub repository: String,
}

impl RemoteUrl {
    /// Returns `None` if `remote` is a local path. Credentials in the URL are discarded.
    pub(super) fn parse_url(remote: &str) -> Option<Self> {
        let url = match remote.split_once(':')? {
            (_, rest) if rest.starts_with("//") => Url::parse(remote),
            (host, _) if host.contains('/') => return None,
            (host, path) => Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))),
        };
        let url = url.ok()?;
        let host = url.host_str()?.to_lowercase();
        let path = url.path().trim_end_matches('/');
        let (rest, name) = path.strip_suffix(".git").unwrap_or(path).rsplit_once('/')?;
        let (prefix, owner) = rest.rsplit_once('/')?;
        let is_http = matches!(url.scheme(), "http" | "https");
        let base_url = if is_http {
            format!("{}{prefix}", url.origin().ascii_serialization())
        } else {
            format!("https://{host}")
        };
        Some(Self {
            host,
            base_url,
            is_http,
            repository: format!("{owner}/{name}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_url_form_parses_to_server_and_repository() {
        for (url, base_url) in [
            ("git@Example.com:me/app.git", "https://example.com"),
            ("ssh://git@example.com:2222/me/app", "https://example.com"),
            (
                "https://me:secret@example.com/me/app.git/",
                "https://example.com",
            ),
            ("http://[::1]:3000/git/me/app.git", "http://[::1]:3000/git"),
        ] {
            let address = RemoteUrl::parse_url(url).unwrap();
            assert_eq!(
                (&*address.base_url, &*address.repository),
                (base_url, "me/app")
            );
        }
        for url in [
            "/srv/me/app.git",
            "./a:b/c",
            "file:///me/app",
            "https://example.com/app",
            "",
        ] {
            assert_eq!(RemoteUrl::parse_url(url), None, "{url}");
        }
    }
}
