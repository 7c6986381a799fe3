//! The MCP tools. Each returns the JSON that its command prints with `--json`.
//!
//! No argument selects checks, a protocol, a budget, an agent or the sandbox: the config does.

use std::path::PathBuf;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use rmcp::schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cli::input::{read_plan, read_spec};
use crate::cli::output::json::{InboxJson, StatusJson};

use crate::cli::error::CliError;
use crate::cli::workspace::{find_current_workspace, send_action};
use crate::client::{RunReplica, SettingsOverrides};
use crate::domain::run::UserAction;
use crate::ipc::{
    BlockedAttempt, EngineMessage, EngineRequest, EngineResponse, ErrorCode, UserError,
};

type McpResult = Result<Value, CliError>;

/// An MCP tool, implemented on the type of its arguments.
trait McpTool: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const IS_READ_ONLY: bool;

    async fn execute_tool(self) -> McpResult;
}

pub(super) fn list_tools() -> Vec<Tool> {
    vec![
        declare_tool::<AnalyzeArgs>(),
        declare_tool::<PlanArgs>(),
        declare_tool::<RunArgs>(),
        declare_tool::<Status>(),
        declare_tool::<Inbox>(),
        declare_tool::<AnswerArgs>(),
    ]
}

/// Calls the tool `name` with `arguments`. Returns `None` if there is no such tool.
pub(super) async fn call_tool(name: &str, arguments: JsonObject) -> Option<McpResult> {
    Some(match name {
        AnalyzeArgs::NAME => parse_and_execute_tool::<AnalyzeArgs>(arguments).await,
        PlanArgs::NAME => parse_and_execute_tool::<PlanArgs>(arguments).await,
        RunArgs::NAME => parse_and_execute_tool::<RunArgs>(arguments).await,
        Status::NAME => parse_and_execute_tool::<Status>(arguments).await,
        Inbox::NAME => parse_and_execute_tool::<Inbox>(arguments).await,
        AnswerArgs::NAME => parse_and_execute_tool::<AnswerArgs>(arguments).await,
        _ => return None,
    })
}

fn declare_tool<T: McpTool>() -> Tool {
    let hints = ToolAnnotations::new()
        .read_only(T::IS_READ_ONLY)
        .destructive(false)
        .open_world(false);
    Tool::new(T::NAME, T::DESCRIPTION, JsonObject::new())
        .with_input_schema::<T>()
        .annotate(hints)
}

async fn parse_and_execute_tool<T: McpTool>(arguments: JsonObject) -> McpResult {
    let call: T = serde_json::from_value(arguments.into()).map_err(|error| {
        UserError::new(ErrorCode::BadInput, format!("{}: {error}", T::NAME)).with_hint(
            "give the arguments of the tool's schema; settings come from the user's config",
        )
    })?;
    call.execute_tool().await
}

