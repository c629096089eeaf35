//! Keeps the patches of `scripts/remove-guards` in step with the reconciler.

use std::process::Command;

#[test]
fn the_patch_for_each_rule_still_applies() {
    for rule in [1, 2, 3, 4, 5, 11, 13, 14] {
        let guard = format!("tests/exhaustive/guards/rule-{rule}.patch");
        let output = Command::new("patch")
            .args(["--dry-run", "--forward", "--strip", "1", "--input", &guard])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
            .output()
            .unwrap();
        assert!(output.status.success(), "{guard}: {}", String::from_utf8_lossy(&output.stdout));
    }
}
