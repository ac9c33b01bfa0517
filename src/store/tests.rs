use std::fs;

use serde_json::{Value, json};

use super::*;
use crate::hcp::{Envelope, Message};

fn open(folder: &tempfile::TempDir, sealer: Sealer) -> Result<Store, Error> {
    Store::open(&folder.path().join("store"), sealer)
}

fn save(store: &mut Store, key: &str, value: &impl Serialize, is_secret: bool) {
    let mut batch = Batch::default();
    store.put(&mut batch, key.into(), value, is_secret).unwrap();
    store.commit(batch).unwrap();
}

fn is_on_disk(folder: &tempfile::TempDir, text: &str) -> bool {
    let holds = |file: fs::DirEntry| fs::read(file.path()).is_ok_and(|it| String::from_utf8_lossy(&it).contains(text));
    fs::read_dir(folder.path())
        .unwrap()
        .flat_map(|store| fs::read_dir(store.unwrap().path()).unwrap())
        .flatten()
        .any(holds)
}

#[test]
fn a_large_value_makes_no_unsynced_blob_and_a_smaller_one_replaces_all_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(&folder, Sealer::default()).unwrap();
    save(&mut store, "a/1", &"x".repeat(1 << 20), false);
    save(&mut store, "a/10", &"other", false);
    assert_eq!(store.get::<String>("a/1").unwrap().unwrap().len(), 1 << 20);
    assert_eq!(fs::read_dir(folder.path().join("store/blobs")).unwrap().count(), 0);
    save(&mut store, "a/1", &"short", false);
    assert_eq!(store.scan("a/").map(|record| record.unwrap().value).collect::<Vec<String>>(), ["short", "other"]);
}

#[test]
fn a_leftover_snapshot_is_cleared_and_a_later_format_refused() {
    let folder = tempfile::tempdir().unwrap();
    save(&mut open(&folder, Sealer::default()).unwrap(), "kept", &7, false);
    fs::write(folder.path().join("store/snap.0000000000001000.generating"), "half").unwrap();
    let mut store = open(&folder, Sealer::default()).unwrap();
    assert_eq!(store.get("kept").unwrap(), Some(7));
    save(&mut store, format::FORMAT_KEY, &(FORMAT + 1), false);
    drop(store);
    assert!(matches!(open(&folder, Sealer::default()), Err(Error::Format(_))));
}

#[test]
fn a_secret_is_not_on_disk_and_needs_its_key() {
    let folder = tempfile::tempdir().unwrap();
    save(&mut open(&folder, Sealer::new(&[1; 32])).unwrap(), "recipe", &"seven hundred degrees", true);
    assert!(!is_on_disk(&folder, "hundred"));
    let recipe = |key| open(&folder, Sealer::new(&[key; 32])).unwrap().get::<String>("recipe");
    assert!(matches!(recipe(2), Err(Error::Key(_))));
    assert_eq!(recipe(1).unwrap().unwrap(), "seven hundred degrees");
}

#[test]
fn a_store_that_has_lost_its_end_is_damaged_and_not_merely_older() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(&folder, Sealer::default()).unwrap();
    save(&mut store, "dose", &"intended", false);
    save(&mut store, "dose", &"given", false);
    drop(store);
    let log = folder.path().join("store/db");
    let mut bytes = fs::read(&log).unwrap();
    let at = bytes.windows(5).position(|window| window == b"given").unwrap();
    bytes[at] ^= 1;
    fs::write(log, bytes).unwrap();
    assert!(matches!(open(&folder, Sealer::default()), Err(Error::Damaged(..))));
}

#[test]
fn a_store_with_a_record_that_cannot_be_read_does_not_open_again() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(&folder, Sealer::default()).unwrap();
    save(&mut store, "count", &"not a number", false);
    store.give_up_after(&store.get::<u32>("count").unwrap_err());
    drop(store);
    assert!(matches!(open(&folder, Sealer::default()), Err(Error::Damaged(..))));
}

#[test]
fn a_rewrite_keeps_the_records_and_leaves_nothing_of_removed_ones() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(&folder, Sealer::default()).unwrap();
    (0..200).for_each(|number| save(&mut store, &format!("kept/{number}"), &number, false));
    save(&mut store, "gone", &"nightjar", false);
    store.commit(Batch([("gone".into(), None)].into())).unwrap();
    assert!(is_on_disk(&folder, "nightjar"));
    store.rewrite(|| ()).unwrap().unwrap();
    save(&mut store, "kept/later", &0, false);
    drop(store);
    assert!(!is_on_disk(&folder, "nightjar"));
    assert_eq!(open(&folder, Sealer::default()).unwrap().scan::<u32>("kept/").count(), 201);
}

