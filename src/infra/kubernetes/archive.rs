//! The archives exchanged with the remote shell, which `assets/pod/remote_shell.sh` implements.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use super::remote_shell::KILL_SESSION_SCRIPT;
use super::{PodError, PodSession};
use crate::base::fs::{PRIVATE_MODE, replace_file_without_sync};
use crate::base::id::{TreeId, compute_sha256};
use crate::infra::git::WorktreeSync;
use crate::infra::process::{Environment, ProcessSpawner};

/// The state of one session's file transfers.
pub(super) struct TransferState<'a> {
    session: &'a PodSession,
    session_id: &'a str,
    worktree_sync: Option<WorktreeSync>,
    /// The worktree's tree at the last synchronization.
    pub tree: TreeId,
    /// The ignored files that the pod's git tracked at the last synchronization.
    force_added: Vec<u8>,
    /// The digest of each shared file at the last synchronization.
    shared_digests: HashMap<PathBuf, String>,
}

type Archive = tar::Builder<io::BufWriter<File>>;

impl<'a> TransferState<'a> {
    pub(super) fn new(session: &'a PodSession, session_id: &'a str) -> Result<Self, PodError> {
        let mut variables = Vec::from(Environment::from_current_process());
        variables.retain(|(name, _)| name != crate::infra::process::PROXY_VARIABLE);
        let spawner = ProcessSpawner::new(variables.into()).without_terminal();
        let open_sync = |(source, _): &(crate::infra::git::SyncSource, _)| {
            WorktreeSync::open_directory(
                spawner,
                session.pod_directory.get_path("ferry"),
                source.clone(),
            )
        };
        Ok(Self {
            worktree_sync: session.worktree.as_ref().map(open_sync).transpose()?,
            session,
            session_id,
            tree: "".into(),
            force_added: Vec::new(),
            shared_digests: HashMap::new(),
        })
    }

    /// The path in the pod of the archive entry `name`.
    pub(super) fn get_unpacked_path(&self, name: &str) -> String {
        format!("/cantata/session-{}/in/{name}", self.session_id)
    }

    /// Archives the files that the program needs, and the script `run` that starts `arguments`.
    pub(super) fn create_archive(
        &mut self,
        arguments: &[OsString],
        secret_variables: Vec<(String, String)>,
        terminal_size: Option<(u16, u16)>,
    ) -> Result<File, PodError> {
        let session = self.session;
        let dir = session.to_pod_path(&std::env::current_dir()?);
        let mut archive = tar::Builder::new(io::BufWriter::new(tempfile::tempfile()?));
        let directories = session.synced_paths.iter().filter(|path| path.is_dir());
        let mut parameters = vec![
            ("shared", quote_words(&session.synced_paths)),
            ("directories", quote_words(directories.chain([&dir]))),
            ("root", String::new()),
        ];
        if let (Some(worktree_sync), Some((source, git_dir))) =
            (&self.worktree_sync, &session.worktree)
        {
            let sync_pack = worktree_sync.create_pack()?;
            archive.append_path_with_name(&sync_pack.pack, "pack")?;
            append_file(
                &mut archive,
                "gone".as_ref(),
                &sync_pack.deleted_directories,
                false,
            )?;
            parameters.extend([
                (
                    "root",
                    session.to_pod_path(&source.root).display().to_string(),
                ),
                ("git_dir", git_dir.to_string_lossy().into_owned()),
                ("format", source.head.get_object_format().to_owned()),
                ("attributes", WorktreeSync::ATTRIBUTES.to_owned()),
                ("branch", session.branch.clone().unwrap_or_default()),
                ("head", source.head.to_string()),
                ("staged", source.staged.to_string()),
                ("tree", sync_pack.tree.to_string()),
            ]);
            self.tree = sync_pack.tree;
        }
        let format_assignment =
            |(name, value): &(&str, String)| format!("{name}={}\n", quote_word(value));
        let parameters: String = parameters.iter().map(format_assignment).collect();
        append_file(
            &mut archive,
            "parameters".as_ref(),
            parameters.as_bytes(),
            false,
        )?;

        for (paths, is_shared) in [
            (&session.uploaded_paths, false),
            (&session.synced_paths, true),
        ] {
            // Do not follow symlinks in shared paths: an agent could create one to upload any file.
            for file in paths.iter().flat_map(|path| list_files(path, !is_shared)) {
                let content = fs::read(&file)?;
                let mode = file.metadata()?.permissions().mode();
                let target = session.to_pod_path(&file);
                let name = Path::new("files").join(target.strip_prefix("/").unwrap_or(&target));
                append_file(&mut archive, &name, &content, mode & 0o111 != 0)?;
                self.shared_digests.insert(file, compute_sha256(&content));
            }
        }

        let mut arguments = arguments.to_vec();
        // A program given by an absolute local path is uploaded too.
        if let Some(program) = arguments.first_mut()
            && let Some(name) = Path::new(program).file_name()
            && Path::new(program).is_absolute()
            && Path::new(program).is_file()
        {
            let name = format!("program/{}", name.display());
            append_file(&mut archive, name.as_ref(), &fs::read(&program)?, true)?;
            *program = self.get_unpacked_path(&name).into();
        }
        let script = self.generate_run_script(&dir, &arguments, secret_variables, terminal_size);
        append_file(&mut archive, "run".as_ref(), script.as_bytes(), false)?;
        let mut file = archive
            .into_inner()?
            .into_inner()
            .map_err(io::Error::from)?;
        file.rewind()?;
        Ok(file)
    }

