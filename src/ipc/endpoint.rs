//! Locates a repository's single engine process.
//!
//! The engine holds a lock on `engine.lock` for its lifetime, and `engine.socket` is a symlink to
//! its socket. The lock is a POSIX record lock: any process can query its owner without acquiring
//! it, and child processes do not inherit it.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};

#[derive(Clone, Debug)]
pub struct Endpoint {
    state_directory: PathBuf,
}

/// The exclusive engine lock and the listening socket. Dropping it allows another engine to start.
pub struct EngineLock {
    listener: UnixListener,
    /// The process id of the previous engine.
    pub previous_pid: Option<u32>,
    _fallback_directory: Option<TempDir>,
    _lock: File,
}

impl EngineLock {
    /// Accepts the next connection. A connection from another user is an error.
    pub async fn accept_connection(&self) -> io::Result<UnixStream> {
        verify_peer_uid(self.listener.accept().await?.0)
    }
}

fn verify_peer_uid(stream: UnixStream) -> io::Result<UnixStream> {
    if stream.peer_cred()?.uid() == nix::unistd::geteuid().as_raw() {
        Ok(stream)
    } else {
        Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "another user is at the other end of the engine's socket",
        ))
    }
}

impl Endpoint {
    pub fn new(state_directory: &Path) -> Self {
        Self {
            state_directory: state_directory.to_owned(),
        }
    }

    /// The process id of the running engine, if any. The engine itself must not call this: closing
    /// the file would release its lock.
    pub fn get_engine_pid(&self) -> Option<u32> {
        let file = File::open(self.state_directory.join("engine.lock")).ok()?;
        let mut lock = create_whole_file_lock();
        fcntl(&file, FcntlArg::F_GETLK(&mut lock)).ok()?;
        (lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock.l_pid.unsigned_abs())
    }

    pub async fn connect_socket(&self) -> io::Result<UnixStream> {
        // After a reboot, any user can create the directory in `/tmp` that a stale symlink points
        // to, so the peer's uid is checked.
        let mut socket = fs::read_link(self.get_symlink_path())?;
        // In `cantata shell` the directory is mounted at a different path from the one that the
        // engine uses.
        if !socket.exists() {
            socket = self.state_directory.join("socket");
        }
        verify_peer_uid(UnixStream::connect(socket).await?)
    }

    /// Acquires the engine lock and binds the socket. Returns `None` if another process holds the
    /// lock.
    pub fn acquire_lock(&self) -> io::Result<Option<EngineLock>> {
        let mut options = OpenOptions::new();
        let lock = options
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.state_directory.join("engine.lock"))?;
        match fcntl(&lock, FcntlArg::F_SETLK(&create_whole_file_lock())) {
            Err(Errno::EAGAIN | Errno::EACCES) => return Ok(None),
            result => result?,
        };
        let previous_pid = io::read_to_string(&lock).ok();
        let previous_pid = previous_pid.and_then(|pid| pid.trim().parse().ok());
        // Ignore write errors: the engine must start on a full disk, because it performs the
        // cleanup.
        let _ = lock.write_all_at(format!("{:10}\n", std::process::id()).as_bytes(), 0);
        let mut path = self.state_directory.join("socket");
        // Remove the stale socket and symlink of a previous engine.
        let _ = fs::remove_file(&path);
        let _ = fs::remove_file(self.get_symlink_path());
        let (listener, fallback_directory) = match UnixListener::bind(&path) {
            Ok(listener) => (listener, None),
            // The path is too long for a socket, or its file system does not support sockets.
            Err(_) => {
                let mut builder = tempfile::Builder::new();
                let mode = std::os::unix::fs::PermissionsExt::from_mode(0o700);
                let directory = builder
                    .prefix("cantata-")
                    .permissions(mode)
                    .tempdir_in("/tmp")?;
                path = directory.path().join("socket");
                (UnixListener::bind(&path)?, Some(directory))
            }
        };
        symlink(&path, self.get_symlink_path())?;
        Ok(Some(EngineLock {
            listener,
            previous_pid,
            _fallback_directory: fallback_directory,
            _lock: lock,
        }))
    }

    fn get_symlink_path(&self) -> PathBuf {
        self.state_directory.join("engine.socket")
    }
}

fn create_whole_file_lock() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}
