//! Builds a [`StartRequest`] from a plan file, the config and the user's overrides.

use std::path::{Path, PathBuf};

use super::documents::{derive_run_name, find_adjacent_spec};
use super::settings::ResolvedSettings;
use super::{SettingsOverrides, Workspace};
use crate::base::diagnostic::Diagnostic;
use crate::base::source_file;
use crate::base::source_file::SourceFile;
use crate::config::Config;
use crate::domain::plan;
use crate::domain::plan::{Format, Plan, Task};
use crate::domain::run::{ApprovedDocument, CheckDiscovery, OneShotRun, Role};
use crate::ipc::StartRequest;

/// A start request, with what the user must still confirm or provide.
#[derive(Clone, Debug, PartialEq)]
pub struct RunDraft {
    pub request: StartRequest,
    /// Whether some task has no checks and the user has not allowed unchecked tasks.
    pub lacks_checks: bool,
    /// A description of the detected settings that the user has not confirmed yet.
    pub unconfirmed: Option<String>,
    /// Whether the repository has no buildable project yet, in which case a task may introduce
    /// checks.
    pub has_no_project: bool,
}

impl Workspace {
    /// Drafts a run of the plan in the file or directory `path`. The spec is `spec`, else the one
    /// that the plan references, else the one adjacent to the plan.
    pub fn draft_plan(
        &self,
        path: &Path,
        spec: Option<&Path>,
        overrides: &SettingsOverrides,
    ) -> Result<RunDraft, Diagnostic> {
        let draft = self.draft_plan_file(path, spec, overrides)?;
        if draft.request.plan.tasks.iter().all(|task| task.done) {
            let message = "every task is marked as done, so there is nothing to run";
            return Err(Diagnostic::new(path.display().to_string(), message)
                .with_hint("add a task, or mark one as open again"));
        }
        Ok(draft)
    }

    /// Drafts a run that marks every task of the plan at `path` as done and only validates HEAD.
    pub fn draft_validation(
        &self,
        path: &Path,
        spec: Option<&Path>,
        overrides: &SettingsOverrides,
    ) -> Result<RunDraft, Diagnostic> {
        let mut draft = self.draft_plan_file(path, spec, overrides)?;
        let StartRequest {
            name,
            plan,
            settings,
            ..
        } = &mut draft.request;
        *name = format!("Validate {name}");
        for task in &mut plan.tasks {
            task.done = true;
        }
        if overrides.agent.is_some() {
            settings.roles.remove(&Role::Review);
        }
        settings.check_discovery = CheckDiscovery::Finished;
        settings.workflow.validate = true;
        settings.workflow.one_shot = Some(OneShotRun { output: None });
        Ok(draft)
    }

    fn draft_plan_file(
        &self,
        path: &Path,
        spec: Option<&Path>,
        overrides: &SettingsOverrides,
    ) -> Result<RunDraft, Diagnostic> {
        let sources = source_file::read_file_or_directory(path)?;
        let plan = plan::read_plan_files(&sources)?;
        let file = create_approved_document(path, plan::join_sources(&sources));
        let reference = plan
            .spec
            .as_ref()
            .map(|reference| self.resolve_spec_reference(&sources[0], path, reference));
        let spec = match (spec, reference) {
            (Some(spec), _) => Some(spec.to_owned()),
            // An imported plan is accepted even if its spec path is stale.
            (None, Some(reference)) if reference.is_ok() || plan.format == Format::Cantata => {
                Some(reference?)
            }
            (None, _) => find_adjacent_spec(&file.path, plan.format),
        };
        let name = plan
            .name
            .clone()
            .unwrap_or_else(|| derive_run_name(&file.path, plan.format));
        let mut draft = self.draft_run(name, plan, spec.as_deref(), overrides)?;
        draft.request.plan_file = Some(file);
        Ok(draft)
    }

