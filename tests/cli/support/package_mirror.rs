//! A package repository on loopback, so that no test connects to Wolfi's repository.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flate2::write::GzEncoder;
use tiny_http::{Response, Server};

use crate::support::project::Project;

pub struct PackageMirror {
    server: Arc<Server>,
    request_count: Arc<AtomicUsize>,
    /// The directory that is served for the host's CPU architecture.
    pub directory: PathBuf,
}

impl PackageMirror {
    pub fn start(project: &Project, packages: &str) -> Self {
        let root = project.side_directory.join("mirror");
        let mirror = Self {
            server: Arc::new(Server::http("127.0.0.1:0").unwrap()),
            request_count: Arc::default(),
            directory: root.join(std::env::consts::ARCH),
        };
        fs::create_dir_all(&mirror.directory).unwrap();
        mirror.write_index(packages);
        let server = Arc::clone(&mirror.server);
        let request_counter = Arc::clone(&mirror.request_count);
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                request_counter.fetch_add(1, Ordering::SeqCst);
                let _ = match fs::File::open(root.join(&request.url()[1..])) {
                    Ok(file) => request.respond(Response::from_file(file)),
                    Err(_) => request.respond(Response::empty(404)),
                };
            }
        });
        mirror
    }

    /// Writes the index of `packages` in the layout of a signed index. `a/b` is a package `a` that
    /// provides `b`.
    pub fn write_index(&self, packages: &str) {
        let format_record = |package: &str| {
            let (name, provided) = package.split_once('/').unwrap_or((package, "cmd:other"));
            format!("P:{name}\nV:1-r0\nD:so:libc.so.6\np:{provided}=1-r0\n\n")
        };
        let index: String = packages.split_whitespace().map(format_record).collect();
        let compress_file = |name: &str, content: &[u8], padding_length: usize| {
            let mut archive = tar::Builder::new(Vec::new());
            let mut header = tar::Header::new_ustar();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, name, content).unwrap();
            let mut stream = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            stream.write_all(archive.get_ref()).unwrap();
            stream.write_all(&vec![0; padding_length]).unwrap();
            stream.finish().unwrap()
        };
        let streams = [
            compress_file(".SIGN.RSA256.test.rsa.pub", b"signature", 0),
            compress_file("APKINDEX", index.as_bytes(), 1024),
        ];
        fs::write(self.directory.join("APKINDEX.tar.gz"), streams.concat()).unwrap();
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    pub fn get_request_count(&self) -> usize {
        self.request_count.load(Ordering::SeqCst)
    }
}

impl Drop for PackageMirror {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
