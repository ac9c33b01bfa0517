//! Finds closed tasks, by words or by the start of an id.
//!
//! A search reads each task's small spine and not its archive, since sled keeps much of what it has read in memory,
//! whatever its cache's size. It borrows the clerk for a moment at a time, and the clerk serves tasks in between.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use uuid::Uuid;

use super::front_desk::FrontDesk;
use super::reading_room::file_names;
use super::retention::RESULTS_DUE;
use crate::console::{ClosedTask, History};
use crate::session::{ARCHIVES, Ended, MIN_ID_LENGTH, Spine, archive_key, spine_key};
use crate::store::{Error, Medium, Store};

const PAGE: usize = 50;
/// How long the clerk reads archives before it looks up.
const STINT: Duration = Duration::from_millis(5);
const MAX_WORDS: usize = 32;

struct Search {
    words: Vec<String>,
    before: Timestamp,
    /// The last key that was looked at, until there are no more.
    after: Option<String>,
    found: History,
}

impl Search {
    fn new(words: &str, before: Option<Timestamp>) -> Self {
        let words = words.split_whitespace().take(MAX_WORDS).map(str::to_lowercase).collect();
        Self { words, before: before.unwrap_or(Timestamp::MAX), after: Some(String::new()), found: History::default() }
    }

    /// Looks at one archive at least, and at more until `stint` is over.
    fn go_on(&mut self, store: &Store<impl Medium>, stint: Duration) -> Result<(), Error> {
        let (began, after) = (Instant::now(), self.after.take().unwrap_or_default());
        for record in store.scan_after::<Ended>(RESULTS_DUE, &after) {
            let (key, ended) = record?;
            let read = ended.and_then(|Ended { session, .. }| match store.get::<Spine>(&spine_key(session))? {
                None => Ok((session, store.get(&archive_key(session))?)),
                spine => Ok((session, spine)),
            });
            match read {
                Ok((session, Some(spine))) => self.consider(session, spine),
                // It was rejected, or has been forgotten.
                Ok((_, None)) => {}
                Err(_) => self.found.unreadable += 1,
            }
            if began.elapsed() >= stint {
                self.after = Some(key);
                break;
            }
        }
        Ok(())
    }

    fn consider(&mut self, session_id: Uuid, Spine { caller, task, closed_at, final_state, result }: Spine) {
        let is_match = || {
            let (capability, intent, code, message) =
                (&task.capability, &task.intent, &result.error_code, &result.error_message);
            let text = format!("{caller} {capability} {final_state} {code} {message} {intent}");
            let (text, id) = (text.to_lowercase(), session_id.to_string());
            // A short word such as "750" is in many an id by chance.
            let names_it = |word: &str| word.len() >= MIN_ID_LENGTH && id.starts_with(word);
            self.words.iter().all(|word| text.contains(word) || names_it(word))
        };
        if closed_at >= self.before || !self.words.is_empty() && !is_match() {
            return;
        }
        let (tasks, rank) = (&mut self.found.tasks, Reverse((closed_at, session_id)));
        let place = tasks.partition_point(|it| Reverse((it.closed_at, it.session_id)) < rank);
        if place <= PAGE {
            let (capability, intent) = (format!("{:.80}", task.capability), format!("{:.2000}", task.intent));
            let (files, dry_run) = (Vec::new(), task.constraints.dry_run);
            tasks.insert(
                place,
                ClosedTask { session_id, closed_at, final_state, caller, capability, intent, dry_run, files },
            );
            tasks.truncate(PAGE + 1);
        }
    }

    fn page(self) -> History {
        let mut page = self.found;
        if let Some(next) = page.tasks.get(PAGE).map(|task| task.closed_at) {
            // The next page begins before this one's last time, so tasks that closed together go to it together.
            let whole = page.tasks.partition_point(|task| task.closed_at > next);
            page.tasks.truncate(if whole == 0 { PAGE } else { whole });
            page.more = true;
        }
        page
    }
}