    /// Drafts a single-task run with the `quick` protocol, regardless of the configured protocol.
    pub fn draft_quick_run(
        &self,
        description: &str,
        spec: Option<&Path>,
        overrides: &SettingsOverrides,
    ) -> Result<RunDraft, Diagnostic> {
        let mut overrides = overrides.clone();
        overrides.protocol = Some("quick".to_owned());
        self.draft_task(description, spec, &overrides)
    }

    /// Drafts a run with one task, described by `description`.
    pub(super) fn draft_task(
        &self,
        description: &str,
        spec: Option<&Path>,
        overrides: &SettingsOverrides,
    ) -> Result<RunDraft, Diagnostic> {
        // The name is used in a branch name and a file name, so secrets are masked first. The
        // engine reports a failure to load the secrets.
        let copy_patterns = Config::load_merged_config(self.get_checkout())?.copy;
        let _ = self
            .repo
            .register_secrets(&copy_patterns.unwrap_or_default());
        let name =
            crate::base::id::slugify_first_words(&crate::base::secrets::mask_secrets(description));
        let plan = Plan {
            tasks: vec![Task::new(name.as_str().into(), description)],
            ..Plan::default()
        };
        self.draft_run(name, plan, spec, overrides)
    }

    fn draft_run(
        &self,
        name: String,
        plan: Plan,
        spec: Option<&Path>,
        overrides: &SettingsOverrides,
    ) -> Result<RunDraft, Diagnostic> {
        let ResolvedSettings {
            settings,
            unconfirmed,
            has_project,
            ..
        } = self.resolve_settings(overrides)?;
        let needs_confirmation = settings.check_discovery == CheckDiscovery::ConfirmUnchecked;
        let has_unchecked_task = plan
            .tasks
            .iter()
            .any(|task| !task.done && task.checks.is_empty());
        let spec = spec
            .map(|path| {
                SourceFile::read_file(path)
                    .map(|source| create_approved_document(path, source.text))
            })
            .transpose()?;
        let request = StartRequest {
            name,
            plan,
            plan_file: None,
            spec,
            settings,
            first_commit: false,
        };
        Ok(RunDraft {
            request,
            lacks_checks: has_unchecked_task && needs_confirmation,
            unconfirmed,
            has_no_project: !has_project,
        })
    }

    /// Resolves the plan's spec path `reference`, relative to the plan file or else to the
    /// repository root.
    fn resolve_spec_reference(
        &self,
        plan: &SourceFile,
        path: &Path,
        reference: &str,
    ) -> Result<PathBuf, Diagnostic> {
        let candidates = [
            path.with_file_name(reference),
            self.get_checkout().join(reference),
        ];
        candidates
            .into_iter()
            .find(|candidate| candidate.exists())
            .ok_or_else(|| {
                let message = format!("the spec `{reference}` does not exist");
                let offset = plan
                    .text
                    .find(&format!(": {reference}"))
                    .map(|offset| offset + 2)
                    .or(plan.text.find(reference));
                let error = offset.map_or_else(
                    || plan.create_error(&message),
                    |offset| plan.create_error_at(offset..offset + reference.len(), &message),
                );
                error.with_hint("give its path from the plan's directory, or pass `--spec FILE`")
            })
    }
}

fn create_approved_document(path: &Path, text: String) -> ApprovedDocument {
    ApprovedDocument {
        path: path.canonicalize().unwrap_or_else(|_| path.to_owned()),
        text,
    }
}

impl RunDraft {
    /// Applies `checks`, the answer to [`crate::client::questions::CHECKS`].
    pub fn set_checks(&mut self, checks: Vec<String>) {
        let settings = &mut self.request.settings;
        if checks.is_empty() {
            settings.check_discovery = CheckDiscovery::AllowUnchecked;
        } else {
            settings.check_discovery = CheckDiscovery::Finished;
            settings.checks = checks;
        }
        self.lacks_checks = false;
    }
}
