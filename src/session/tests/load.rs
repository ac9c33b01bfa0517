//! Under strain.

use super::*;

const LIMITS: (&str, &str, &str) =
    (MAIN_FILE, "[simulation]", "[limits]\nsubmissions_per_minute = 2\nundelivered_messages = 100\n[simulation]");

#[test]
fn a_caller_over_its_rate_is_refused_for_a_minute_and_a_flood_is_dropped() {
    let mut lab = Lab::new(&[LIMITS]);
    (0..25).for_each(|_| lab.submit("alpha", reading()));
    assert_eq!(lab.answers()[1..3], ["2 accepted", "3 resource_unavailable"]);
    assert_eq!((lab.answers().len(), lab.dropped), (20, 5));
    lab.submit("beta", reading());
    lab.pass(60);
    lab.send("alpha", "3", reading(), false);
    lab.send("alpha", "25", reading(), false);
    assert_eq!(lab.answers()[20..], ["26 accepted", "3 resource_unavailable", "25 accepted"]);
}

#[test]
fn a_low_disk_or_a_backlog_refuses_new_tasks_and_thins_only_the_progress_of_a_running_one() {
    let count = |lab: &Lab, kind: &str| lab.mail.iter().filter(|it| it.payload["event_type"] == kind).count();
    for (room, undelivered, answers, progress) in [
        (Room::Ample, 0, &["1 accepted", "2 accepted"][..], 19),
        (Room::Ample, 6, &["1 accepted", "2 accepted"], 1),
        (Room::Ample, 100, &["1 accepted", "2 resource_unavailable"], 1),
        (Room::Ample, 200, &["1 accepted"], 1),
        (Room::Low, 0, &["1 accepted", "2 resource_unavailable"], 1),
        (Room::Spent, 0, &["1 accepted"], 1),
    ] {
        let mut lab = Lab::new(&[LIMITS]);
        lab.submit("alpha", argon(1190));
        let (before, session) = (count(&lab, "progress"), lab.mail[0].session_id);
        (lab.room, lab.undelivered) = (room, undelivered);
        lab.pass(1191);
        assert_eq!((count(&lab, "progress") - before, lab.states().as_str()), (progress, "COMPLETED"));
        let sequences =
            lab.mail.iter().filter(|it| it.session_id == session).filter_map(|it| it.payload["sequence"].as_u64());
        assert!(
            sequences.zip(1..).all(|(sequence, expected)| sequence == expected)
                && count(&lab, "checkpoint_created") == 2
        );
        lab.submit("alpha", reading());
        assert_eq!(lab.answers(), answers);
    }
}
