//! Pseudo-terminals with asynchronous I/O on the tokio runtime, without dedicated threads.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, ready};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname, unlockpt};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::Process;
use super::tag::ProcessTag;

/// The maximum number of input bytes queued for a program that does not read them.
const MAX_QUEUED_BYTES: usize = 16 << 20;

type Master = AsyncFd<PtyMaster>;
type QueuedInput = (Vec<u8>, OwnedSemaphorePermit);

/// A supervised process and the master side of its terminal.
pub struct Pty {
    pub reader: PtyReader,
    pub input: PtyInput,
    pub process: Process,
}

impl Pty {
    pub(super) fn spawn_process(
        mut command: std::process::Command,
        tag: ProcessTag,
        is_wrapped: bool,
        columns: u16,
        rows: u16,
    ) -> io::Result<Self> {
        let (master, slave) = open_pty()?;
        set_size(&master, columns, rows);
        command
            .env("TERM", "xterm-256color")
            .env_remove("COLUMNS")
            .env_remove("LINES")
            .stdin(slave.try_clone()?)
            .stdout(slave.try_clone()?)
            .stderr(slave);
        // Under a wrapper, the wrapped program acquires the controlling terminal itself.
        if !is_wrapped {
            // SAFETY: `ioctl` is safe between fork and exec.
            unsafe {
                command.pre_exec(|| {
                    Errno::result(libc::ioctl(0, libc::TIOCSCTTY as _, 0))?;
                    Ok(())
                });
            }
        }
        let process = Process::spawn_supervised_process(command, tag, is_wrapped)?;
        let master = Arc::new(master);
        let (queue, input_receiver) = mpsc::unbounded_channel();
        let writer = tokio::spawn(write_queued_input(Arc::clone(&master), input_receiver));
        Ok(Self {
            input: PtyInput {
                queue,
                capacity: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
                master: Arc::downgrade(&master),
            },
            reader: PtyReader {
                master,
                _writer: AbortOnDropHandle::new(writer),
            },
            process,
        })
    }
}

/// Reads the program's output. It reaches end of file when no process has the terminal open.
/// Dropping it closes the terminal.
pub struct PtyReader {
    master: Arc<Master>,
    _writer: AbortOnDropHandle<io::Result<()>>,
}

impl AsyncRead for PtyReader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut guard = ready!(self.master.poll_read_ready(context))?;
            let unfilled = buffer.initialize_unfilled();
            match guard.try_io(|master| master.get_ref().read(unfilled)) {
                Ok(Ok(byte_count)) => buffer.advance(byte_count),
                // Linux returns EIO after the last descriptor of the slave side is closed.
                Ok(Err(error)) if error.raw_os_error() == Some(libc::EIO) => {}
                Ok(Err(error)) => return Poll::Ready(Err(error)),
                Err(_would_block) => continue,
            }
            return Poll::Ready(Ok(()));
        }
    }
}

/// Writes input to a terminal and sets its size. It has no effect after the terminal is closed.
#[derive(Clone, Debug)]
pub struct PtyInput {
    queue: mpsc::UnboundedSender<QueuedInput>,
    capacity: Arc<Semaphore>,
    master: Weak<Master>,
}

impl PtyInput {
    /// Queues `bytes` for the program, in order. They are dropped if the queue would exceed 16 MiB.
    pub fn send_bytes(&self, bytes: Vec<u8>) {
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        if let Ok(permit) = Arc::clone(&self.capacity).try_acquire_many_owned(length) {
            let _ = self.queue.send((bytes, permit));
        }
    }

    pub fn set_window_size(&self, columns: u16, rows: u16) {
        if let Some(master) = self.master.upgrade() {
            set_size(&master, columns, rows);
        }
    }
}

async fn write_queued_input(
    master: Arc<Master>,
    mut input_receiver: mpsc::UnboundedReceiver<QueuedInput>,
) -> io::Result<()> {
    while let Some((bytes, _permit)) = input_receiver.recv().await {
        let mut remaining_bytes = bytes.as_slice();
        while !remaining_bytes.is_empty() {
            let mut guard = master.writable().await?;
            if guard.ready().is_write_closed() {
                return Ok(());
            }
            if let Ok(written) = guard.try_io(|master| master.get_ref().write(remaining_bytes)) {
                remaining_bytes = &remaining_bytes[written?..];
            }
        }
    }
    Ok(())
}

/// Opens both sides with `O_CLOEXEC`, which `openpty` does not support. Otherwise a program spawned
/// by another thread would keep this terminal open.
fn open_pty() -> io::Result<(Master, File)> {
    static PTSNAME_LOCK: Mutex<()> = Mutex::new(());
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    grantpt(&master)?;
    unlockpt(&master)?;
    let name = {
        let _guard = PTSNAME_LOCK.lock();
        // SAFETY: the lock guards the static buffer of `ptsname`.
        unsafe { ptsname(&master) }?
    };
    let slave = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY)
        .open(name)?;
    fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // SAFETY: `master` owns its descriptor, and nothing replaces it.
    Ok((unsafe { AsyncFd::register(master) }?, slave))
}

fn set_size(master: &Master, columns: u16, rows: u16) {
    let size = libc::winsize {
        ws_col: columns,
        ws_row: rows,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the descriptor is open, and the call only reads `size`.
    unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &size) };
}
