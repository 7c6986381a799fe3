//! Every question, and the commands that ask it.
//!
//! A confirmation that has no flag is interactive-only, so preset answers cannot authorize more
//! than flags can.

use super::{AnswerKind, Choice, Form, FormQuestion};

/// The forms of all commands that ask questions.
pub const FORMS: &[Form] = &[
    create_form("demo", &[BEGIN]),
    create_form("detect", &[DOWNLOAD_MODEL]),
    create_form("init", &[REPLACE]),
    create_form(
        "specify",
        &[BRIEF, REPLACE, FIRST_COMMIT, PERMISSION, REPLY],
    ),
    create_form(
        "decompose",
        &[SPEC, REPLACE, FIRST_COMMIT, PERMISSION, REPLY],
    ),
    create_form(
        "run",
        &[
            PLAN,
            PROMPT,
            WORKFLOW,
            USE_DETECTED,
            CHECKS,
            FIRST_COMMIT,
            PERMISSION,
            REPLY,
        ],
    ),
    create_form("add", &[TASK]),
    create_form("deny", &[REASON]),
    create_form("answer", &[ANSWER]),
    create_form("checklist complete", &[EVIDENCE]),
    create_form("checklist gate", &[APPROVE]),
    create_form("checklist reset", &[FORGET]),
    create_form("overrule", &[NEW_ANSWER]),
    create_form("validate", &[REPLACE, NO_SANDBOX, FIRST_COMMIT]),
    create_form("accept", &[MOVE]),
    create_form("stack", &[PUSH]),
    create_form("reset", &[FORGET]),
];

const fn create_form(command: &'static str, questions: &'static [FormQuestion]) -> Form<'static> {
    Form { command, questions }
}

/// The choice of [`WORKFLOW`] that skips the spec and the plan.
pub const QUICK: Choice = Choice {
    id: "quick",
    label: "Quick: one agent does it as one task",
};

pub const BRIEF: FormQuestion = FormQuestion {
    id: "brief",
    title: "Brief",
    prompt: "What should be built?",
    when: "Asked when the command line gives nothing to work from.",
    kind: AnswerKind::Text,
    default: None,
    flag: Some("BRIEF"),
    is_interactive_only: false,
};

/// The brief of a run.
pub const PROMPT: FormQuestion = FormQuestion {
    flag: Some("--prompt"),
    ..BRIEF
};

pub const PLAN: FormQuestion = FormQuestion {
    id: "plan",
    title: "Plan",
    prompt: "Which plan should be executed? With none, a brief is asked for.",
    when: "Asked when the command line gives nothing to work from.",
    kind: AnswerKind::Text,
    default: Some(""),
    flag: Some("PLAN"),
    is_interactive_only: false,
};

pub const WORKFLOW: FormQuestion = FormQuestion {
    id: "way",
    title: "New run",
    prompt: "How should it be built?",
    when: "Asked when the brief is typed at a prompt.",
    kind: AnswerKind::Choice(&[
        Choice {
            id: "planned",
            label: "Write a spec and a plan first, for me to approve",
        },
        QUICK,
    ]),
    default: Some("planned"),
    flag: Some("--quick"),
    is_interactive_only: false,
};

pub const USE_DETECTED: FormQuestion = FormQuestion {
    id: "use_detected",
    title: "First use",
    prompt: "Use them? To change them, say no and type `cantata init`.",
    when: "Asked when detected setup or check commands have not been seen before.",
    kind: AnswerKind::YesNo,
    default: Some("yes"),
    flag: None,
    is_interactive_only: false,
};

pub const CHECKS: FormQuestion = FormQuestion {
    id: "checks",
    title: "Checks",
    prompt: "Which command must every task pass? With `none`, tasks land unchecked until one brings a project with tests.",
    when: "Asked when no checks are set or detected. In JSON, `none` is the empty list.",
    kind: AnswerKind::List,
    default: None,
    flag: Some("--check"),
    is_interactive_only: false,
};

pub const SPEC: FormQuestion = FormQuestion {
    id: "spec",
    title: "Spec",
    prompt: "Which spec should be planned?",
    when: "Asked when the command line names no spec and no plan.",
    kind: AnswerKind::Text,
    default: None,
    flag: Some("SPEC"),
    is_interactive_only: false,
};

pub const TASK: FormQuestion = FormQuestion {
    id: "text",
    title: "New task",
    prompt: "What should an agent do?",
    when: "Asked when the command line does not say.",
    kind: AnswerKind::Text,
    default: None,
    flag: Some("TEXT"),
    is_interactive_only: false,
};

