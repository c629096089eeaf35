mod encodings;

use berth_state::{
    Attachment, Backing, Failure, MachineId, NamespacedName, Node, PersistentVolume, Pod,
    PodVolume, Record, VolumeHandle,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::Kind;

fn parse<K: Kind>(mut object: Value) -> Result<K, Failure> {
    for (key, value) in [("name", "x"), ("namespace", "ns"), ("uid", "u"), ("resourceVersion", "1")]
    {
        object["metadata"][key] = value.into();
    }
    super::parse::<K>(&(&object).into()).unwrap().content
}

fn is_terminated(deleting: bool, status: Value) -> bool {
    let metadata = json!({"deletionTimestamp": deleting.then_some("2026-01-01T00:00:00Z")});
    parse::<Pod>(json!({"metadata": metadata, "status": status})).unwrap().terminated
}

fn backing(metadata: Value, spec: Value) -> Backing {
    parse::<PersistentVolume>(json!({"metadata": metadata, "spec": spec})).unwrap().backing
}

fn record_in(annotation: &str) -> Option<Record> {
    parse::<Attachment>(json!({"metadata": {"annotations": {"berth/attachment": annotation}}}))
        .unwrap()
        .record
}

#[test]
fn a_pod_is_terminated_when_it_has_ended_or_is_deleted_with_nothing_running() {
    let state = |state: Value| json!({"containerStatuses": [{"state": {"waiting": {}}}], "ephemeralContainerStatuses": [{"state": state}]});
    assert!(is_terminated(false, json!({"phase": "Succeeded"})));
    assert!(is_terminated(false, json!({"phase": "Failed"})));
    assert!(is_terminated(true, json!({})));
    assert!(is_terminated(true, state(json!({"terminated": {}}))));
    assert!(!is_terminated(false, state(json!({"terminated": {}}))));
    assert!(!is_terminated(true, state(json!({"running": {}}))));
    assert!(!is_terminated(true, state(json!({}))));
}

#[test]
fn a_pod_keeps_only_volumes_that_may_need_an_attach() {
    let volumes = json!([
        {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "b", "ephemeral": {"volumeClaimTemplate": {}}},
        {"name": "c", "csi": {"driver": "d"}},
        {"name": "d", "emptyDir": {}},
        {"name": "e", "flexVolume": {"driver": "v/d"}},
    ]);
    let expected = [
        PodVolume::Claim(NamespacedName::new("ns", "data")),
        PodVolume::OwnedClaim(NamespacedName::new("ns", "x-b")),
        PodVolume::Inline(Backing::Flex),
    ];
    assert_eq!(parse::<Pod>(json!({"spec": {"volumes": volumes}})).unwrap().volumes, expected);
}

#[test]
fn an_object_that_does_not_parse_keeps_its_identity_and_names_the_fault() {
    let fault = parse::<Node>(json!({"status": {"volumesInUse": 7}})).unwrap_err();
    assert!(fault.0.starts_with("Node x: invalid type"), "{fault}");
}

#[test]
fn an_in_tree_source_that_cannot_be_translated_is_named() {
    let cases = [
        (
            json!({}),
            json!({"awsElasticBlockStore": {"volumeID": "aws://zone/snap-1"}}),
            "malformed",
        ),
        (json!({}), json!({"azureDisk": {"diskURI": "https://blob", "kind": "Shared"}}), "Shared"),
        (
            json!({"labels": {"topology.kubernetes.io/zone": "a-b-c__d-e-f"}}),
            json!({"gcePersistentDisk": {"pdName": "d"}}),
            "one region",
        ),
    ];
    for (metadata, spec, words) in cases {
        assert!(
            matches!(backing(metadata, spec), Backing::Invalid(fault) if fault.0.contains(words)),
            "{words}"
        );
    }
}

#[test]
fn any_spelling_of_yes_pauses() {
    let paused = |value: &str| {
        parse::<Node>(json!({"metadata": {"annotations": {"berth/paused": value}}})).unwrap().paused
    };
    assert!(["true", "True ", "yes", "1"].into_iter().all(paused));
    assert!(!["false", "FALSE", ""].into_iter().any(paused));
}

#[test]
fn only_a_taint_with_another_value_is_someone_elses() {
    let taints = |value: &str| {
        let node = parse::<Node>(json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "value": value, "effect": "NoExecute"}]}})).unwrap();
        (node.fenced, node.out_of_service)
    };
    assert_eq!(
        [taints("berth"), taints("nodeshutdown"), taints("")],
        [(true, false), (false, true), (false, true)]
    );
}