impl FrontDesk {
    pub(super) fn history(&self, words: &str, before: Option<Timestamp>) -> Result<History, String> {
        let mut search = Search::new(words, before);
        while search.after.is_some() {
            search = self.consult(move |registry| {
                Ok(search.go_on(&registry.store, STINT).map(|()| search).map_err(|fault| fault.to_string()))
            })?;
        }
        let (mut page, artifacts) = (search.page(), self.consult(|it| Ok(Ok(it.premises.artifacts.clone())))?);
        for task in &mut page.tasks {
            task.files = file_names(&artifacts, task.session_id, true).map_err(|fault| fault.to_string())?;
        }
        Ok(page)
    }

    /// The session, live or closed, whose id begins like this.
    pub(super) fn find(&self, id: &str) -> Result<Uuid, String> {
        let start = id.trim().to_ascii_lowercase();
        let unknown = format!(
            "there is no session `{id:.40}`; give at least {MIN_ID_LENGTH} characters of an id from `labharness history`"
        );
        if start.len() < MIN_ID_LENGTH {
            return Err(unknown);
        }
        let prefix = format!("{ARCHIVES}{start}");
        let (known, artifacts) = self.consult(move |registry| {
            let live = registry.views().into_iter().map(|view| view.session_id);
            let closed = registry.store.scan_after::<serde::de::IgnoredAny>(&prefix, "").take(2).flatten();
            let known: Vec<_> = closed.filter_map(|(key, _)| key[ARCHIVES.len()..].parse().ok()).chain(live).collect();
            Ok(Ok((known, registry.premises.artifacts.clone())))
        })?;
        // A session's files outlast a store that is lost.
        let all = known.into_iter().chain(artifacts.sessions());
        let mut found: BTreeSet<_> = all.filter(|session| session.to_string().starts_with(&start)).collect();
        match (found.pop_first(), found.is_empty()) {
            (Some(session), true) => Ok(session),
            (Some(_), false) => Err(format!("several sessions begin with `{start}`; give more of the id")),
            (None, _) => Err(unknown),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::{Batch, Sealer};

    #[test]
    fn pages_give_each_task_once_even_when_some_closed_together_or_cannot_be_read() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, mut batch) = (Store::open(folder.path(), Sealer::new(&[1; 32])).unwrap(), Batch::default());
        let mut put = |key: fn(Uuid) -> String, value, is_secret| {
            let session = Uuid::new_v4();
            let ended = Ended { session, receipt: String::new(), may_have_data: true };
            store.put(&mut batch, format!("{RESULTS_DUE}0/{session}"), &ended, false).unwrap();
            store.put(&mut batch, key(session), &value, is_secret).unwrap();
        };
        for number in 0..120 {
            let archive = json!({
                "caller": "alpha", "task": {"capability": "anneal", "intent": number.to_string()}, "result": {},
                "closed_at": Timestamp::from_second(number / 7).unwrap(), "final_state": "COMPLETED",
            });
            put(if number % 3 == 0 { archive_key } else { spine_key }, archive, number % 2 == 0);
        }
        put(archive_key, json!("no archive"), false);
        store.commit(batch).unwrap();

        let (mut seen, mut before) = (Vec::new(), None);
        loop {
            let (mut search, mut stints) = (Search::new("ALPHA anneal", before), 0);
            while search.after.is_some() {
                search.go_on(&store, Duration::ZERO).unwrap();
                stints += 1;
            }
            let page = search.page();
            assert!(stints > 120 && page.tasks.len() <= PAGE && page.unreadable == 1);
            seen.extend(page.tasks.iter().map(|task| task.intent.parse::<i64>().unwrap()));
            before = page.tasks.last().map(|task| task.closed_at);
            if !page.more {
                break;
            }
        }
        assert!(seen.iter().rev().is_sorted_by_key(|number| number / 7));
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..120));
    }
}
