//! The bytes here are what the Go bindings of CSI 1.12.0 make of the same values. The simulated
//! driver was written from the same reading of CSI, so it would share a wrong field number.

use super::*;

fn decoded<M: Message + Default>(hex: &str) -> M {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    M::decode(&*(0..hex.len()).step_by(2).map(byte).collect::<Vec<_>>()).unwrap()
}

fn encoded(message: &impl Message) -> String {
    message.encode_to_vec().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

fn capability(access_type: AccessType, mode: AccessMode) -> VolumeCapability {
    VolumeCapability { access_type: Some(access_type), access_mode: Some(mode) }
}

/// Go writes a `oneof` after the other fields and prost before them, which means the same. So the
/// two tests that have one read Go's bytes and write them again.
#[test]
fn a_publish_has_the_fields_of_the_go_bindings() {
    let mount = Mount { fs_type: "xfs".into(), mount_flags: vec!["ro".into(), "sync".into()] };
    let ours = Publish {
        volume_id: "v".into(),
        node_id: "n".into(),
        volume_capability: Some(capability(
            AccessType::Mount(mount),
            AccessMode::SINGLE_NODE_WRITER,
        )),
        readonly: true,
        secrets: map([("s", "1")]),
        volume_context: map([("c", "2")]),
    };
    let gos = "0a017612016e1a151a020801120f0a037866731202726f120473796e63\
               20012a060a017312013132060a0163120132";
    assert_eq!(encoded(&ours), encoded(&decoded::<Publish>(gos)));
}

#[test]
fn block_volumes_and_access_modes_have_the_numbers_of_the_go_bindings() {
    for (mode, gos) in [
        (AccessMode::SINGLE_NODE_WRITER, "1a0208010a00"),
        (AccessMode::MULTI_NODE_READER_ONLY, "1a0208030a00"),
        (AccessMode::MULTI_NODE_MULTI_WRITER, "1a0208050a00"),
        (AccessMode::SINGLE_NODE_SINGLE_WRITER, "1a0208060a00"),
        (AccessMode::SINGLE_NODE_MULTI_WRITER, "1a0208070a00"),
    ] {
        let ours = capability(AccessType::Block(Empty {}), mode);
        assert_eq!(encoded(&ours), encoded(&decoded::<VolumeCapability>(gos)));
    }
}

#[test]
fn an_unpublish_and_a_list_have_the_bytes_of_the_go_bindings() {
    let unpublish =
        Unpublish { volume_id: "v".into(), node_id: "n".into(), secrets: map([("s", "1")]) };
    assert_eq!(encoded(&unpublish), "0a017612016e1a060a0173120131");
    let list = ListVolumes { max_entries: 300, starting_token: "t".into() };
    assert_eq!(encoded(&list), "08ac02120174");
}

#[test]
fn what_a_go_driver_says_of_itself_is_read() {
    let ready = ["0a020801", "0a00", ""].map(|gos| decoded::<ProbeReply>(gos).ready);
    assert_eq!(ready, [Some(true), Some(false), None]);
    assert_eq!(decoded::<PluginInfo>("0a03612e621201311a060a016b120176").name, "a.b");
    for (number, gos) in [
        (Capabilities::CONTROLLER_SERVICE, "0a040a020801"),
        (Capabilities::PUBLISH_UNPUBLISH_VOLUME, "0a040a020802"),
        (Capabilities::LIST_VOLUMES, "0a040a020803"),
        (Capabilities::PUBLISH_READONLY, "0a040a020808"),
        (Capabilities::LIST_VOLUMES_PUBLISHED_NODES, "0a040a02080a"),
        (Capabilities::SINGLE_NODE_MULTI_WRITER, "0a040a02080d"),
    ] {
        assert!(decoded::<Capabilities>(gos).has(number), "{gos}");
    }
    // Online expansion has the controller service's number, in another field.
    assert!(!decoded::<Capabilities>("0a0412020801").has(Capabilities::CONTROLLER_SERVICE));
}

#[test]
fn a_go_drivers_publish_context_and_list_are_read() {
    let published: Published = decoded("0a080a036c756e1201330a050a01781200");
    assert_eq!(published.publish_context, map([("lun", "3"), ("x", "")]));

    let page: VolumePage =
        decoded("0a0f0a05080512016112060a016d0a016e0a070a0312016212000a050a03120163120174");
    let entries = page.entries.into_iter().map(|Entry { volume, status }| {
        (volume.unwrap().volume_id, status.map(|it| it.published_node_ids.join(" ")))
    });
    let expected = [("a", Some("m n")), ("b", Some("")), ("c", None)];
    let expected = expected.map(|(id, nodes)| (id.to_owned(), nodes.map(String::from)));
    assert_eq!((entries.collect::<Vec<_>>(), &*page.next_token), (expected.into(), "t"));
}
