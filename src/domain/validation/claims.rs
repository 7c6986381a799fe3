//! Collects the claims that the spec and the plan make about the finished work.

use std::collections::HashSet;

use super::coverage::{compute_coverage, normalize_sentence};
use super::report::{Claim, ClaimKind, ClaimVerdict, FIX_TASK_PREFIX};
use crate::base::text::{to_single_line, truncate_to_width};
use crate::domain::plan::{SuccessMetrics, Task};
use crate::domain::spec::Spec;

const MAX_CLAIM_COLUMNS: usize = 1_000;

/// Each task's criteria, the spec's criteria and metrics, and the plan's metrics, all unverified.
///
/// The claim of a task without criteria is its description. Duplicates in `spec` or `metrics` are
/// omitted.
pub fn collect_claims(spec: &Spec, tasks: &[Task], metrics: &SuccessMetrics) -> Vec<Claim> {
    let mut requirement_ids = vec![Vec::new(); tasks.len()];
    for coverage in compute_coverage(spec, tasks) {
        for task in coverage.tasks {
            requirement_ids[task].push(coverage.id.clone());
        }
    }
    let mut claims = Vec::new();
    for (task, requirements) in tasks.iter().zip(requirement_ids) {
        let texts = match &task.acceptance_criteria[..] {
            // A fix task adds no claim: the failure that it fixes is already a claim.
            [] if task.description.starts_with(FIX_TASK_PREFIX) => &[],
            [] => std::slice::from_ref(&task.description),
            criteria => criteria,
        };
        claims.extend(texts.iter().map(|text| Claim {
            task: Some(task.id.clone()),
            requirements: requirements.clone(),
            ..create_claim(ClaimKind::Criterion, text)
        }));
    }
    let spec_claims = spec.list_success_criteria().into_iter().map(|criterion| {
        let kind = if criterion.is_metric {
            ClaimKind::Metric
        } else {
            ClaimKind::Criterion
        };
        let requirements = criterion.requirements.iter();
        Claim {
            spec_line: Some(criterion.line),
            requirements: requirements
                .map(|&index| to_single_line(&spec.requirements[index].id))
                .collect(),
            ..create_claim(kind, &criterion.text)
        }
    });
    let plan_claims = metrics.quantitative.iter().chain(&metrics.qualitative);
    let plan_claims = plan_claims.map(|text| create_claim(ClaimKind::Metric, text));
    let mut seen_texts: HashSet<String> = claims
        .iter()
        .map(|claim| normalize_sentence(&claim.text))
        .collect();
    claims.extend(
        (spec_claims.chain(plan_claims))
            .filter(|claim| seen_texts.insert(normalize_sentence(&claim.text))),
    );
    claims.retain(|claim| !claim.text.is_empty());
    for (claim, number) in claims.iter_mut().zip(1..) {
        claim.id = format!("C{number}");
    }
    claims
}

fn create_claim(kind: ClaimKind, text: &str) -> Claim {
    Claim {
        id: String::new(),
        kind,
        text: truncate_to_width(&to_single_line(text), MAX_CLAIM_COLUMNS),
        task: None,
        spec_line: None,
        requirements: Vec::new(),
        verdict: ClaimVerdict::Unverified,
        evidence: Vec::new(),
        note: None,
    }
}
