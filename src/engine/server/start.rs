//! Starts a run from the HEAD of the user's checkout.

use std::path::Path;
use std::sync::Arc;

use super::state::Server;
use crate::base::id::{RunId, to_slug};
use crate::base::text::format_count;
use crate::domain::plan::Graph;
use crate::domain::run::{Event, EventRecord, Input, RunDefinition};
use crate::engine::actor::spawn_actor;
use crate::engine::sync::run_blocking_operation;
use crate::engine::{agents, names};
use crate::infra::git::Repo;
use crate::ipc::journal::get_timestamp;
use crate::ipc::{ErrorCode, StartRequest, UserError};

const MAX_LISTED_FILES: usize = 5;

impl Server {
    pub(super) async fn start_run(
        self: &Arc<Self>,
        repo: Repo,
        request: StartRequest,
    ) -> Result<RunId, UserError> {
        let _cleanup_guard = self.cleanup_lock.read().await;
        // The lock is held until the run is stored, so that two runs cannot be assigned the same
        // id.
        let mut runs = self.runs.lock().await;
        let server = Arc::clone(self);
        let user_repo = repo.clone();
        let document_paths = [&request.plan_file, &request.spec]
            .map(|file| file.as_ref().map(|file| file.path.clone()));
        let notice_prefix = if request.settings.workflow.is_validation_only() {
            "This validates"
        } else {
            "The run starts from"
        };
        let run = run_blocking_operation(move || {
            let id = server.find_unused_run_id(&user_repo, &request.name)?;
            let definition = Box::new(build_run_definition(&user_repo, request)?);
            server.engine.store.add_run(
                &id,
                &EventRecord {
                    event: Event::RunStarted {
                        run: id.clone(),
                        definition,
                    },
                    timestamp: get_timestamp(),
                },
            )?;
            spawn_actor(Arc::clone(&server.engine), &id)
        })
        .await?;
        run.set_spawner(repo.get_spawner());
        runs.insert(run.id.clone(), run.clone());
        drop(runs);
        run.submit_input(Input::Tick).await?;

        let checkout = repo.get_checkout().to_owned();
        let mut uncommitted_paths = run_blocking_operation(move || repo.list_uncommitted_paths())
            .await
            .unwrap_or_default();
        uncommitted_paths.retain(|path| {
            !Path::new(path).starts_with(".cantata")
                && !document_paths.contains(&Some(checkout.join(path)))
        });
        if !uncommitted_paths.is_empty() {
            let ellipsis = if uncommitted_paths.len() > MAX_LISTED_FILES {
                ", …"
            } else {
                ""
            };
            let file_list =
                uncommitted_paths[..uncommitted_paths.len().min(MAX_LISTED_FILES)].join(", ");
            let file_count = format_count(uncommitted_paths.len(), "file");
            let text = format!(
                "{notice_prefix} HEAD, and omits uncommitted edits to {file_count}: {file_list}{ellipsis}"
            );
            run.submit_input(Input::Notice(text)).await?;
        }
        Ok(run.id)
    }

    /// Returns the slug of `name`, with a numeric suffix if a run, a branch or a ref already uses
    /// it.
    fn find_unused_run_id(&self, repo: &Repo, name: &str) -> Result<RunId, UserError> {
        let branches = repo.list_refs(names::BRANCH_PREFIX)?;
        if branches
            .iter()
            .any(|(branch, _)| branch == names::BRANCH_PREFIX)
        {
            let error = UserError::new(
                ErrorCode::Git,
                "a branch named `cantata` conflicts with the branch `cantata/<run>`",
            );
            return Err(error.with_hint("rename it: `git branch -m cantata cantata-work`"));
        }
        let stem = to_slug(name);
        let runs = self.engine.store.list_runs();
        for number in 1.. {
            let id = RunId::from(if number == 1 {
                stem.clone()
            } else {
                format!("{stem}-{number}")
            });
            let branch = format!("{}/{id}", names::BRANCH_PREFIX);
            let is_colliding_branch = |(existing_branch, _): &(String, _)| {
                existing_branch
                    .strip_prefix(&branch)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            if !runs.contains(&id)
                && !branches.iter().any(is_colliding_branch)
                && repo.list_refs(&names::format_run_prefix(&id))?.is_empty()
            {
                return Ok(id);
            }
        }
        unreachable!("there are more numbers than runs")
    }
}

fn build_run_definition(repo: &Repo, request: StartRequest) -> Result<RunDefinition, UserError> {
    let StartRequest {
        plan,
        plan_file,
        spec,
        mut settings,
        first_commit,
        ..
    } = request;
    Graph::new(&plan).map_err(|error| UserError::new(ErrorCode::BadInput, error))?;
    let is_validation_only = settings.workflow.is_validation_only();
    // A validation-only run can produce a partial report without an agent.
    agents::resolve_agents(&mut settings, &plan, repo)
        .or_else(|error| is_validation_only.then_some(()).ok_or(error))?;
    repo.check_version()?;
    repo.check_identity()?;
    let head = repo.read_head()?;
    let base = match head.commit {
        Some(commit) => commit,
        None if first_commit => repo.commit_all_changes("First commit")?,
        None => {
            let error = UserError::new(
                ErrorCode::NoCommit,
                "this repository has no commit for a run to start from",
            );
            return Err(
                error.with_hint("make the first: `git add -A && git commit -m 'First commit'`")
            );
        }
    };
    let progress_file = plan_file
        .as_ref()
        .filter(|_| plan.format.tracks_progress() && !is_validation_only)
        .and_then(|file| file.path.strip_prefix(repo.get_checkout()).ok()?.to_str());
    if let Some(path) = progress_file
        && repo.find_object(&base, path)?.is_some()
    {
        settings.workflow.progress_file = Some(path.to_owned());
    }
    Ok(RunDefinition {
        checkout: repo.get_checkout().to_owned(),
        branch: head.branch,
        base,
        plan,
        plan_file,
        spec,
        settings,
    })
}