#[test]
fn migrations_run_once_and_in_order_and_the_old_store_is_kept() {
    let (folder, sealer) = (tempfile::tempdir().unwrap(), Sealer::new(&[1; 32]));
    let path = folder.path().join("store");
    save(&mut Store::open_with(&path, sealer.clone(), &[]).unwrap(), "old", &20, true);
    let steps: [format::Migration; 2] = [
        |record| vec![Record { key: "new".into(), value: json!([record.value]), ..record }],
        |record| vec![Record { value: json!({"all": record.value}), ..record }],
    ];
    assert!(matches!(Store::open_with(&path, Sealer::default(), &steps), Err(Error::Key(_))));
    for _ in 0..2 {
        let store = Store::open_with(&path, sealer.clone(), &steps).unwrap();
        let all: Vec<_> = store.scan::<Value>("").flatten().map(|it| json!([it.key, it.value, it.is_secret])).collect();
        assert_eq!(all, [json!(["format", 3, false]), json!(["new", {"all": [20]}, true])]);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn each_lane_keeps_its_order_across_a_restart() {
    let post = |store: &mut Store, caller: &str, number: u32| {
        let envelope = Envelope::new(uuid::Uuid::nil(), jiff::Timestamp::UNIX_EPOCH, None, "event", number.into());
        let mut batch = Batch::default();
        store.post(&mut batch, &Message { caller: caller.parse().unwrap(), envelope }, false).unwrap();
        store.commit(batch).unwrap();
    };
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(&folder, Sealer::default()).unwrap();
    for (caller, number) in [("a", 1), ("a-b", 2), ("a0", 3), ("a", 4)] {
        post(&mut store, caller, number);
    }
    let oldest = store.letters(&"a".parse().unwrap()).next().unwrap().unwrap();
    store.delivered(vec![oldest.key]).and_then(|()| store.delete_delivered()).unwrap();
    drop(store);

    let mut store = open(&folder, Sealer::default()).unwrap();
    post(&mut store, "a", 5);
    let lane = |(caller, count)| {
        json!([count, store.letters(caller).map(|it| it.unwrap().value.envelope.payload).collect::<Vec<_>>()])
    };
    assert_eq!(json!(store.backlogs().map(lane).collect::<Vec<_>>()), json!([[2, [4, 5]], [1, [2]], [1, [3]]]));
}

#[test]
fn a_delivered_letter_is_deleted_by_the_next_commit() {
    let (folder, caller) = (tempfile::tempdir().unwrap(), "a".parse::<PeerId>().unwrap());
    let mut store = open(&folder, Sealer::default()).unwrap();
    for number in 1..=2 {
        let keys = store.letters(&caller).map(|letter| letter.unwrap().key).collect();
        store.delivered(keys).unwrap();
        let envelope = Envelope::new(uuid::Uuid::nil(), jiff::Timestamp::UNIX_EPOCH, None, "event", json!(number));
        let mut batch = Batch::default();
        store.post(&mut batch, &Message { caller: caller.clone(), envelope }, false).unwrap();
        store.commit(batch).unwrap();
    }
    drop(store);
    let store = open(&folder, Sealer::default()).unwrap();
    assert_eq!(store.letters(&caller).map(|it| it.unwrap().value.envelope.payload).collect::<Vec<_>>(), [json!(2)]);
}

#[test]
fn recalled_letters_stop_counting_once_those_before_them_have_gone() {
    let (folder, caller) = (tempfile::tempdir().unwrap(), "a".parse::<PeerId>().unwrap());
    let (mut store, mut batch) = (open(&folder, Sealer::default()).unwrap(), Batch::default());
    let [kept, forgotten] = [1, 2].map(uuid::Uuid::from_u128);
    for session in [forgotten, kept, forgotten] {
        let envelope = Envelope::new(uuid::Uuid::nil(), jiff::Timestamp::UNIX_EPOCH, Some(session), "event", json!({}));
        store.post(&mut batch, &Message { caller: caller.clone(), envelope }, false).unwrap();
    }
    store.commit(std::mem::take(&mut batch)).unwrap();
    store.recall(&mut batch, &caller, forgotten).unwrap();
    store.commit(batch).and_then(|()| store.pass_recalled(&caller)).unwrap();
    assert_eq!(store.backlog(&caller), 2);
    let keys: Vec<_> = store.letters(&caller).map(|letter| letter.unwrap().key).collect();
    assert_eq!(keys.len(), 1);
    store.delivered(keys).unwrap();
    assert_eq!(store.backlog(&caller), 0);
}
