//! Sets up `tracing` output for the engine and for commands.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use tracing::Level;
use tracing_appender::rolling::{InitError, RollingFileAppender, Rotation};

const RETENTION_DAYS: usize = 7;

/// Writes the engine's log, including panics, to one file per day in `directory`.
pub fn init_engine_log(directory: &Path) -> Result<(), InitError> {
    let builder = RollingFileAppender::builder()
        .rotation(Rotation::DAILY)
        .max_log_files(RETENTION_DAYS);
    std::fs::create_dir_all(directory).ok();
    let appender = builder
        .filename_prefix("engine")
        .filename_suffix("log")
        .build(directory)?;
    let level = std::env::var("CANTATA_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(Level::INFO))
        .with_writer(Mutex::new(MaskingWriter(appender)))
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

/// Appends a command's debug log to `path`. A new file is readable only by its owner.
pub fn init_file_log(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut options = std::fs::File::options();
    let file = options.append(true).create(true).mode(0o600).open(path)?;
    tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_writer(Mutex::new(MaskingWriter(file)))
        .init();
    Ok(())
}

/// A writer that masks secrets. Each log record arrives in a single write.
struct MaskingWriter<W>(W);

impl<W: Write> Write for MaskingWriter<W> {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.0
            .write_all(&crate::base::secrets::get_known_secrets().mask_bytes(record))?;
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
