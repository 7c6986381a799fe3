//! The conflicts of a merge, and which of them leave no markers in a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::base::id::TreeId;
use crate::infra::git::error::Result;
use crate::infra::git::invocation::{decode_path, decode_text};
use crate::infra::git::repo::Repo;

/// The output of `git merge-tree --write-tree --messages -z`.
#[derive(Default)]
pub(super) struct MergeReport {
    pub tree: String,
    /// Each conflicted path, with its object in the base and on either side.
    pub stages: BTreeMap<PathBuf, [Option<String>; 3]>,
    /// The paths of each conflict of names or types, such as a rename on both sides.
    structural_conflicts: Vec<BTreeSet<PathBuf>>,
}

impl MergeReport {
    pub(super) fn parse_output(output: &[u8]) -> Self {
        let mut fields = output.split(|byte| *byte == 0);
        let mut report = Self {
            tree: decode_text(fields.next().unwrap_or_default()),
            ..Self::default()
        };
        for field in fields.by_ref().take_while(|field| !field.is_empty()) {
            let mut parts = field.splitn(2, |byte| *byte == b'\t');
            let header = decode_text(parts.next().unwrap_or_default());
            if let Some(name) = parts.next()
                && let [_, object, stage] = header.split(' ').collect::<Vec<_>>()[..]
                && let Ok(stage @ 1..=3) = stage.parse::<usize>()
            {
                report.stages.entry(decode_path(name)).or_default()[stage - 1] =
                    Some(object.to_owned());
            }
        }
        while let Some(path_count) = fields
            .next()
            .and_then(|field| decode_text(field).parse().ok())
        {
            let paths = fields.by_ref().take(path_count).map(decode_path).collect();
            let kind = decode_text(fields.next().unwrap_or_default());
            let _message = fields.next();
            if kind.starts_with("CONFLICT") && kind != "CONFLICT (contents)" {
                report.structural_conflicts.push(paths);
            }
        }
        report
    }
}

impl Repo {
    /// The paths of each conflict for which git wrote no markers.
    pub(super) fn find_unmarked_conflicts(
        &self,
        report: &MergeReport,
        tree: &TreeId,
    ) -> Result<Vec<BTreeSet<PathBuf>>> {
        let merged_objects = self.find_objects(tree.as_str(), report.stages.keys())?;
        let mut conflicts: Vec<BTreeSet<PathBuf>> = Vec::new();
        for (path, [_, ours, theirs]) in &report.stages {
            let object = merged_objects.get(path);
            let has_markers = (ours.iter().zip(theirs)).any(|(our_id, their_id)| {
                object.is_some_and(|merged_id| merged_id != our_id && merged_id != their_id)
            });
            if has_markers || conflicts.iter().any(|paths| paths.contains(path)) {
                continue;
            }
            let related = (report.structural_conflicts.iter()).filter(|paths| paths.contains(path));
            conflicts.push(related.flatten().chain([path]).cloned().collect());
        }
        if report.stages.is_empty() {
            conflicts.clone_from(&report.structural_conflicts);
        }
        Ok(conflicts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_merge_reports() {
        let output =
            "t\x00100644 a 1\tx\x00100644 b 3\ty\0\x002\0x\0y\0CONFLICT (rename/delete)\0m\0";
        let report = MergeReport::parse_output(output.as_bytes());
        assert_eq!(report.stages.len(), 2);
        assert_eq!(report.structural_conflicts[0].len(), 2);
        crate::base::mutation::check_mutations(&[output], |text| {
            let report = MergeReport::parse_output(text.as_bytes());
            let entry_count = report.stages.len() + report.structural_conflicts.len();
            assert!(entry_count < text.split('\0').count());
        });
    }
}
