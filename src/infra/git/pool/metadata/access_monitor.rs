//! Recording which files of a worktree are opened, and which directories are listed.
//!
//! Linux reports both through inotify, for every process of the host, in any mount namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, PipeWriter};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};

/// Paths are relative to the worktree, in the form that
/// [`to_path_key`](crate::infra::git::pool::paths::to_path_key) returns.
#[derive(Default, Serialize, Deserialize)]
pub struct Accesses {
    /// The files that were opened or replaced.
    pub files: BTreeSet<String>,
    /// Each monitored directory, and whether it was listed.
    pub directories: BTreeMap<String, bool>,
}

impl Accesses {
    pub fn merge_accesses(&mut self, other: Self) {
        self.files.extend(other.files);
        for (directory, is_listed) in other.directories {
            *self.directories.entry(directory).or_default() |= is_listed;
        }
    }
}

/// Dropping the monitor terminates its thread.
pub struct AccessMonitor {
    /// Closing this pipe terminates the thread.
    stop_pipe: PipeWriter,
    thread: JoinHandle<io::Result<Accesses>>,
}

impl AccessMonitor {
    /// Monitors the entries of `directories`, which are relative to `root`.
    #[cfg(target_os = "linux")]
    pub fn start_monitoring(root: &Path, directories: BTreeSet<PathBuf>) -> io::Result<Self> {
        use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};

        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let mask = Flags::IN_OPEN | Flags::IN_ACCESS | Flags::IN_MOVED_TO | Flags::IN_DONT_FOLLOW;
        let mut watches = BTreeMap::new();
        for directory in directories {
            watches.insert(inotify.add_watch(&root.join(&directory), mask)?, directory);
        }
        let (stop_reader, stop_pipe) = io::pipe()?;
        let thread = std::thread::spawn(move || collect_accesses(&inotify, &watches, &stop_reader));
        Ok(Self { stop_pipe, thread })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn start_monitoring(_: &Path, _: BTreeSet<PathBuf>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// All accesses since [`start_monitoring`](Self::start_monitoring), or an error if some
    /// were lost.
    pub fn stop_monitoring(self) -> io::Result<Accesses> {
        drop(self.stop_pipe);
        self.thread.join().expect("the monitor does not panic")
    }
}

#[cfg(target_os = "linux")]
fn collect_accesses(
    inotify: &nix::sys::inotify::Inotify,
    watches: &BTreeMap<nix::sys::inotify::WatchDescriptor, PathBuf>,
    stop_reader: &io::PipeReader,
) -> io::Result<Accesses> {
    use std::os::fd::AsFd;

    use nix::errno::Errno;
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    use nix::sys::inotify::AddWatchFlags as Flags;

    use crate::infra::git::pool::paths::to_path_key;

    let mut accesses = Accesses {
        files: BTreeSet::new(),
        directories: watches
            .values()
            .map(|path| (to_path_key(path), false))
            .collect(),
    };
    let mut is_stopping = false;
    loop {
        let events = match inotify.read_events() {
            Err(Errno::EAGAIN) if is_stopping => return Ok(accesses),
            Err(Errno::EAGAIN) => {
                let mut descriptors = [inotify.as_fd(), stop_reader.as_fd()]
                    .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
                match poll(&mut descriptors, PollTimeout::NONE) {
                    Ok(_) | Err(Errno::EINTR) => is_stopping = descriptors[1].any() == Some(true),
                    Err(error) => return Err(error.into()),
                }
                continue;
            }
            events => events?,
        };
        for event in events {
            let directory = watches.get(&event.wd);
            let directory = directory.ok_or(io::Error::other("the inotify queue overflowed"))?;
            match event.name {
                Some(name) if !event.mask.contains(Flags::IN_ISDIR) => {
                    accesses.files.insert(to_path_key(&directory.join(name)));
                }
                None if event.mask.contains(Flags::IN_ACCESS) => {
                    accesses.directories.insert(to_path_key(directory), true);
                }
                _ => {}
            }
        }
    }
}
