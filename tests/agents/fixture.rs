//! The fixture for a real agent CLI: a temporary home, a dummy key, a mock model, and no inherited
//! environment.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use cantata::base::transcript::TranscriptEntry;
use cantata::config::agent::{AgentKind, TokenCounts};
use cantata::infra::agent;
use cantata::infra::agent::{AgentEvent, Driver, TurnCommand, TurnExit, TurnRequest};
use cantata::infra::process::{Environment, ProcessSpawner};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::installed::{create_user_settings, get_program_path};
use crate::model::{MockModel, Script};

pub(crate) struct AgentFixture {
    pub model: MockModel,
    /// The complete environment of the CLI.
    pub env_vars: BTreeMap<&'static str, String>,
    root: TempDir,
}

impl AgentFixture {
    pub(crate) fn new(kind: AgentKind, scripts: Vec<Script>) -> Self {
        let root = tempfile::tempdir().unwrap();
        let model = MockModel::start_server(scripts);
        let create_directory = |name| {
            let path = root.path().canonicalize().unwrap().join(name);
            std::fs::create_dir(&path).unwrap();
            path.display().to_string()
        };
        create_directory("work");
        create_directory("scratch");
        let node = ProcessSpawner::new(Environment::from_current_process()).find_program("node");
        let programs = [
            get_program_path(kind),
            node.expect("the CLIs from npm need Node"),
        ];
        let [agent_directory, node_directory] =
            programs.map(|path| path.with_file_name("").display().to_string());
        let settings = create_user_settings(kind, &model.get_url());
        let mut variables = BTreeMap::from([
            (
                "PATH",
                format!("{agent_directory}:{node_directory}:/usr/bin:/bin"),
            ),
            ("HOME", create_directory("home")),
            ("TMPDIR", create_directory("tmp")),
        ]);
        variables.extend(settings.env_vars);
        let fixture = Self {
            model,
            env_vars: variables,
            root,
        };
        fixture.write_file(&format!("home/{}", settings.file), &settings.text);
        fixture
    }

    /// Resolves `relative_path` in the temporary directory. The worktree is `work`.
    pub(crate) fn resolve_path(&self, relative_path: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(relative_path)
    }

    pub(crate) fn read_file(&self, relative_path: &str) -> Option<String> {
        std::fs::read_to_string(self.resolve_path(relative_path)).ok()
    }