#[test]
fn a_node_whose_kubelet_has_not_reported_has_no_boot() {
    let boot =
        |id: &str| parse::<Node>(json!({"status": {"nodeInfo": {"bootID": id}}})).unwrap().boot_id;
    assert_eq!([boot(""), boot("b")], [None, Some("b".into())]);
}

#[test]
fn the_stored_record_opens_whole() {
    let stored = r#"{"handle":"h","machine":"m","nodeId":"n","repairs":[1],"repairHeld":true,"restartPods":["p"]}"#;
    let record = record_in(stored).unwrap();
    assert_eq!(
        (record.machine.as_str(), record.repair_held, record.restart_pods.len()),
        ("m", true, 1)
    );
    assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    assert!(
        record_in(r#"{"handle":"h","machine":"m","nodeId":"n","fromALaterRelease":1}"#).is_some()
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_record_reads_back_as_written(handle: String, machine: String, repairs: Vec<u64>, repair_held: bool) {
        let (handle, machine) = (VolumeHandle::new(handle), MachineId::new(machine));
        let record = Record { handle, machine, node_id: "n".into(), repairs, repair_held, restart_pods: Default::default(), settles_at: None, boot: None };
        prop_assert_eq!(record_in(&serde_json::to_string(&record).unwrap()), Some(record));
    }

    #[test]
    fn a_damaged_record_does_not_spoil_its_attachment(cut in 0..40_usize, junk in "[^}]*") {
        let whole = r#"{"handle":"h","machine":"m","nodeId":"n"}"#;
        prop_assert_eq!(record_in(&format!("{}{junk}", &whole[..cut])), None);
    }

    #[test]
    fn an_in_tree_url_gives_its_volume_id(zone in "[a-z0-9-]{0,12}", id in "vol-[0-9a-f]{8}", slashes in "/{0,2}") {
        let spec = json!({"awsElasticBlockStore": {"volumeID": format!("aws://{zone}/{id}{slashes}")}});
        let Backing::Attachable(volume) = backing(json!({}), spec) else { panic!() };
        prop_assert_eq!(volume.name.as_str(), format!("kubernetes.io/csi/ebs.csi.aws.com^{id}"));
    }
}

#[test]
fn a_volume_carries_its_access_modes_and_volume_mode() {
    let sources = [
        ("csi", json!({"driver": "d", "volumeHandle": "h"})),
        ("awsElasticBlockStore", json!({"volumeID": "vol-1"})),
    ];
    for (kind, source) in sources {
        let access = |modes: &[&str], volume_mode: Option<&str>| {
            let spec = json!({kind: source, "accessModes": modes, "volumeMode": volume_mode});
            let Backing::Attachable(volume) = backing(json!({}), spec) else { panic!("{kind}") };
            let it = volume.csi.as_ref().unwrap().attributes.access().unwrap();
            [it.read_write_once, it.read_write_many, it.read_only_many, it.block]
        };
        assert_eq!(access(&["ReadWriteOnce", "ReadOnlyMany"], None), [true, false, true, false]);
        assert_eq!(access(&["ReadWriteMany"], Some("Block")), [false, true, false, true]);
        assert_eq!(access(&["ReadWriteOncePod"], Some("Filesystem")), [true, false, false, false]);
    }
}
