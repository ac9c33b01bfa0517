//! The library's `fetch`, on a large file and a broker that dies.

use std::fs;
use std::time::Duration;

use labharness::caller::{Caller, Error, Request, Settings, State};
use serde_json::json;

use crate::data_classes::audit;
use crate::lab::broker::Vhost;
use crate::lab::*;

const SIZE: u64 = 100_000_000;

/// Rows that all differ, so that a chunk in the wrong place shows.
fn samples() -> Vec<String> {
    let cells = ",700.25".repeat(1400);
    (0..=SIZE / cells.len() as u64).map(|row| format!("{row}{cells}\n")).collect()
}

#[test]
fn a_hundred_megabytes_arrive_whole_across_restarts_of_the_caller_and_the_broker() {
    let vhost = Vhost::on_its_own_broker(1);
    vhost.broker.start(&[0]);
    let options = ["--broker", &vhost.url("box"), "--callee", "box", "--caller", "alpha=alpha"];
    let mut site = Site::simulated(120, &options);
    site.start_simulators();
    site.start_daemon();
    let settings = Settings::new(vhost.url("alpha"), "alpha").state_folder(site.path("caller"));
    let settings = settings.patience(Duration::from_secs(120));
    let (folder, target) = (site.path("fetched"), site.path("fetched/samples.csv"));

    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let caller = Caller::open(settings.clone()).await.unwrap();
        assert!(caller.capabilities("box").await.unwrap().extensions.contains(&"artifact_chunks".into()));
        let task = caller.submit("box", Request::from_json(steps(&[LONG_HOLD])).unwrap().id("long")).await.unwrap();
        let session = until("the session", || task.status().unwrap().session_id);
        let stored = site.path(&format!("state/sessions/{session}/samples.csv"));
        until("a sample", || stored.exists().then_some(()));
        let early = task.fetch("samples.csv", &folder, |_, _| ()).await;
        assert!(matches!(&early, Err(Error::Refused { code, .. }) if code == "not_found"), "{early:?}");

        // As if it had been sampling for weeks.
        site.replace_samples(&session.to_string(), &samples());
        task.abort("enough").await.unwrap();
        assert_eq!(task.outcome().await.unwrap().state, State::Aborted);
        let before_mb = peak_mb(site.daemon_id());

        let begun = tokio::sync::Notify::new();
        tokio::select! {
            () = begun.notified() => {}
            ended = task.fetch("samples.csv", &folder, |done, _| if done > SIZE / 10 { begun.notify_one() }) => panic!("{ended:?}"),
        }
        drop(task);
        caller.close().await;
        assert!(!target.exists());

        let task = Caller::open(settings).await.unwrap().watch("long").await.unwrap();
        let (mut seen, mut restart) = (Vec::new(), None);
        let fetched = task.fetch("samples.csv", &folder, |done, _| {
            seen.push(done);
            if done > SIZE / 2 && restart.is_none() {
                vhost.broker.kill(0);
                let broker = vhost.broker.clone();
                restart = Some(std::thread::spawn(move || broker.start(&[0])));
            }
        });
        assert_eq!(fetched.await.unwrap(), target);
        restart.unwrap().join().unwrap();
        assert!(seen[0] > SIZE / 10 && seen.is_sorted(), "it began again");
        let file = fs::read(&target).unwrap();
        assert!(file.len() as u64 > SIZE && file == fs::read(&stored).unwrap());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        let after_mb = peak_mb(site.daemon_id());
        assert!(after_mb < before_mb + SIZE as f64 / 4e6, "from {before_mb} to {after_mb} MB");
    });
    let reads = audit(&site).into_iter().filter(|entry| entry["event"] == "artifact_read").count();
    assert!((1..=3).contains(&reads), "{reads} entries");
    assert_eq!(site.json(&["status"])["dead_letters"], json!(0));
}

#[test]
fn a_part_of_another_file_is_started_afresh_and_a_changed_file_is_not_kept() {
    let Lab { site, caller: plain, vhost } = Lab::start();
    drop(plain);
    let (folder, settings) = (site.path("fetched"), Settings::new(vhost.url("alpha"), "alpha"));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let caller = Caller::open(settings.state_folder(site.path("caller"))).await.unwrap();
        let request = Request::from_json(steps(&[("take_spectrum", "", 0.0)])).unwrap();
        let task = caller.submit("box", request).await.unwrap();
        task.outcome().await.unwrap();
        let session = task.status().unwrap().session_id.unwrap();
        let stored = site.path(&format!("state/sessions/{session}/spectrum-1.csv"));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("spectrum-1.csv.part"), "another session's").unwrap();
        let fetched = task.fetch("spectrum-1.csv", &folder, |_, _| ()).await.unwrap();
        assert_eq!(fs::read(&fetched).unwrap(), fs::read(&stored).unwrap());

        fs::remove_file(fetched).unwrap();
        fs::write(&stored, fs::read_to_string(&stored).unwrap().replace('1', "2")).unwrap();
        let into = folder.clone();
        let changed = tokio::spawn(async move { task.fetch("spectrum-1.csv", into, |_, _| ()).await }).await.unwrap();
        assert!(matches!(changed, Err(Error::Garbled(_))), "{changed:?}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    });
}