    /// The script deletes itself, since it contains the Secret's values. After the program exits,
    /// it terminates the remaining processes, since open streams would block the exit status.
    fn generate_run_script(
        &self,
        dir: &Path,
        arguments: &[OsString],
        secret_variables: Vec<(String, String)>,
        terminal_size: Option<(u16, u16)>,
    ) -> String {
        let session_id = self.session_id;
        let mut script =
            format!("rm \"$0\"\n{KILL_SESSION_SCRIPT}session={session_id}\ntrap : INT QUIT\n");
        if let Some((columns, rows)) = terminal_size {
            script += &format!("stty cols {columns} rows {rows}\nexport TERM=xterm-256color\n");
        }
        let read_variable = |name: &String| Some((name.clone(), std::env::var(name).ok()?));
        let forwarded = self.session.variables.iter().filter_map(read_variable);
        for (name, value) in secret_variables.into_iter().chain(forwarded) {
            script += &format!("export {}\n", quote_word(&format!("{name}={value}")));
        }
        let dir = quote_words([dir]);
        let arguments = quote_words(arguments);
        script
            + &format!("cd {dir} && CANTATA_SESSION=$session env -- {arguments}\n")
            + "status=$?\nkill_session\nexit $status\n"
    }

    /// Applies `archive`, which the pod sent. Returns true if the pod is terminating.
    pub(super) fn extract_archive(&mut self, archive: File) -> Result<bool, PodError> {
        let pack = self
            .worktree_sync
            .as_ref()
            .map(WorktreeSync::generate_inbound_pack_path)
            .unwrap_or_default();
        let mut tree = String::new();
        let mut directories = Vec::new();
        let mut is_terminating = false;
        let mut force_added = Vec::new();
        for entry in tar::Archive::new(io::BufReader::new(archive)).entries()? {
            let mut entry = entry?;
            if !entry.header().entry_type().is_file() {
                continue;
            }
            let path = entry.path()?.into_owned();
            let path = path.strip_prefix(".").unwrap_or(&path);
            match path.to_str().unwrap_or_default() {
                "ending" => is_terminating = true,
                "tree" => drop(entry.read_to_string(&mut tree)?),
                "forced" => drop(entry.read_to_end(&mut force_added)?),
                "folders" => drop(entry.read_to_end(&mut directories)?),
                "pack" => drop(io::copy(&mut entry, &mut File::create(&pack)?)?),
                _ => self.extract_shared_file(path, &mut entry)?,
            }
        }
        if let Some(worktree_sync) = &self.worktree_sync {
            let tree = tree.trim();
            if !tree.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Err(PodError::new_transient("it sent an invalid tree id"));
            }
            worktree_sync.apply_pack(&self.tree, &tree.into(), &pack, &directories)?;
            self.tree = tree.into();
            if force_added != self.force_added {
                worktree_sync.stage_paths(&force_added)?;
                self.force_added = force_added;
            }
        }
        Ok(is_terminating)
    }

    /// Writes the shared file `name` only if the pod changed it, which preserves concurrent local
    /// edits.
    fn extract_shared_file(&mut self, name: &Path, entry: &mut impl Read) -> io::Result<()> {
        let is_normal = |component| matches!(component, Component::Normal(_));
        let name = name.strip_prefix("files").ok();
        let name = name.filter(|name| name.components().all(is_normal));
        let is_shared = |file: &PathBuf| {
            self.session
                .synced_paths
                .iter()
                .any(|synced_path| file.starts_with(synced_path))
        };
        let Some(file) = name.map(|name| Path::new("/").join(name)).filter(is_shared) else {
            return Ok(());
        };
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        let content_digest = compute_sha256(&content);
        if self
            .shared_digests
            .insert(file.clone(), content_digest.clone())
            != Some(content_digest)
        {
            replace_file_without_sync(&file, &content, PRIVATE_MODE)?;
        }
        Ok(())
    }
}

fn list_files(path: &Path, follows_symlinks: bool) -> impl Iterator<Item = PathBuf> + use<> {
    let mut walk = ignore::WalkBuilder::new(path);
    let entries = walk.standard_filters(false).follow_links(follows_symlinks);
    let is_file = |entry: &ignore::DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
    let files = entries.build().flatten().filter(is_file);
    files.map(ignore::DirEntry::into_path)
}

fn append_file(
    archive: &mut Archive,
    name: &Path,
    content: &[u8],
    is_executable: bool,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(if is_executable { 0o755 } else { 0o644 });
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(1);
    archive.append_data(&mut header, name, content)
}

fn quote_word(text: &str) -> String {
    shell_words::quote(text).into_owned()
}

fn quote_words(arguments: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> String {
    let arguments = arguments.into_iter();
    shell_words::join(arguments.map(|word| word.as_ref().to_string_lossy().into_owned()))
}
