//! The eight screens, one directory each.

pub(super) mod agents;
pub(super) mod gaps;
pub(super) mod inbox;
pub(super) mod plan;
pub(super) mod review;
pub(super) mod runs;
pub(super) mod spec;
pub(super) mod trace;

use super::component::context::ScreenContext;
use super::component::screen::Screen;
use super::component::shared_state::SharedState;
use crate::base::id::TaskId;
use crate::domain::run::DocumentKind;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::jobs::ScreenJobResult;

#[derive(Default)]
pub(crate) struct Screens {
    runs: runs::RunsScreen,
    /// Also owns the Spec screen, because both screens show the same text.
    gaps: gaps::GapsScreen,
    plan: plan::PlanScreen,
    pub agents: agents::AgentsScreen,
    pub inbox: inbox::InboxScreen,
    review: review::ReviewScreen,
    trace: trace::TraceScreen,
}

impl Screens {
    pub(crate) fn new(attached_task: Option<TaskId>) -> Self {
        Self {
            agents: attached_task
                .map(agents::AgentsScreen::new_attached)
                .unwrap_or_default(),
            ..Self::default()
        }
    }

    pub(crate) fn get_screen(&self, id: ScreenId) -> &dyn Screen {
        match id {
            ScreenId::Runs => &self.runs,
            ScreenId::Spec => &self.gaps.spec,
            ScreenId::Gaps => &self.gaps,
            ScreenId::Plan => &self.plan,
            ScreenId::Agents => &self.agents,
            ScreenId::Inbox => &self.inbox,
            ScreenId::Review => &self.review,
            ScreenId::Trace => &self.trace,
        }
    }

    pub(crate) fn get_screen_mut(&mut self, id: ScreenId) -> &mut dyn Screen {
        match id {
            ScreenId::Runs => &mut self.runs,
            ScreenId::Spec => &mut self.gaps.spec,
            ScreenId::Gaps => &mut self.gaps,
            ScreenId::Plan => &mut self.plan,
            ScreenId::Agents => &mut self.agents,
            ScreenId::Inbox => &mut self.inbox,
            ScreenId::Review => &mut self.review,
            ScreenId::Trace => &mut self.trace,
        }
    }

    /// Returns whether the document of `kind` has unsaved edits.
    pub(crate) fn is_unsaved(&self, kind: DocumentKind) -> bool {
        match kind {
            DocumentKind::Plan => self.plan.is_unsaved(),
            DocumentKind::Spec => self.gaps.spec.is_unsaved(),
        }
    }

    /// Returns the number of unsent comments on the open run that the Review screen has loaded.
    pub(crate) fn count_unsent_comments(&self, shared: &SharedState) -> usize {
        self.review.count_unsent_comments(shared)
    }

    pub(crate) fn dispatch_job_result(&mut self, result: ScreenJobResult, cx: &mut ScreenContext) {
        match result {
            ScreenJobResult::Runs(result) => self.runs.handle_job_result(result, cx),
            ScreenJobResult::Spec(result) => self.gaps.spec.handle_job_result(result, cx),
            ScreenJobResult::Gaps(result) => self.gaps.handle_job_result(result, cx),
            ScreenJobResult::Plan(result) => self.plan.handle_job_result(result, cx),
            ScreenJobResult::Inbox(result) => self.inbox.handle_job_result(result, cx),
            ScreenJobResult::Review(result) => self.review.handle_job_result(result, cx),
        }
    }
}

/// Approves the agent-written document of `kind`.
fn approve_document(kind: DocumentKind, cx: &mut ScreenContext) {
    if let Some(gate) = cx.shared.find_document_gate(kind) {
        cx.send_user_action(crate::domain::run::UserAction::Resolve {
            item: gate.id.clone(),
            resolution: crate::domain::run::Resolution::Approved,
        });
        cx.show_screen(ScreenId::Agents, None);
    }
}

/// Returns the screen that requested the job of `result`.
pub(super) fn get_job_owner(result: &ScreenJobResult) -> ScreenId {
    match result {
        ScreenJobResult::Runs(_) => ScreenId::Runs,
        ScreenJobResult::Spec(_) => ScreenId::Spec,
        ScreenJobResult::Gaps(_) => ScreenId::Gaps,
        ScreenJobResult::Plan(_) => ScreenId::Plan,
        ScreenJobResult::Inbox(_) => ScreenId::Inbox,
        ScreenJobResult::Review(_) => ScreenId::Review,
    }
}
