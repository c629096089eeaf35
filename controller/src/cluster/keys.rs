//! The names that Berth shares with the stock programs, and its own.

use berth_state::DriverName;

pub(crate) const NODE_ID_ANNOTATION: &str = "csi.alpha.kubernetes.io/node-id";
pub(crate) const PAUSED_ANNOTATION: &str = "berth/paused";
pub(crate) const FORCE_DETACH_ANNOTATION: &str = "berth/force-detach";
pub(crate) const POWER_OFF_ANNOTATION: &str = "berth/power-off";
pub(crate) const RECORD_ANNOTATION: &str = "berth/attachment";
pub(crate) const PUBLISH_SECRET_ANNOTATION: &str = "berth/publish-secret";
pub(crate) const RECOVERY_ANNOTATION: &str = "berth/recovery";
pub(crate) const FENCED_BY_ANNOTATION: &str = "berth/fenced-by";
pub(crate) const RESTART_TAINT: &str = "berth/restarting-pods";
pub(crate) const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// A taint's value when Berth put it there.
pub(crate) const OWN_TAINT_VALUE: &str = "berth";

/// On VolumeAttachments and PersistentVolumes.
pub(crate) fn finalizer(driver: &DriverName) -> String {
    format!("external-attacher/{}", sanitize(driver.as_str()))
}

pub(crate) fn attacher_lease(driver: &DriverName) -> String {
    sanitize(&format!("external-attacher-leader-{driver}"))
}

fn sanitize(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    if name.ends_with('-') { name + "X" } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_the_stock_attachers() {
        let driver = DriverName::new("ebs.csi.aws.com");
        assert_eq!(finalizer(&driver), "external-attacher/ebs-csi-aws-com");
        assert_eq!(attacher_lease(&driver), "external-attacher-leader-ebs-csi-aws-com");
        assert_eq!(finalizer(&"odd.".into()), "external-attacher/odd-X");
    }
}
