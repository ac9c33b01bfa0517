use super::*;
use crate::agent::menu::tests::oven;

/// The clauses, with `#` at the count, and then the repeat.
fn outlined(intent: &str) -> Result<String, String> {
    let request = oven().read(intent, &serde_json::Value::Null)?;
    let Outline { clauses, repeat, .. } = outline(&request, &oven())?;
    let show = |it: &Clause| format!("{}{}", if it.has_count { "#" } else { "" }, request.show(&it.text));
    let repeat =
        repeat.map(|it| format!(" ×{} {:?}{}", it.times, it.scope, if it.gap.is_some() { " with a gap" } else { "" }));
    Ok(clauses.iter().map(show).collect::<Vec<_>>().join(" | ") + &repeat.unwrap_or_default())
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    cases.iter().for_each(|(intent, clauses)| assert_eq!(outlined(intent).as_deref(), Ok(*clauses), "{intent}"));
}

#[test]
fn lists_and_sentences_are_cut_and_details_stay_with_their_step() {
    check(&[
        ("1) argon 5 sccm 2) wait 3 s", "argon 5 sccm | wait 3 s"),
        ("argon 5 sccm -> 90 C -> off", "argon 5 sccm | 90 °C | off"),
        ("Heat to 90 C, at 2 K/min, and wait 3 s. Thanks!", "Heat to 90 °C, at 2 K/min | wait 3 s | Thanks"),
        ("It was then heated (slowly, to 90 C)", "It was then heated (slowly, to 90 °C)"),
    ]);
}

#[test]
fn words_of_order_are_obeyed() {
    check(&[
        ("Heat to 90 C after starting argon at 5 sccm", "starting argon at 5 sccm | Heat to 90 °C"),
        ("Before heating to 90 C, argon at 5 sccm", "argon at 5 sccm | heating to 90 °C"),
        ("Heat to 90 C and switch off after 3 s", "Heat to 90 °C | wait 3 s | switch off"),
        ("Heat to 90 C. Before you do, though, probe it", "before that, probe it | Heat to 90 °C"),
        ("Heat to 90 C, but probe it before you touch anything", "probe it before anything | Heat to 90 °C"),
        ("Heat to 90 C, leave the argon on at the end. Wait 3 s. Probe it", "Heat to 90 °C | Wait 3 s | Probe it"),
        ("Heat to 90 C, preceded by argon at 5 sccm", "argon at 5 sccm | Heat to 90 °C"),
        ("Switch off after 3 s at 90 C", "3 s at 90 °C | Switch off"),
        ("Switch off, but not before you wait 3 s", "you wait 3 s | Switch off"),
        (
            "Switch off last. Heat to 90 C. Begin with argon at 5 sccm",
            "Begin with argon at 5 sccm | Heat to 90 °C | Switch off last",
        ),
        ("Wait 3 s. Heat to 90 C, but argon at 5 sccm first", "Wait 3 s | argon at 5 sccm first | Heat to 90 °C"),
    ]);
}

#[test]
fn what_is_corrected_forbidden_or_recalled_is_taken_out() {
    check(&[
        ("Heat to 90 C for 3 s, sorry, I meant 80 C", "Heat to 80 °C for 3 s"),
        ("Heat to 80 C rather than 90 C", "Heat to 80 °C"),
        ("Heat without argon to 90 C", "Heat to 90 °C"),
        ("Don't heat to 90 C, just wait 3 s", "just wait 3 s"),
        ("Heat to 90 C, rate not greater than 2 K/min", "Heat to 90 °C, rate limit 2 K/min"),
        ("Wait not less than 3 s", "Wait at least 3 s"),
        ("Heat to 90 C at a maximum of 2 K/min. Now wait 3 s", "Heat to 90 °C at a maximum of 2 K/min | Now wait 3 s"),
        ("Don't forget to switch off", "switch off"),
        ("Yesterday it cracked at 90 C, so heat to 80 C", "heat to 80 °C"),
        ("Heat to 90 C like yesterday. Wait 3 s", "Heat to 90 °C like yesterday | Wait 3 s"),
    ]);
}

#[test]
fn a_count_covers_its_own_clause_what_follows_or_what_went_before() {
    check(&[
        ("Switch off three times, 3 s apart", "#Switch off ×3 Own with a gap"),
        ("2 cycles: 90 C; wait 3 s", "# | 90 °C | wait 3 s ×2 Following"),
        ("Heat to 90 C and wait 3 s. Repeat that twice more", "Heat to 90 °C | wait 3 s | # ×3 Preceding"),
        ("Heat the 10 x 10 mm chip and two samples to 90 C", "Heat the 10 x 10 mm chip | two samples to 90 °C"),
    ]);
}

#[test]
fn what_code_cannot_settle_is_refused() {
    for (intent, cause) in [
        ("Start argon, no wait, oxygen", "takes back"),
        ("Wait 3 s twice, then wait 4 s three times", "only one count"),
        ("Heat to 90 C, which precedes the argon", "what is to happen when"),
        ("Argon at 5 sccm, sorry, oxygen at 5 sccm", "takes back"),
        ("Heat to 90 C, but never slower than 2 K/min", "is a bound"),
        ("Probe it before and after 3 s at 90 C", "more than one way"),
        ("Switch off, but first wait 3 s, and before that probe it", "more than one way"),
        ("Wait 3 s 5000 times", "only one count"),
    ] {
        assert!(outlined(intent).is_err_and(|why| why.contains(cause)), "{intent}");
    }
}

#[test]
fn no_text_causes_a_panic() {
    let pieces = "5 s|90 C|after|before|first|, |. |and|not|no wait|twice|:|(|)|'|then|between|İ|\u{e000}|\u{f000}|but|x2|off|sorry";
    let (pieces, mut rng): (Vec<_>, _) = (pieces.split('|').collect(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let _ =
            outlined(&(0..rng.usize(1..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<Vec<_>>().join(" "));
    }
}
