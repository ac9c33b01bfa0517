//! The shipped goals against the simulators' physics, with crashes and with models of every temper.

use fastrand::Rng;

use super::*;
use crate::procedure::{Advice, Dilemma, Pursuit};
use crate::sim::twin::Twin;

const SEEDS: std::ops::RangeInclusive<u64> = 1..=20;
const MAX_TURNS: u32 = 20_000;

/// `None` never answers.
type Model = Box<dyn FnMut(&Dilemma) -> Option<Result<Advice, String>>>;

struct Experiment {
    lab: Lab,
    twin: Twin,
    model: Model,
    dilemmas: Vec<Dilemma>,
    /// Each is one action, or one second.
    turns: u32,
}

/// Picks any move at all, and is sure of it.
fn whimsical(seed: u64) -> Model {
    let mut rng = Rng::with_seed(seed);
    Box::new(move |dilemma| Some(Ok(Advice { index: rng.usize(..dilemma.moves.len()), confidence: 1.0, tokens: 90 })))
}

impl Experiment {
    fn monolayer(seed: u64, [low, high]: [u32; 2], edits: &[(&str, &str, &str)]) -> Self {
        let steps = [step("find_monolayer", json!({"low": low, "high": high}))];
        let task = json!({"capability": "cvd-material-synthesis", "inputs": {"steps": steps}});
        Self::of(example::load(120.0, edits).unwrap(), seed, task)
    }

    fn dose(seed: u64, mass: f64, edits: &[(&str, &str, &str)]) -> Self {
        let steps = [step("dose_to_mass", json!({"mass": mass})), step("weigh", json!({}))];
        let task = json!({"capability": "bench-process", "inputs": {"steps": steps}});
        Self::of(example::simulated("wet-bench", 20.0, edits).unwrap(), seed, task)
    }

    fn of(site: Site, seed: u64, task: Json) -> Self {
        let twin = Twin::of(site.config.simulation.as_ref().unwrap().rig.as_ref().unwrap(), seed);
        let mut lab = Lab { deferred: Some(VecDeque::new()), ..Lab::on(site) };
        lab.submit("alpha", task);
        let mut it = Self {
            lab,
            twin,
            model: Box::new(|_| Some(Err("there is no model".into()))),
            dilemmas: Vec::new(),
            turns: 0,
        };
        it.poll();
        it
    }

    fn poll(&mut self) {
        self.lab.forced.extend(self.twin.poll().into_iter().map(|(name, value)| (name, Some(value))));
    }

    fn take_turn(&mut self) {
        self.turns += 1;
        assert!(self.turns < MAX_TURNS, "it never ends: {:?}", self.lab.views());
        let answer = match self.lab.deferred.as_mut().unwrap().pop_front() {
            Some(action) => self.obey(action),
            None if self.lab.views()[0].waiting_for.is_some() => {
                _ = self.lab.operate(Verb::Approve).or_else(|_| self.lab.operate(Verb::Resume));
                None
            }
            None => {
                self.twin.pass(self.lab.site.speed());
                self.lab.wind(SECOND);
                Some(Input::Tick(SECOND))
            }
        };
        self.poll();
        answer.into_iter().for_each(|answer| self.lab.handle(answer));
    }

