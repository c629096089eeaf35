//! The reference explains every reason for waiting.

use std::collections::BTreeSet;

#[test]
fn the_reference_has_a_remedy_for_every_wait_reason_and_no_other() {
    assert_documents(include_str!("../../../state/src/model/wait.rs"), "## Wait reasons");
}

#[test]
fn the_reference_has_a_remedy_for_every_wait_of_recovery_and_no_other() {
    let source = include_str!("../../../state/src/recovery/model/wait.rs");
    assert_documents(source, "## Why recovery waits");
}

#[test]
fn the_reference_has_a_remedy_for_every_reason_that_a_command_adds() {
    let sources = [
        include_str!("../../../controller/src/commands/diagnosis.rs"),
        include_str!("../../../controller/src/commands/broken_mount.rs"),
        include_str!("../../../controller/src/commands/explain/attachment.rs"),
        include_str!("../../../controller/src/commands/explain/chain.rs"),
        include_str!("../../../controller/src/commands/explain/in_namespace.rs"),
    ];
    let code: String = sources.concat().split_whitespace().collect();
    let starts = ["waiting(\"", "reason:\"", ".stuck(\"", "REASON:&'staticstr=\""];
    let rests = starts.iter().flat_map(|start| code.split(start).skip(1));
    let mut reasons: BTreeSet<_> = rests.filter_map(|rest| rest.split('"').next()).collect();
    assert!(reasons.remove("disagreement"));
    assert_eq!(documented_under("## Reasons that only the commands give"), reasons);
}

#[cfg(test)]
fn assert_documents(source: &str, heading: &str) {
    let labels: BTreeSet<_> =
        source.split_once("pub fn label").unwrap().1.split('"').skip(1).step_by(2).collect();
    assert!(labels.contains("paused"));
    assert_eq!(documented_under(heading), labels);
}

#[cfg(test)]
fn documented_under(heading: &str) -> BTreeSet<&'static str> {
    let reference = include_str!("../../../docs/reference.md");
    let section = reference.split_once(heading).unwrap().1.split("\n## ").next().unwrap();
    let mut documented = BTreeSet::new();
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        assert!(!cells[3].is_empty(), "{row} has no remedy");
        documented.extend(cells[1].split('`').skip(1).step_by(2));
    }
    documented
}
