//! A revision of a run's spec or plan.

use crate::base::id::compute_sha256;
use crate::domain::plan::Plan;
use crate::domain::run::ApprovedDocument;
use serde::{Deserialize, Serialize};

/// A newer spec, a newer plan, or both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub spec: Option<ApprovedDocument>,
    pub plan: Option<(ApprovedDocument, Plan)>,
}

impl Revision {
    pub(crate) fn compute_digest(&self) -> String {
        let texts = [self.spec.as_ref(), self.plan.as_ref().map(|(file, _)| file)];
        compute_sha256(
            texts
                .map(|file| file.map_or("", |file| &file.text))
                .join("\0")
                .as_bytes(),
        )
    }
}
