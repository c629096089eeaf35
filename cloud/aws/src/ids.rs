//! Volume and instance IDs.

use std::time::Duration;

use berth_state::{
    Batching, Dialect, DiskId, DriverName, MachineId, NodeId, Pacing, ProviderId, Unserved,
    VolumeAccess, VolumeHandle,
};

use crate::READ_LAG;

#[derive(Debug)]
pub(crate) struct EbsDialect {
    pub region: String,
    pub driver: Option<DriverName>,
}

impl Dialect for EbsDialect {
    fn driver(&self) -> DriverName {
        self.driver.clone().unwrap_or_else(|| "ebs.csi.aws.com".into())
    }

    fn disk(&self, handle: &VolumeHandle) -> Result<DiskId, Unserved> {
        let handle = handle.as_str();
        if handle.starts_with("local-ebs://") {
            return Err(Unserved(format!(
                "volume handle {handle:?} is a node-local EBS volume (local-ebs://), which Berth does not serve"
            )));
        }
        parse(handle, "vol-").map(DiskId::new).ok_or_else(|| {
            Unserved(format!(
                "volume handle {handle:?} is malformed: expected vol- and 8 or 17 hex digits"
            ))
        })
    }

    fn machine(&self, node: &NodeId, provider: Option<&ProviderId>) -> Result<MachineId, Unserved> {
        // Rule 6: this region would not find the instance, which would then look terminated.
        let zone = provider
            .and_then(|id| id.as_str().strip_prefix("aws:///")?.split_once('/'))
            .map(|(zone, _)| zone);
        if let Some(zone) = zone.filter(|zone| !zone.is_empty() && !zone.starts_with(&self.region))
        {
            return Err(Unserved(format!(
                "the node is in zone {zone:?}, outside Berth's region {}",
                self.region
            )));
        }
        self.stored_machine(node.as_str())
    }

    fn machine_of(&self, provider: &ProviderId) -> Option<MachineId> {
        let (_, id) = provider.as_str().strip_prefix("aws:///")?.split_once('/')?;
        self.machine(&id.into(), Some(provider)).ok()
    }

    fn stored_machine(&self, id: &str) -> Result<MachineId, Unserved> {
        if id.starts_with("hyperpod-") {
            return Err(Unserved(format!(
                "node ID {id:?} is a SageMaker HyperPod node, which Berth does not serve"
            )));
        }
        parse(id, "i-").map(MachineId::new).ok_or_else(|| {
            Unserved(format!("node ID {id:?} is malformed: expected i- and 8 or 17 hex digits"))
        })
    }

    /// An instance of another account has the same kind of ID, and is never found.
    fn names_account(&self, _: &MachineId) -> bool {
        false
    }

    /// EBS has no read-only attach, and the driver shares no file system.
    fn shares(&self, access: VolumeAccess) -> bool {
        access.block && access.read_write_many
    }

    fn device_key(&self) -> Option<&'static str> {
        Some("devicePath")
    }

    fn pacing(&self) -> Pacing {
        Pacing {
            settling_time: Duration::from_secs(30),
            read_lag: READ_LAG,
            batching: Batching::PerDisk,
        }
    }
}

/// Strict, because IDs go into filters, where `*` and `?` are wildcards.
fn parse<'a>(id: &'a str, prefix: &str) -> Option<&'a str> {
    let digits = id.strip_prefix(prefix)?;
    let hex = digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    (hex && matches!(digits.len(), 8 | 17)).then_some(id)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn dialect() -> EbsDialect {
        EbsDialect { region: "us-east-1".into(), driver: None }
    }

    #[test]
    fn a_node_in_another_region_is_refused() {
        let in_zone = |zone| {
            dialect().machine(
                &"i-01234567".into(),
                Some(&ProviderId::new(format!("aws:///{zone}/i-01234567"))),
            )
        };
        assert!(in_zone("us-east-1a").is_ok() && in_zone("us-east-1-bos-1a").is_ok());
        assert!(in_zone("eu-west-1a").unwrap_err().0.contains("outside"));
    }

    #[test]
    fn forms_that_are_not_served_are_refused_by_name() {
        let local = dialect().disk(&"local-ebs://dev/xvdbz".into()).unwrap_err();
        assert!(local.0.contains("node-local"), "{local}");
        let hyperpod = dialect().stored_machine("hyperpod-abc-i-0123456789abcdef0").unwrap_err();
        assert!(hyperpod.0.contains("HyperPod"), "{hyperpod}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_well_formed_id_is_kept_as_it_is(digits in "[0-9a-f]{8}|[0-9a-f]{17}") {
            let (volume, instance) = (format!("vol-{digits}"), format!("i-{digits}"));
            prop_assert_eq!(dialect().disk(&VolumeHandle::new(&volume)), Ok(DiskId::new(&volume)));
            prop_assert_eq!(dialect().stored_machine(&instance), Ok(MachineId::new(&instance)));
        }

        #[test]
        fn one_foreign_character_anywhere_is_refused(at in 0..21_usize, odd in "[^0-9a-z-]", replace: bool) {
            let mut id = String::from("vol-0123456789abcdef0");
            id.replace_range(at..at + usize::from(replace), &odd);
            prop_assert!(dialect().disk(&VolumeHandle::new(id)).is_err());
        }
    }
}