    fn obey(&mut self, action: Action) -> Option<Input> {
        match action {
            Action::Write { session, channel, value, .. } => {
                self.twin.write(&channel, value);
                self.lab.writes.push(format!("{channel}={value}"));
                Some(Input::Written { session, channel, value, outcome: Ok(()) })
            }
            Action::Read { session, channel } => {
                Some(Input::Measured { session, outcome: Ok(self.twin.read(&channel)) })
            }
            Action::Advise { session, decision, dilemma } => {
                let advice = (self.model)(&dilemma);
                self.dilemmas.push(dilemma);
                Some(Input::Advised { session, decision, advice: advice? })
            }
            Action::Collect { session } => Some(Input::Collected { session, artifacts: Vec::new() }),
            _ => None,
        }
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) && !self.lab.sessions.is_empty() {
            self.take_turn();
        }
    }

    fn finish(&mut self) -> Json {
        self.run_until(|_| false);
        self.lab.result().clone()
    }

    /// The last action may have reached the rig, unanswered. The guard then makes the rig safe.
    fn crash(&mut self, is_on_the_wire: bool) {
        let lost = self.lab.deferred.replace(VecDeque::new()).unwrap().pop_front();
        lost.filter(|_| is_on_the_wire).into_iter().for_each(|action| _ = self.obey(action));
        self.twin.pass(self.lab.site.speed());
        let site = self.lab.site.clone();
        let outputs = site.profile.outputs.iter().filter(|(name, output)| !output.keeps && *name != "argon.setpoint");
        outputs.for_each(|(name, output)| self.twin.write(name, output.off()));
        self.poll();
        self.lab.restart_after(1);
    }

    /// From the filed trace, which must replay.
    fn pursuit(&self) -> Pursuit {
        let file = self.lab.files.iter().rfind(|file| file.name == "rounds.json").unwrap();
        let [pursuit]: [Pursuit; 1] = serde_json::from_str(&file.contents).unwrap();
        pursuit.replay().unwrap();
        pursuit
    }

    fn events(&self, kind: &str) -> Vec<&Json> {
        let payloads = self.lab.mail.iter().map(|message| &message.payload);
        payloads.filter(|payload| payload["event_type"] == kind).map(|payload| &payload["data"]).collect()
    }

    fn explanations(&self) -> Vec<&str> {
        let decisions = self.events("log").into_iter().filter(|data| data["details"]["decision"].is_object());
        decisions.map(|data| data["message"].as_str().unwrap()).collect()
    }

    fn count(&self, write: &str) -> usize {
        self.lab.writes.iter().filter(|it| *it == write).count()
    }
}

#[test]
fn a_monolayer_is_found_wherever_its_window_lies_and_across_a_crash() {
    let mut found = BTreeSet::new();
    for seed in SEEDS {
        let mut it = Experiment::monolayer(seed, [650, 800], &[]);
        if seed % 2 == 0 {
            it.model = whimsical(seed);
        }
        if seed % 3 == 0 {
            it.run_until(|it| it.turns == 2 * seed as u32);
            it.crash(true);
        }
        let (result, layers) = (it.finish(), it.twin.truth("true.layers"));
        let outputs = &result["outputs"];
        assert!(outputs["layer_count"] == 1 && outputs["confidence"].as_f64() >= Some(0.95), "seed {seed}: {result}");
        assert_eq!(result["execution_summary"]["interruptions"].get(0).is_some(), seed % 3 == 0);
        assert!(it.count(&format!("furnace.setpoint={}", outputs["growth_temperature"].as_f64().unwrap())) > 0);
        println!(
            "seed {seed}: {} °C, {layers:.2} layers, {} rounds",
            outputs["growth_temperature"],
            it.pursuit().rounds()
        );
        assert!((0.5..1.15).contains(&layers), "seed {seed}: {layers} layers");
        found.insert(outputs["growth_temperature"].to_string());
    }
    assert!(found.len() >= 8, "the window hardly moves: {found:?}");
}

#[test]
fn the_mass_is_reached_whatever_the_liquid() {
    let mut volumes = BTreeSet::new();
    for seed in SEEDS {
        let mut it = Experiment::dose(seed, 5.0, &[]);
        if seed % 2 == 0 {
            it.model = whimsical(seed);
        }
        let (result, mass) = (it.finish(), it.twin.truth("balance.mass"));
        let volume = result["outputs"]["volume"].as_f64().unwrap_or_else(|| panic!("seed {seed}: {result}"));
        println!("seed {seed}: {volume} mL, {mass:.3} g, {} rounds", it.pursuit().rounds());
        assert!((mass - 5.0).abs() <= 0.011 && (it.twin.truth("true.dispensed") - volume).abs() < 1e-6, "seed {seed}");
        assert_eq!(it.explanations().len(), it.pursuit().decisions.len());
        volumes.insert((10.0 * volume) as u32);
    }
    assert!(volumes.len() >= 8, "the density hardly varies: {volumes:?}");
}

