use super::*;

fn object(uid: &str, version: u64, content: u8) -> Object<&'static str, u8> {
    let revision = Revision { uid: uid.into(), version: Version(version) };
    Object { key: "a", revision, content: Ok(content) }
}

fn synced(objects: Vec<Object<&'static str, u8>>, version: u64) -> Cache<&'static str, u8> {
    let mut cache = Cache::default();
    relist(&mut cache, objects, version);
    cache
}

fn relist(
    cache: &mut Cache<&'static str, u8>,
    objects: Vec<Object<&'static str, u8>>,
    version: u64,
) {
    cache.watch(Watch::ListStarted);
    for object in objects {
        cache.watch(Watch::Listed(object));
    }
    cache.watch(Watch::ListEnded(Version(version)));
}

#[test]
fn a_late_watch_event_does_not_undo_a_write() {
    let mut cache = synced(vec![object("u", 1, 1)], 1);
    cache.replied(object("u", 5, 5));
    cache.watch(Watch::Applied(object("u", 3, 3)));
    assert_eq!(cache.get(&"a"), Some(&5));
}

#[test]
fn a_late_reply_does_not_bring_back_a_deleted_object() {
    let mut cache = synced(vec![object("u", 1, 1)], 1);
    cache.watch(Watch::Deleted(object("u", 6, 5)));
    cache.replied(object("u", 5, 5));
    assert_eq!(cache.get(&"a"), None);
}

#[test]
fn late_watch_events_neither_revive_an_object_nor_delete_its_successor() {
    let mut cache = synced(vec![object("old", 1, 1)], 1);
    cache.vanished(&"a", &"old".into());
    cache.watch(Watch::Applied(object("old", 2, 2)));
    assert_eq!(cache.get(&"a"), None);
    cache.replied(object("new", 9, 9));
    cache.watch(Watch::Deleted(object("old", 3, 2)));
    assert_eq!(cache.get(&"a"), Some(&9));
}

#[test]
fn a_relist_finds_a_missed_deletion() {
    let mut cache = synced(vec![object("u", 1, 1)], 1);
    relist(&mut cache, vec![], 7);
    assert_eq!(cache.get(&"a"), None);
}

#[test]
fn a_relist_keeps_an_object_made_after_its_snapshot() {
    let mut cache = synced(vec![], 1);
    cache.watch(Watch::ListStarted);
    cache.replied(object("u", 9, 9));
    cache.watch(Watch::ListEnded(Version(7)));
    assert_eq!(cache.get(&"a"), Some(&9));
}

#[test]
fn a_relist_follows_a_restored_store_back_in_time() {
    let mut cache = synced(vec![object("u", 100, 2)], 100);
    relist(&mut cache, vec![object("u", 4, 1)], 4);
    assert_eq!(cache.get(&"a"), Some(&1));
    cache.replied(object("u", 5, 3));
    assert_eq!(cache.get(&"a"), Some(&3));
}

#[test]
fn an_object_that_stops_parsing_keeps_its_last_content() {
    let mut cache = synced(vec![object("u", 1, 1)], 1);
    let fault = Failure::new("odd");
    cache.watch(Watch::Applied(Object { content: Err(fault.clone()), ..object("u", 2, 0) }));
    assert_eq!((cache.get(&"a"), cache.fault(&"a")), (Some(&1), Some(&fault)));
}

#[test]
fn only_a_change_of_content_or_of_readability_is_news() {
    let mut cache = synced(vec![object("u", 1, 1)], 1);
    assert!(cache.watch(Watch::Applied(object("u", 2, 1))).is_empty());
    let garbled = Object { content: Err(Failure::new("odd")), ..object("u", 3, 0) };
    assert_eq!(cache.watch(Watch::Applied(garbled)).len(), 1);
    assert_eq!(cache.watch(Watch::Applied(object("u", 4, 1))).len(), 1);
}

#[test]
fn a_list_that_was_under_way_does_not_restore_trust() {
    let mut cache = synced(vec![], 1);
    cache.watch(Watch::ListStarted);
    assert!(cache.require_list());
    cache.watch(Watch::ListEnded(Version(2)));
    assert!(!cache.is_synced());
    relist(&mut cache, vec![], 3);
    assert!(cache.is_synced());
}

#[test]
fn a_list_does_not_undo_a_write_made_after_its_snapshot() {
    let mut cache = synced(vec![object("u", 1, 1)], 1);
    cache.watch(Watch::ListStarted);
    cache.replied(object("u", 9, 9));
    cache.watch(Watch::Listed(object("u", 1, 1)));
    assert_eq!(cache.get(&"a"), Some(&9));
}

#[test]
fn a_relist_drops_an_object_that_a_restored_store_never_had() {
    let mut cache = synced(vec![object("u", 100, 1)], 100);
    relist(&mut cache, vec![], 4);
    assert_eq!(cache.get(&"a"), None);
}

#[test]
fn the_end_of_an_object_says_nothing_of_its_successor() {
    let mut cache = synced(vec![object("new", 9, 9)], 9);
    assert!(cache.vanished(&"a", &"old".into()).is_none());
    assert_eq!(cache.get(&"a"), Some(&9));
}

#[test]
fn the_deletion_of_an_unseen_successor_ends_the_object_before_it() {
    let mut cache = synced(vec![object("old", 1, 1)], 1);
    cache.watch(Watch::Deleted(object("new", 9, 9)));
    assert_eq!(cache.get(&"a"), None);
}

#[test]
fn an_object_made_again_is_news_though_its_content_is_the_same() {
    let mut cache = synced(vec![object("old", 1, 1)], 1);
    assert!(cache.replied(object("new", 2, 1)).is_some());
}
