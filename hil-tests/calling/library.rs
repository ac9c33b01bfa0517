//! The library, used from outside the crate.

use labharness::caller::{Caller, Error, Request, Settings, State};

use crate::lab::{LONG_HOLD, Lab, READ, steps};

#[test]
fn the_library_runs_replays_aborts_and_forgets_tasks() {
    let Lab { site, caller: rival, vhost } = Lab::start();
    drop(rival);
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings::new(vhost.url("alpha"), "alpha").state_folder(folder.path());
    let read = || Request::from_json(steps(&[READ])).unwrap().id("first");
    let work = async move {
        let caller = Caller::open(settings.clone()).await.unwrap();
        let mut task = caller.submit("box", read()).await.unwrap();
        let mut updates = Vec::new();
        while let Some(update) = task.next().await.unwrap() {
            updates.push(update);
        }
        let kinds: Vec<_> = updates.iter().map(|update| update.kind()).skip_while(|it| *it == "task_pending").collect();
        assert_eq!(kinds[..2], ["task_accepted", "session_created"]);
        assert_eq!(kinds[kinds.len() - 2..], ["task_completed", "session_closed"]);
        assert_eq!(task.outcome().await.unwrap().outputs["simulated"], true);
        caller.close().await;

        let caller = Caller::open(settings).await.unwrap();
        let mut again = caller.submit("box", read()).await.unwrap();
        for update in updates {
            assert_eq!(again.next().await.unwrap(), Some(update));
        }
        let other = caller.submit("box", read().input("sample", 7)).await.err().unwrap();
        assert!(other.to_string().contains("was used for another task"), "{other}");

        let mut long = caller.submit("box", Request::from_json(steps(&[LONG_HOLD])).unwrap()).await.unwrap();
        while long.next().await.unwrap().unwrap().kind() != "progress" {}
        long.abort("enough").await.unwrap();
        assert_eq!(long.outcome().await.unwrap().state, State::Aborted);

        caller.forget("first").await.unwrap();
        assert!(matches!(caller.submit("box", read()).await, Err(Error::Forgotten(_))));
        let known: Vec<_> = caller.tasks().await.unwrap().into_iter().map(|status| status.handle).collect();
        assert_eq!(known, [long.handle()]);
    };
    // Spawning proves that the futures are `Send`.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let limited = async { tokio::time::timeout(std::time::Duration::from_secs(200), work).await };
    runtime.block_on(runtime.spawn(limited)).unwrap().unwrap();
    assert_eq!(site.json(&["history"])["tasks"].as_array().unwrap().len(), 2);
}