/// Rejects `paths` that are pipes or devices, because reading one could block the server.
fn require_files<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<(), UserError> {
    let is_special = |path: &&PathBuf| path.exists() && !path.is_file() && !path.is_dir();
    paths.into_iter().find(is_special).map_or(Ok(()), |path| {
        let message = format!("{} is not a regular file", path.display());
        Err(UserError::new(ErrorCode::BadInput, message)
            .with_hint("write its content to a file, and name that"))
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
struct AnalyzeArgs {
    /// The spec's Markdown file.
    spec: PathBuf,
    /// A technical document to check too, and to map the requirements to.
    codebase: Option<PathBuf>,
}

impl McpTool for AnalyzeArgs {
    const NAME: &str = "analyze";
    const DESCRIPTION: &str = "Find the gaps in a spec. Gives a score out of 100, its requirements, and each finding with \
        its line and remedy. Writes nothing.";
    const IS_READ_ONLY: bool = true;

    async fn execute_tool(self) -> McpResult {
        require_files([&self.spec].into_iter().chain(&self.codebase))?;
        let (source, codebase) = read_spec(&self.spec, self.codebase.as_deref())?;
        Ok(json!(crate::domain::spec::analyze_spec(
            &source.text,
            codebase.as_deref()
        )))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
struct PlanArgs {
    /// The plan's file or directory.
    plan: PathBuf,
}

impl McpTool for PlanArgs {
    const NAME: &str = "plan";
    const DESCRIPTION: &str = "Check a plan, in cantata's YAML or another tool's format, and list its tasks with their \
        dependencies and files. Runs nothing.";
    const IS_READ_ONLY: bool = true;

    async fn execute_tool(self) -> McpResult {
        require_files([&self.plan])?;
        let (plan, graph) = read_plan(&self.plan)?;
        Ok(crate::domain::plan::build_summary_json(&plan, &graph))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
struct RunArgs {
    /// The plan's file or directory. Give this or `brief`.
    plan: Option<PathBuf>,
    /// What to build, in words. An agent writes a spec and a plan from it.
    brief: Option<String>,
    /// The spec that every agent is given; by default the plan's own.
    spec: Option<PathBuf>,
}

impl McpTool for RunArgs {
    const NAME: &str = "run";
    const DESCRIPTION: &str = "Propose a run of a plan or a brief, and give its status. Nothing runs until the user \
        approves the gate in its inbox, whose evidence shows every task and command. Show them that, and tell them \
        to type `cantata approve ID` in their own terminal.";
    const IS_READ_ONLY: bool = false;

    async fn execute_tool(self) -> McpResult {
        require_files(self.plan.iter().chain(&self.spec))?;
        let workspace = find_current_workspace()?;
        let spec = self.spec.as_deref();
        let overrides = SettingsOverrides::default();
        let brief = self.brief.filter(|brief| !brief.trim().is_empty());
        let draft = match (&self.plan, &brief) {
            (Some(plan), None) => workspace.draft_plan(plan, spec, &overrides)?,
            (None, Some(brief)) => workspace.draft_brief(brief, spec, &overrides)?,
            _ => {
                let error =
                    UserError::new(ErrorCode::BadInput, "a run is of one plan or one brief");
                return Err(error.with_hint("give either `plan` or `brief`").into());
            }
        };
        let mut request = Box::new(draft.request);
        request.settings.workflow.proposed = true;
        let mut engine = workspace.connect_engine().await?;
        let run = match engine.call_engine(EngineRequest::Start(request)).await? {
            EngineResponse::Started { run } => run,
            reply => return Err(reply.into_unexpected_error().into()),
        };
        let mut replica = RunReplica::from_now(&workspace, &run)?;
        engine.call_engine(EngineRequest::Subscribe { run }).await?;
        while replica.state.is_being_proposed() {
            if let EngineMessage::JournalFailed { error, .. } = engine.receive_message().await? {
                return Err(error.into());
            }
            replica.apply_new_records(|_, _| {})?;
        }
        Ok(json!(StatusJson::new(&replica.state, &workspace)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
struct Status {
    /// The run; by default the newest.
    run: Option<String>,
}

impl McpTool for Status {
    const NAME: &str = "status";
    const DESCRIPTION: &str =
        "Show where a run and its tasks stand, what it has cost, and its open inbox items.";
    const IS_READ_ONLY: bool = true;

    async fn execute_tool(self) -> McpResult {
        let workspace = find_current_workspace()?;
        let state = workspace.load_state(&workspace.resolve_run(self.run.as_deref())?)?;
        Ok(json!(StatusJson::new(&state, &workspace)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars", extend("properties" = {}))]
struct Inbox {}

impl McpTool for Inbox {
    const NAME: &str = "inbox";
    const DESCRIPTION: &str = "List all that waits for a decision, in every run: gates, questions, permissions, failures \
        and budgets.";
    const IS_READ_ONLY: bool = true;

    async fn execute_tool(self) -> McpResult {
        let (states, read_errors) = find_current_workspace()?.load_states_with_items();
        Ok(json!(InboxJson::new(&states, &read_errors)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
struct AnswerArgs {
    /// The item's id, from `inbox`.
    item: String,
    /// The answer, in words.
    text: String,
}

impl McpTool for AnswerArgs {
    const NAME: &str = "answer";
    const DESCRIPTION: &str = "Answer a question that one of a run's agents has asked, and give the run's status. Ask the \
        user unless you know the answer. Every other item is refused, since only the user decides it.";
    const IS_READ_ONLY: bool = false;

    async fn execute_tool(self) -> McpResult {
        let workspace = find_current_workspace()?;
        workspace.deny_if_sandboxed(BlockedAttempt::Decide)?;
        let (run, item) = workspace.resolve_item(&self.item)?;
        let text = self.text;
        let (_, state) = send_action(&workspace, &run, UserAction::Relay { item, text }).await?;
        Ok(json!(StatusJson::new(&state, &workspace)))
    }
}