    pub(crate) fn write_file(&self, relative_path: &str, text: &str) {
        let path = self.resolve_path(relative_path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// Creates a request for an unsandboxed turn with `prompt`.
    pub(crate) fn create_turn_request(&self, prompt: &str) -> TurnRequest {
        let pairs = self
            .env_vars
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        let host = ProcessSpawner::new(pairs.collect::<Vec<_>>().into())
            .with_owner(&self.env_vars["HOME"]);
        TurnRequest {
            full_prompt: "the-full-prompt".into(),
            ..TurnRequest::new(
                host,
                self.resolve_path("work"),
                self.resolve_path("scratch"),
                prompt.into(),
            )
        }
    }
}

pub(crate) fn create_claude_driver() -> Driver {
    create_driver(AgentKind::Claude)
}

pub(crate) fn create_driver(kind: AgentKind) -> Driver {
    Driver {
        kind,
        program: get_program_path(kind),
        ..Driver::default()
    }
}

/// Returns the request id and the text of `event`, if it is a permission request.
pub(crate) fn extract_permission(event: AgentEvent) -> Option<(String, String)> {
    match event {
        AgentEvent::Permission { request, text } => Some((request, text)),
        _ => None,
    }
}

/// An agent turn in progress.
pub(crate) struct RunningTurn {
    events: mpsc::Receiver<AgentEvent>,
    commands: mpsc::UnboundedSender<TurnCommand>,
    task: tokio::task::JoinHandle<TurnExit>,
    received_events: Vec<AgentEvent>,
}

impl RunningTurn {
    pub(crate) fn start_claude(turn: TurnRequest) -> Self {
        Self::start_with_driver(create_claude_driver(), turn)
    }

    pub(crate) fn start_with_driver(driver: Driver, turn: TurnRequest) -> Self {
        Self::spawn_turn(|events, commands| async move {
            agent::run_turn(&driver, turn, events, commands).await
        })
    }

    pub(crate) fn take_over(driver: Driver, turn: TurnRequest) -> Self {
        Self::spawn_turn(|events, commands| async move {
            agent::run_interactive_turn(&driver, turn, events, commands).await
        })
    }

    fn spawn_turn<F: Future<Output = TurnExit> + Send + 'static>(
        run_turn: impl FnOnce(mpsc::Sender<AgentEvent>, mpsc::UnboundedReceiver<TurnCommand>) -> F,
    ) -> Self {
        // A driver blocks when this channel is full, and tests often wait without reading it.
        let (event_sender, events) = mpsc::channel(1 << 16);
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let task = tokio::spawn(run_turn(event_sender, command_receiver));
        Self {
            events,
            commands,
            task,
            received_events: Vec::new(),
        }
    }

    pub(crate) fn send_command(&self, command: TurnCommand) {
        self.commands.send(command).unwrap();
    }

    /// Sums the token usage reported so far.
    pub(crate) fn sum_tokens(&self) -> TokenCounts {
        let mut sum = TokenCounts::default();
        for event in &self.received_events {
            if let AgentEvent::TokenUsage { tokens, .. } = event {
                sum += *tokens;
            }
        }
        sum
    }

    /// Reads events until `extract` returns `Some`, and returns that value.
    pub(crate) async fn wait_for_event<T>(
        &mut self,
        extract: impl Fn(AgentEvent) -> Option<T>,
    ) -> T {
        while let Some(event) = self.receive_event().await {
            if let Some(value) = extract(event) {
                return value;
            }
        }
        panic!(
            "ended early as {:?}: {:#?}",
            (&mut self.task).await,
            self.received_events
        );
    }

    /// Reads events until one satisfies `predicate`. Returns immediately if an earlier event did.
    pub(crate) async fn wait_for_matching_event(
        &mut self,
        predicate: impl Fn(&AgentEvent) -> bool,
    ) {
        if !self.received_events.iter().any(&predicate) {
            self.wait_for_event(|event| predicate(&event).then_some(()))
                .await;
        }
    }

    /// Reads the remaining events, and asserts that none is a permission request or a question.
    pub(crate) async fn wait_for_result(mut self) -> TurnResult {
        while let Some(event) = self.receive_event().await {
            let needs_user = matches!(
                event,
                AgentEvent::Permission { .. } | AgentEvent::Question { .. }
            );
            assert!(!needs_user, "{event:?}");
        }
        let mut outcome = TurnResult {
            tokens: self.sum_tokens(),
            exit: self.task.await.unwrap(),
            conversation: None,
            entries: Vec::new(),
            cost: 0.0,
        };
        for event in self.received_events {
            match event {
                AgentEvent::Conversation(id) => outcome.conversation = Some(id),
                AgentEvent::Entry(entry) => outcome.entries.push(entry),
                AgentEvent::Cost { usd } => outcome.cost = usd,
                _ => {}
            }
        }
        outcome
    }

    async fn receive_event(&mut self) -> Option<AgentEvent> {
        let event = tokio::time::timeout(Duration::from_secs(180), self.events.recv()).await;
        let event = event.unwrap_or_else(|_| {
            panic!("timed out after these events: {:#?}", self.received_events)
        });
        self.received_events.extend(event.clone());
        event
    }
}

#[derive(Debug)]
pub(crate) struct TurnResult {
    pub exit: TurnExit,
    pub conversation: Option<String>,
    pub entries: Vec<TranscriptEntry>,
    pub cost: f64,
    pub tokens: TokenCounts,
}

pub(crate) async fn wait_until(mut condition: impl FnMut() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(180), poll)
        .await
        .expect("the condition was still false after 180 s");
}
