//! The connection to a shell in the pod, which transfers files and terminates processes.

use std::fs::File;
use std::io::Seek;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams, AttachedProcess};
use tokio::io::{
    AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, SimplexStream, WriteHalf,
};

use super::PodError;

pub(super) const KILL_SESSION_SCRIPT: &str = include_str!("../../../assets/pod/kill_session.sh");
const REMOTE_SHELL_SCRIPT: &str = include_str!("../../../assets/pod/remote_shell.sh");
/// The timeout for the start of a response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct RemoteShell {
    requests: WriteHalf<SimplexStream>,
    responses: BufReader<ReadHalf<SimplexStream>>,
    shell: AttachedProcess,
}

/// An archive, or the pod's error message.
pub(super) type ArchiveResult = Result<File, String>;

/// Raises the buffer sizes of `params` from the library's default of 1 KiB.
pub(super) fn with_large_buffers(params: AttachParams) -> AttachParams {
    params
        .max_stdin_buf_size(BUFFER_BYTES)
        .max_stdout_buf_size(BUFFER_BYTES)
}

impl RemoteShell {
    /// Starts the shell in `pod`. When the connection closes, it terminates the processes of
    /// `session_id`.
    pub(super) async fn open_connection(
        pods: &Api<Pod>,
        pod: &str,
        session_id: &str,
    ) -> Result<Self, PodError> {
        let params = with_large_buffers(AttachParams::default().stdin(true).stderr(false));
        let command = [
            "sh",
            "-c",
            &[KILL_SESSION_SCRIPT, REMOTE_SHELL_SCRIPT].concat(),
            "remote_shell",
            session_id,
        ];
        let mut shell = pods.exec(pod, command, &params).await?;
        Ok(Self {
            requests: shell.stdin().expect("stdin was requested"),
            responses: BufReader::new(shell.stdout().expect("stdout was requested")),
            shell,
        })
    }

    /// Sends a request and reads its response. The outer error means that the connection is closed.
    pub(super) async fn send_request(
        &mut self,
        operation: &str,
        argument: &str,
        body: Option<File>,
    ) -> Result<ArchiveResult, PodError> {
        let create_closed_error = || PodError::new_transient("its shell stopped responding");
        let metadata = body.as_ref().map(File::metadata).transpose()?;
        let line = format!(
            "{operation} {} {argument}\n",
            metadata.map_or(0, |metadata| metadata.len())
        );
        let send = async {
            self.requests.write_all(line.as_bytes()).await?;
            if let Some(body) = body {
                let mut body =
                    BufReader::with_capacity(BUFFER_BYTES, tokio::fs::File::from_std(body));
                tokio::io::copy_buf(&mut body, &mut self.requests).await?;
            }
            tokio::time::sleep(RESPONSE_TIMEOUT).await;
            Ok::<(), PodError>(())
        };
        // Only a read detects that the shell has exited.
        let mut header = String::new();
        let mut header_reader = (&mut self.responses).take(64);
        tokio::select! {
            read = header_reader.read_line(&mut header) => drop(read?),
            result = send => result?,
        }
        let (status, size) = header
            .trim()
            .split_once(' ')
            .ok_or_else(create_closed_error)?;
        let size: u64 = size.parse().map_err(|_| create_closed_error())?;
        let mut body = (&mut self.responses).take(size);
        if status != "0" {
            let mut message = Vec::new();
            body.read_to_end(&mut message).await?;
            return Ok(Err(crate::base::text::to_single_line(
                &String::from_utf8_lossy(&message),
            )));
        }
        let mut file = tokio::fs::File::from_std(tempfile::tempfile()?);
        if tokio::io::copy_buf(&mut body, &mut file).await? < size {
            return Err(create_closed_error());
        }
        let mut file = file.into_std().await;
        file.rewind()?;
        Ok(Ok(file))
    }

    pub(super) async fn close_connection(mut self) {
        let _ = self.send_request("close_session", "", None).await;
        let _ = self.requests.shutdown().await;
        let _ = tokio::time::timeout(Duration::from_secs(2), self.shell.join()).await;
    }
}
