//! Turns that end because of the budget or a provider error.

use cantata::base::transcript::TranscriptEntry;
use cantata::infra::agent::{TurnExit, TurnRequest};

use super::{TRIGGER, create_fixture, run_turn};
use crate::model::Step::{self, HttpError, UsageLimit};

#[tokio::test]
async fn exhausted_budget_stops_turn() {
    let fixture = create_fixture([Step::from_file("a", ""), Step::from_file("b", "")]);
    let outcome = run_turn(TurnRequest {
        budget_usd: Some(0.000_01),
        ..fixture.create_turn_request(TRIGGER)
    })
    .await;
    assert_eq!(outcome.exit, TurnExit::OverBudget);
    assert!(outcome.cost > 0.0 && !fixture.resolve_path("work/b").exists());
}

#[tokio::test]
async fn invalid_or_missing_key_fails_without_ten_retries() {
    let mut fixture = create_fixture([HttpError(401, "invalid x-api-key")]);
    for _ in ["bad", "missing"] {
        let turn_exit = run_turn(fixture.create_turn_request(TRIGGER)).await.exit;
        assert!(
            matches!(&turn_exit, TurnExit::Unusable { reason } if reason.contains("claude auth login")),
            "{turn_exit:?}"
        );
        fixture.env_vars.remove("ANTHROPIC_API_KEY");
    }
    assert!(fixture.model.count_requests() < 10);
}

#[tokio::test]
async fn overload_rate_limit_and_network_errors_are_transient() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let disconnecting_url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    for (status, url) in [(529, None), (429, None), (500, Some(disconnecting_url))] {
        let mut fixture = create_fixture([HttpError(status, "Try later")]);
        fixture
            .env_vars
            .insert("CLAUDE_CODE_MAX_RETRIES", "1".into());
        fixture
            .env_vars
            .extend(url.map(|url| ("ANTHROPIC_BASE_URL", url)));
        let outcome = run_turn(fixture.create_turn_request(TRIGGER)).await;
        assert!(
            matches!(outcome.exit, TurnExit::Transient { .. }),
            "{outcome:?}"
        );
        assert!(
            matches!(outcome.entries[0], TranscriptEntry::Notice { .. }),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn subscription_limit_reports_reset_time() {
    let mut fixture = create_fixture([UsageLimit(4_000_000_000)]);
    fixture.env_vars.remove("ANTHROPIC_API_KEY");
    fixture
        .env_vars
        .insert("CLAUDE_CODE_OAUTH_TOKEN", "dummy".into());
    let turn_exit = run_turn(fixture.create_turn_request(TRIGGER)).await.exit;
    assert!(
        matches!(
            turn_exit,
            TurnExit::Limited {
                resets_at: Some(4_000_000_000),
                ..
            }
        ),
        "{turn_exit:?}"
    );
}

#[tokio::test]
async fn api_key_limit_and_low_balance_are_not_attempt_failures() {
    let fixture = create_fixture([HttpError(
        400,
        "You have reached your specified API usage limits.",
    )]);
    let turn_exit = run_turn(fixture.create_turn_request(TRIGGER)).await.exit;
    assert!(
        matches!(
            turn_exit,
            TurnExit::Limited {
                resets_at: None,
                ..
            }
        ),
        "{turn_exit:?}"
    );
    let fixture = create_fixture([HttpError(
        400,
        "Your credit balance is too low to access the Anthropic API.",
    )]);
    let turn_exit = run_turn(fixture.create_turn_request(TRIGGER)).await.exit;
    assert!(
        matches!(turn_exit, TurnExit::Unusable { .. }),
        "{turn_exit:?}"
    );
}