#[test]
fn a_crash_at_any_turn_repeats_no_dose_and_no_decision_and_the_mass_is_still_reached() {
    let start = || Experiment { model: whimsical(1), ..Experiment::dose(3, 2.0, &[]) };
    let (mut whole, mut cut_short) = (start(), 0);
    whole.finish();
    for (turn, is_on_the_wire) in (1..whole.turns).flat_map(|turn| [(turn, false), (turn, true)]) {
        let mut it = start();
        it.run_until(|it| it.turns == turn);
        it.crash(is_on_the_wire);
        let (result, pursuit) = (it.finish(), it.pursuit());
        let doses: Vec<_> = pursuit.course().filter_map(|next| next.value()).collect();
        let was_told = result.to_string().contains("It won't be sent again");
        let started = it.count("pump.running=1");
        assert!(started == doses.len() || was_told && started + 1 == doses.len(), "turn {turn}: {:?}", it.lab.writes);
        assert_eq!(it.explanations().len(), pursuit.decisions.len());
        let outputs = &result["outputs"];
        if it.count("balance.tare=1") == 0 {
            // A tare in doubt is left to the person who resumes, and this one does nothing about it.
            assert!(was_told && doses.is_empty() && outputs.is_null(), "turn {turn}: {result}");
        } else {
            assert!(outputs["goals"][0]["reached"] == true, "turn {turn}: {result}");
            assert!((it.twin.truth("balance.mass") - 2.0).abs() <= 0.011, "turn {turn}: {result}");
        }
        cut_short += usize::from(result.to_string().contains("was cut short"));
    }
    assert!(cut_short > 0);
}

#[test]
fn an_unreachable_goal_fails_within_its_budget_and_keeps_its_data() {
    let mut it = Experiment::monolayer(0, [830, 900], &[]);
    let result = it.finish();
    let (outputs, message) = (&result["partial_outputs"], result["error_message"].as_str().unwrap());
    assert!(message.contains("no growth_temperature from 830 to 900 °C is left to try"), "{result}");
    let tried: Vec<_> = outputs["goals"][0]["rounds"].as_array().unwrap().iter().map(|it| &it["value"]).collect();
    assert_eq!(tried, [865.0, 845.0, 835.0, 830.0]);
    assert!(outputs["goals"][0]["reached"] == false && outputs.get("growth_temperature").is_none(), "{outputs}");
    assert!(outputs["layer_count"].as_u64() > Some(1) && it.pursuit().is_over());
    assert_eq!(it.lab.files.iter().filter(|file| file.name.starts_with("spectrum-")).count(), 4);

    let mut it = Experiment::dose(0, 15.0, &[]);
    assert!(it.finish()["error_message"].as_str().unwrap().contains("more volume than one goal may add"));
    assert!(it.twin.truth("true.dispensed") <= 10.000_001);
}

#[test]
fn each_budget_warns_once_before_it_stops_the_goal_or_the_model() {
    for (from, to, warning, end) in [
        ("rounds = 12", "rounds = 2", "1 of its 2 rounds", "its 2 rounds are used up"),
        ("time = \"12 h\"", "time = \"3 min\"", "of its 3 min", "wouldn't fit in its 3 min"),
        ("tokens = 4000", "tokens = 170", "90 of its 170 tokens", "leaves the model no tokens"),
    ] {
        let mut it = Experiment::dose(0, 5.0, &[("skills.toml", from, to)]);
        // The most cautious move each time, which takes many rounds.
        it.model = Box::new(|open| Some(Ok(Advice { index: open.moves.len() - 1, confidence: 1.0, tokens: 90 })));
        it.run_until(|it| !it.events("warning").is_empty());
        assert!(!json!(it.lab.mail).to_string().contains(end), "{to}: it stopped as it warned");
        let result = it.finish();
        let warnings = it.events("warning");
        assert!(warnings.len() == 1 && warnings[0]["message"].as_str().unwrap().contains(warning), "{warnings:?}");
        assert!(json!(it.lab.mail).to_string().contains(end), "{to}: {result}");
        assert_eq!(result["outputs"].is_object(), to.starts_with("tokens"));
    }
}

#[test]
fn code_takes_its_own_first_choice_unless_the_models_is_usable_and_the_event_says_which() {
    let advice = |index, confidence| Some(Ok(Advice { index, confidence, tokens: 1 }));
    for (answer, told) in [
        (advice(1, 0.9), "the model chose to close in and add"),
        (advice(1, 0.2), "code chose to finish and add"),
        (advice(1, f32::NAN), "as the model was unsure"),
        (advice(7, 1.0), "as the model named no open move"),
        (Some(Err("it died".into())), "as it died"),
        (None, "as the model didn't answer within 1 min"),
    ] {
        let mut it = Experiment { model: Box::new(move |_| answer.clone()), ..Experiment::dose(0, 5.0, &[]) };
        assert_eq!(it.finish()["outputs"]["goals"][0]["reached"], true);
        assert!(it.explanations()[2].contains(told), "{:?}", it.explanations());
    }
}