pub const ANSWER: FormQuestion = FormQuestion {
    id: "text",
    title: "Answer",
    prompt: "What is your answer?",
    when: "Asked when the command line does not say.",
    kind: AnswerKind::Text,
    default: None,
    flag: Some("TEXT"),
    is_interactive_only: false,
};

pub const REASON: FormQuestion = FormQuestion {
    id: "reason",
    title: "Reason",
    prompt: "Why not? The agent is told.",
    when: "Never prompted for.",
    kind: AnswerKind::Text,
    default: Some(""),
    flag: Some("--reason"),
    is_interactive_only: false,
};

pub const NEW_ANSWER: FormQuestion = FormQuestion {
    id: "text",
    title: "New answer",
    prompt: "What is the new answer?",
    when: "Asked when the command line does not say.",
    kind: AnswerKind::Text,
    default: None,
    flag: Some("ANSWER"),
    is_interactive_only: false,
};

pub const EVIDENCE: FormQuestion = FormQuestion {
    id: "evidence",
    title: "Evidence",
    prompt: "How do you know that it is done?",
    when: "Asked when the command line does not say.",
    kind: AnswerKind::Text,
    default: None,
    flag: Some("--evidence"),
    is_interactive_only: false,
};

pub const REPLACE: FormQuestion = FormQuestion {
    id: "replace",
    title: "Replace",
    prompt: "Replace it?",
    when: "Asked when the file to write exists.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: Some("--force"),
    is_interactive_only: false,
};

pub const MOVE: FormQuestion = FormQuestion {
    id: "move",
    title: "Accept",
    prompt: "Go ahead?",
    when: "Asked before moving a detached HEAD, or a branch that is not checked out.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: Some("--yes"),
    is_interactive_only: false,
};

pub const PUSH: FormQuestion = FormQuestion {
    id: "push",
    title: "Stack",
    prompt: "Go ahead?",
    when: "Asked before branches are pushed and pull requests opened.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: Some("--yes"),
    is_interactive_only: false,
};

pub const FORGET: FormQuestion = FormQuestion {
    id: "forget",
    title: "Reset",
    prompt: "Go ahead?",
    when: "Asked before anything is forgotten.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: Some("--yes"),
    is_interactive_only: false,
};

pub const DOWNLOAD_MODEL: FormQuestion = FormQuestion {
    id: "download_model",
    title: "Model",
    prompt: "Download it?",
    when: "Asked when there is no model but one to download.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: Some("--download-model"),
    is_interactive_only: false,
};

pub const NO_SANDBOX: FormQuestion = FormQuestion {
    id: "no_sandbox",
    title: "No sandbox",
    prompt: "Continue without one?",
    when: "Asked when `--plan` is given and no sandbox works here.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: Some("--no-sandbox"),
    is_interactive_only: false,
};

pub const FIRST_COMMIT: FormQuestion = FormQuestion {
    id: "first_commit",
    title: "First commit",
    prompt: "Commit all its files now?",
    when: "Asked when the repository has no commit.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: None,
    is_interactive_only: true,
};

pub const APPROVE: FormQuestion = FormQuestion {
    id: "approve",
    title: "Approve",
    prompt: "Approve it as it is now?",
    when: "Asked when a stage waits for the user.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: None,
    is_interactive_only: true,
};

pub const PERMISSION: FormQuestion = FormQuestion {
    id: "permission",
    title: "Permission",
    prompt: "Allow it?",
    when: "Asked when a document's writer wants a permission. With no terminal it waits in the inbox.",
    kind: AnswerKind::YesNo,
    default: None,
    flag: None,
    is_interactive_only: true,
};

pub const REPLY: FormQuestion = FormQuestion {
    id: "reply",
    title: "Question",
    prompt: "Your answer, or nothing to let it decide:",
    when: "Asked when a document's writer has a question. With no terminal it waits in the inbox.",
    kind: AnswerKind::Text,
    default: Some(""),
    flag: None,
    is_interactive_only: true,
};

pub const BEGIN: FormQuestion = FormQuestion {
    id: "begin",
    title: "Demo",
    prompt: "Press Enter to begin.",
    when: "Asked before the cockpit opens.",
    kind: AnswerKind::Text,
    default: Some(""),
    flag: None,
    is_interactive_only: true,
};
