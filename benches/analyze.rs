//! Benchmarks spec analysis at two input sizes, to show how its duration scales.

use divan::Bencher;
use divan::counter::BytesCount;

fn main() {
    divan::main();
}

#[divan::bench(args = [50, 500])]
fn analyze_spec(bencher: Bencher, kilobytes: usize) {
    let text = generate_spec(kilobytes * 1000);
    bencher
        .counter(BytesCount::of_str(&text))
        .bench(|| cantata::domain::spec::analyze_spec(divan::black_box(&text), None));
}

/// Generates a spec of at least `min_bytes` bytes with stories, requirements and criteria. Every
/// tenth requirement has a finding.
fn generate_spec(min_bytes: usize) -> String {
    let mut text =
        "# Reports\n\n## Overview\n\nReports can be exported.\n\n## Requirements\n\n".to_owned();
    let mut requirement_number = 0;
    while text.len() < min_bytes {
        requirement_number += 1;
        let limit = if requirement_number % 10 == 0 {
            "TBD"
        } else {
            "2 s"
        };
        text += &format!(
            "### Requirement {requirement_number}: Export of report {requirement_number}\n\n\
             **User story:** As an analyst, I want to export the report, so that I can share it.\n\n\
             #### Acceptance criteria\n\n\
             1. WHEN the analyst chooses `export` THEN the system SHALL write a file within {limit}.\n\
             2. IF the disk is full THEN the system SHALL say so, and keep the earlier file.\n\n"
        );
    }
    text
}