#[test]
fn advice_that_comes_late_decides_no_later_round() {
    let mut it = Experiment { model: Box::new(|_| None), ..Experiment::dose(0, 5.0, &[]) };
    it.run_until(|it| it.dilemmas.len() == 1);
    let session = it.lab.views()[0].session_id;
    for (decision, taken) in [(2, 2), (3, 3), (3, 3)] {
        let advice = Ok(Advice { index: 1, confidence: 1.0, tokens: 1 });
        it.lab.handle(Input::Advised { session, decision, advice });
        assert_eq!(it.explanations().len(), taken);
        let models = &it.lab.records[&format!("{BRIEFS}{session}")]["dossier"]["models"];
        assert_eq!(models[0]["name"] == "tiny", taken == 3, "the model is recorded once its advice is taken");
    }
}

#[test]
fn the_operator_sees_the_bounds_and_is_asked_for_each_fresh_sample() {
    let mut it = Experiment::monolayer(0, [830, 900], &[(MAIN_FILE, "confirms_loading = true", "")]);
    let plan = &it.lab.views()[0].plan[0];
    assert!(plan.contains("from 830 to 900 °C") && plan.contains("within 8 rounds, 48 h and 4000 tokens"), "{plan}");
    it.run_until(|it| it.explanations().len() == 2);
    let view = it.lab.views().remove(0);
    assert!(view.waiting_for == Some(WaitingFor::Operator) && view.activity.contains("fresh substrate"), "{view:?}");
    assert!(view.plan[0].ends_with("(round 2: go lower, to 845 °C)") && it.count("furnace.setpoint=845") == 0);
    it.crash(false);
    it.finish();
    let prompts = it.events("state_changed").into_iter().filter(|it| it.to_string().contains("fresh substrate"));
    assert_eq!(prompts.count(), 3);
}

#[test]
fn a_goal_whose_terms_have_changed_does_not_resume() {
    let mut it = Experiment::dose(0, 5.0, &[]);
    it.run_until(|it| it.explanations().len() == 2);
    let wider = ("skills.toml", "tolerance = \"0.01 g\"", "tolerance = \"3 g\"");
    it.lab.site = Arc::new(example::simulated("wet-bench", 20.0, &[wider]).unwrap());
    it.crash(false);
    assert!(it.finish()["error_message"].as_str().unwrap().contains("no longer allows the same plan"));
}

#[test]
fn nobody_is_asked_to_change_a_sample_in_a_rig_that_may_be_hot_or_hold_hydrogen() {
    let goal = step("find_monolayer", json!({"low": 650, "high": 800}));
    let gases = [step("flow_argon", json!({"flow": 100})), step("flow_hydrogen", json!({"flow": 10}))];
    let stays_hot = ("skills.toml", "{ call = \"furnace_off\" },", "");
    for (before, edits, cause) in [
        (&gases[..], &[][..], "can't follow hydrogen"),
        (std::slice::from_ref(&goal), &[], "can't follow heat"),
        (&[], &[stays_hot], "with heat still on"),
    ] {
        let (mut lab, steps) = (Lab::new(edits), [before, std::slice::from_ref(&goal)].concat());
        lab.submit("alpha", json!({"capability": "furnace-process", "inputs": {"steps": steps}}));
        assert!(json!(lab.mail).to_string().contains(cause) && lab.writes.is_empty(), "{:?}", lab.mail);
    }
}

#[test]
fn a_fresh_sample_that_comes_late_starts_no_round_in_unattended_hours() {
    let night = "[unattended]\nfrom = '13:00'\nuntil = '07:00'\ntime_zone = 'UTC'\n[simulation]";
    let edits = [(MAIN_FILE, "confirms_loading = true", ""), (MAIN_FILE, "[simulation]", night)];
    let mut it = Experiment::monolayer(0, [830, 900], &edits);
    it.run_until(|it| it.explanations().len() == 2);
    it.lab.wind(3600 * SECOND);
    assert!(it.lab.operate(Verb::Resume).unwrap_err().contains("unattended hours"));
}

#[test]
fn the_result_lists_a_dose_that_was_never_weighed() {
    let mut it = Experiment::dose(0, 5.0, &[]);
    it.run_until(|it| it.count("pump.running=1") == 2);
    it.lab.era += 1;
    let result = it.finish().to_string();
    assert!(result.contains(r#"{"round":2,"value":1.25"#) && result.contains(r#""unfinished":true"#), "{result}");
}
