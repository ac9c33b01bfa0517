//! Searches on made-up responses, with every way of choosing among their moves.

use super::*;

const OVEN: Search = Search {
    method: Method::Bracket,
    bounds: [650.0, 802.0],
    resolution: 5.0,
    target: 1.0,
    tolerance: 0.25,
    falls: false,
    absent: Some(Miss::TooLow),
};
const PUMP: Search = Search {
    method: Method::Approach { max_gain: 2.0, max_total: 10.0 },
    bounds: [0.002, 10.0],
    resolution: 0.001,
    target: 5.0,
    tolerance: 0.01,
    falls: false,
    absent: None,
};

fn trial(value: Option<f64>, observed: Option<f64>) -> Trial {
    Trial { value, observed, is_sound: true, was_interrupted: false }
}

/// How each sequence of choices ends, and with which trials. `respond` is given what they have come to.
fn endings(search: &Search, rounds: usize, respond: &dyn Fn(f64) -> Option<f64>) -> Vec<(Move, Vec<Trial>)> {
    let first = if search.method == Method::Bracket { Vec::new() } else { vec![trial(None, respond(0.0))] };
    let (mut open, mut ended) = (vec![(first, rounds)], Vec::new());
    while let Some((trials, left)) = open.pop() {
        for next in search.moves(&trials, left) {
            if next.is_final() {
                ended.push((next, trials.clone()));
                continue;
            }
            let used = search.outcome(&trials).unwrap_or(0.0);
            assert!(next.value().is_none_or(|it| (search.bounds[0]..=search.ceiling(used)).contains(&it)), "{next:?}");
            let mut longer = [&trials[..], &[trial(next.value(), None)]].concat();
            longer[trials.len()].observed = respond(search.outcome(&longer).unwrap());
            open.push((longer, left - 1));
        }
    }
    ended
}

#[track_caller]
fn assert_all_end(endings: &[(Move, Vec<Trial>)], wanted: Move) {
    assert!(!endings.is_empty());
    assert_eq!(endings.iter().find(|(end, _)| *end != wanted), None);
}

#[test]
fn every_way_of_choosing_finds_the_one_good_level_and_tries_none_twice() {
    for good in (650..=800).step_by(5).chain([802]).map(f64::from) {
        let rising = |level: f64| (level >= good).then_some(if level == good { 1.0 } else { 1.4 });
        let falling = |level: f64| Some(1.0 + good - level);
        let ends = [endings(&OVEN, 8, &rising), endings(&Search { falls: true, ..OVEN }, 8, &falling)].concat();
        assert_all_end(&ends, Move::Accept);
        for (_, trials) in ends {
            let tried: Vec<_> = trials.iter().filter_map(|trial| trial.value).collect();
            assert!(tried.iter().enumerate().all(|(index, value)| !tried[..index].contains(value)), "{tried:?}");
            assert_eq!(OVEN.outcome(&trials), Some(good));
        }
    }
}

#[test]
fn a_range_without_a_good_level_is_given_up_as_is_a_search_out_of_rounds() {
    let jump = |level: f64| (level > 700.0).then_some(2.0);
    assert_all_end(&endings(&OVEN, 8, &jump), Move::GiveUp { cause: Cause::RangeExhausted });
    assert_all_end(&endings(&OVEN, 2, &jump), Move::GiveUp { cause: Cause::OutOfRounds });
}

#[test]
fn a_reading_on_target_that_fails_the_requirement_is_measured_again_only_once() {
    let doubtful = |value| Trial { is_sound: false, ..trial(value, Some(1.0)) };
    let either_way = [Move::Try { how: How::Higher, value: 770.0 }, Move::Try { how: How::Lower, value: 685.0 }];
    assert_eq!(OVEN.moves(&[doubtful(Some(725.0))], 7), [&[Move::MeasureAgain], &either_way[..]].concat());
    assert_eq!(OVEN.moves(&[doubtful(Some(725.0)), doubtful(None)], 6), either_way);
}

#[test]
fn every_way_of_choosing_reaches_the_mass_whatever_the_density() {
    for density in [0.6, 0.79, 1.0, 1.49, 2.0] {
        assert_all_end(&endings(&PUMP, 12, &|volume| Some(density * volume)), Move::Accept);
        let emptying = Search { falls: true, ..PUMP };
        assert_all_end(&endings(&emptying, 12, &|volume| Some(9.0 - density * volume)), Move::Accept);
    }
}

#[test]
fn air_in_the_line_causes_no_overshoot() {
    for (air, density) in [0.3, 0.6, 1.0, 2.0, 3.0].into_iter().flat_map(|air| [(air, 1.0), (air, 1.49), (air, 2.0)]) {
        assert_all_end(&endings(&PUMP, 12, &|volume| Some(density * (volume - air).max(0.0))), Move::Accept);
    }
}

#[test]
fn nothing_is_added_on_a_reading_that_went_back_or_is_in_doubt() {
    let before = [trial(None, Some(0.0)), trial(Some(2.5), Some(2.5))];
    let rezeroed = Trial { was_interrupted: true, ..trial(Some(1.25), Some(0.0)) };
    let unsteady = Trial { is_sound: false, ..trial(Some(1.25), Some(3.0)) };
    for (last, cause) in [(rezeroed, Cause::WentBack), (unsteady, Cause::Unreadable)] {
        assert_eq!(PUMP.moves(&[&before[..], &[last]].concat(), 9), [Move::MeasureAgain]);
        let again = Trial { value: None, ..last };
        assert_eq!(PUMP.moves(&[&before[..], &[last, again]].concat(), 8), [Move::GiveUp { cause }]);
    }
}

#[test]
fn a_blank_reading_is_taken_again_before_it_rules_anything_out() {
    let firsts = [&[trial(Some(725.0), None)][..], &[trial(Some(725.0), None), trial(None, None)]];
    let firsts = firsts.map(|trials| OVEN.moves(trials, 7)[0]);
    assert_eq!(firsts, [Move::MeasureAgain, Move::Try { how: How::Higher, value: 770.0 }]);
}

#[test]
fn an_amount_that_was_interrupted_gives_no_gain() {
    let cut_short = Trial { was_interrupted: true, ..trial(Some(2.5), Some(1.0)) };
    assert_eq!(PUMP.moves(&[trial(None, Some(0.0)), cut_short], 11), [Move::Try { how: How::AddSafely, value: 2.0 }]);
}

#[test]
fn an_approach_that_cannot_succeed_stops_early_and_says_why() {
    type Response = fn(f64) -> Option<f64>;
    let coarse = Search { bounds: [3.0, 10.0], ..PUMP };
    let cases: [(&Search, Response, Cause, f64); 5] = [
        (&PUMP, |volume| Some(5.3 + volume), Cause::Overshot, 0.0),
        (&PUMP, |volume| Some(volume - 20.0), Cause::BeyondTotal, 0.0),
        (&PUMP, |_| Some(0.0), Cause::NoResponse, 5.0),
        (&PUMP, |_| None, Cause::Unreadable, 0.0),
        (&coarse, |volume| Some(4.0 + volume), Cause::TooCoarse, 0.0),
    ];
    for (search, respond, cause, added) in cases {
        let ends = endings(search, 12, &respond);
        assert_all_end(&ends, Move::GiveUp { cause });
        assert!(ends.iter().all(|(_, trials)| search.outcome(trials) == Some(added)), "{ends:?}");
    }
}
