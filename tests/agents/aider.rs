//! Behaviour specific to Aider: the files in its chat, its use of git, and its interactive UI.

use std::process::Command;

use cantata::config::agent::AgentKind;
use cantata::infra::agent::{TurnCommand, TurnExit, TurnRequest};

use crate::fixture::{AgentFixture, RunningTurn, create_driver};
use crate::model::Step::Text;
use crate::model::{Script, USAGE};
use crate::screen::Screen;

fn run_git(fixture: &AgentFixture, arguments: &str) -> String {
    let output = Command::new("git")
        .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
        .args(arguments.split(' '))
        .current_dir(fixture.resolve_path("work"))
        .env_clear()
        .envs(&fixture.env_vars)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Creates a repository with one commit, and no git identity in the user's config.
fn create_repository(scripts: Vec<Script>) -> AgentFixture {
    let fixture = AgentFixture::new(AgentKind::Aider, scripts);
    fixture.write_file("work/notes.txt", "first-line\n");
    for arguments in ["init", "add .", "commit --message=Begin"] {
        run_git(&fixture, arguments);
    }
    fixture
}

#[tokio::test]
async fn aider_edits_task_file_without_other_side_effects() {
    let edit =
        "notes.txt\n```\n<<<<<<< SEARCH\nfirst-line\n=======\nnew-line\n>>>>>>> REPLACE\n```";
    let fixture = create_repository(vec![
        ("please-edit", vec![Text(edit)]),
        ("/run", vec![Text("OK")]),
    ]);
    let config = fixture.read_file("work/.git/config");
    let prompt = "!touch ran # please-edit `notes.txt`";
    let running_turn = RunningTurn::start_with_driver(
        create_driver(AgentKind::Aider),
        fixture.create_turn_request(prompt),
    );
    running_turn.send_command(TurnCommand::Message("/run touch ran".into()));
    let outcome = running_turn.wait_for_result().await;
    let summary = "OK".into();
    assert_eq!(outcome.exit, TurnExit::Finished { summary });
    assert_eq!(fixture.read_file("work/notes.txt").unwrap(), "new-line\n");
    assert_eq!(outcome.tokens.get_total(), 2 * USAGE.get_total());
    // `new-line` occurs twice in the second invocation: in the file, and in the earlier edit.
    let texts = [prompt, "/run touch ran", "new-line"];
    assert_eq!(
        texts.map(|text| fixture.model.count_in_last_request(text)),
        [1, 1, 2]
    );
    assert_eq!(
        run_git(&fixture, "status --short --ignored"),
        " M notes.txt\n"
    );
    assert_eq!(run_git(&fixture, "rev-list --count --all"), "1\n");
    assert_eq!(fixture.read_file("work/.git/config"), config);
}

#[tokio::test]
async fn takeover_cost_is_counted_and_next_turn_resumes_session() {
    let fixture = create_repository(vec![("use-tabs", vec![Text("Tabs it is.")])]);
    let mut screen = Screen::take_over(
        create_driver(AgentKind::Aider),
        fixture.create_turn_request("never-sent"),
    )
    .await;
    screen.wait_for_text("Repo-map").await;
    screen.wait_for_text(">").await;
    screen.submit_line("use-tabs").await;
    screen.wait_for_text("Tokens:").await;
    let takeover_result = screen.exit_with_command("/exit").await;
    assert!(takeover_result.cost > 0.0, "{takeover_result:?}");

    let turn = TurnRequest {
        conversation: takeover_result.conversation.clone(),
        spent_usd: takeover_result.cost,
        ..fixture.create_turn_request("fix-it")
    };
    let next_result = RunningTurn::start_with_driver(create_driver(AgentKind::Aider), turn)
        .wait_for_result()
        .await;
    assert_eq!(next_result.conversation, takeover_result.conversation);
    assert!(next_result.cost > takeover_result.cost, "{next_result:?}");
    let texts = ["Tabs it is.", "fix-it", "never-sent"];
    assert_eq!(
        texts.map(|text| fixture.model.count_in_last_request(text)),
        [1, 1, 0]
    );
    assert_eq!(run_git(&fixture, "status --short --ignored"), "");
}
