//! Sessions against a perfect rig and a store in memory, in virtual time.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value as Json, json};

use super::*;
use crate::hcp::{Command, Envelope, State, WaitingFor};
use crate::site::skill::trial;
use crate::site::{MAIN_FILE, example};

const SECOND: Duration = Duration::from_secs(1);

struct Lab {
    site: Arc<Site>,
    sessions: Sessions,
    now: Timestamp,
    boot: &'static str,
    outputs: BTreeMap<String, f64>,
    era: u64,
    is_latched: bool,
    busy: BTreeSet<String>,
    records: BTreeMap<String, Json>,
    mail: Vec<Envelope>,
    files: Vec<effects::File>,
    /// Every write that reached the rig.
    writes: Vec<String>,
    /// Writes to this channel go unanswered.
    silent: &'static str,
    submitted: u32,
}

fn step(skill: &str, args: Json) -> Json {
    json!({"skill": skill, "args": args})
}

fn hold(first: Json, seconds: u32) -> Json {
    json!({"inputs": {"steps": [first, step("wait", json!({"duration": seconds}))]}})
}

fn argon(seconds: u32) -> Json {
    hold(step("flow_argon", json!({"flow": 50})), seconds)
}

fn anneal(seconds: u32) -> Json {
    hold(step("heat_furnace", json!({"temperature": 500})), seconds)
}

fn reading() -> Json {
    json!({"inputs": {"steps": [step("read_temperature", json!({}))]}})
}

fn trial_task() -> Json {
    json!({"inputs": {"steps": [step("trial", json!({}))]}})
}

fn with(mut task: Json, constraints: Json) -> Json {
    task["constraints"] = constraints;
    task
}

impl Lab {
    fn new(edits: &[(&str, &str, &str)]) -> Self {
        Self::on(example::load(1.0, edits).unwrap())
    }

    /// With a task of these steps under way.
    fn running(steps: &str, edits: &[(&str, &str, &str)], silent: &'static str) -> Self {
        let mut lab = Self { silent, ..Self::on(trial::load(steps, edits).unwrap()) };
        lab.submit("alpha", trial_task());
        if lab.answers().is_empty() {
            lab.operate(Verb::Approve).unwrap();
        }
        lab
    }

    fn on(site: Site) -> Self {
        let site = Arc::new(site);
        Self {
            sessions: Sessions::new(site.clone(), TokenKey::new(&[0; 32]), [0; 32]),
            site,
            now: "2030-01-07T12:00:00Z".parse().unwrap(),
            boot: "first",
            outputs: BTreeMap::new(),
            era: 0,
            is_latched: false,
            busy: BTreeSet::new(),
            records: BTreeMap::new(),
            mail: Vec::new(),
            files: Vec::new(),
            writes: Vec::new(),
            silent: "",
            submitted: 0,
        }
    }

    /// Acts on the sessions, then performs the effects and all that follow from them.
    fn turn<T>(&mut self, act: impl FnOnce(&mut Sessions, &World) -> (T, Effects)) -> T {
        let instant = Instant::now();
        let reading = |name: &str| {
            let (name, output) = self.site.profile.output_behind(name)?;
            Some(Sample { value: self.outputs.get(name).copied().unwrap_or(output.off()), at: instant })
        };
        let (last_trip, unavailable) = ((self.era > 0).then(|| "gas_alarm".into()), &IndexMap::new());
        let world = World {
            now: self.now,
            boot: self.boot,
            instant,
            reading: &reading,
            era: self.era,
            last_trip,
            latched_by: self.is_latched.then_some("gas_alarm"),
            unavailable,
            busy: &self.busy,
        };
        let (result, effects) = act(&mut self.sessions, &world);
        for change in effects.changes {
            self.records.remove(&change.key);
            self.records.extend(change.value.map(|value| (change.key, value)));
        }
        self.mail.extend(
            effects
                .mail
                .into_iter()
                .map(|mail| mail.message)
                .chain(effects.strangers_mail)
                .map(|message| message.envelope),
        );
        self.files.extend(effects.files);
        let mut inputs = VecDeque::new();
        for (session, outputs) in effects.shutdowns {
            self.outputs.retain(|name, _| !outputs.contains(name));
            inputs.push_back(Input::ShutDown { session, failure: None });
        }
        inputs.extend(effects.actions.into_iter().filter_map(|action| match action {
            Action::Write { session, channel, value, .. } => {
                self.outputs.insert(channel.clone(), value);
                self.writes.push(format!("{channel}={value}"));
                (channel != self.silent).then_some(Input::Written { session, channel, value, outcome: Ok(()) })
            }
            Action::Read { session, .. } => Some(Input::Measured { session, outcome: Ok(Value::Number(21.5)) }),
            Action::Collect { session } => Some(Input::Collected { session, artifacts: Vec::new() }),
            Action::Plan { .. } | Action::TakeOver { .. } | Action::Sample { .. } => None,
        }));
        inputs.into_iter().for_each(|input| self.handle(input));
        result
    }

    fn handle(&mut self, input: Input) {
        self.turn(|sessions, world| ((), sessions.handle(input, world)));
    }

    fn send(&mut self, caller: &str, message_id: &str, task: Json, wants_notices: bool) {
        let mut payload =
            json!({"capability": "furnace-process", "caller_id": caller, "intent": "as in the steps", "inputs": {}});
        payload.as_object_mut().unwrap().extend(task.as_object().unwrap().clone());
        let body = json!({"hcp_version": "1.0", "message_id": message_id, "timestamp": self.now, "type": "task_submit", "payload": payload});
        let Ok(Command::Submit(submission)) = Command::parse(body.to_string().as_bytes()) else { panic!() };
        let earlier = self
            .records
            .get(&receipt_key(&submission.caller, message_id))
            .map(|receipt| serde_json::from_value(receipt.clone()).unwrap());
        let origin = if caller == "local" {
            Origin::Operator { name: "root".into() }
        } else {
            Origin::Broker { user: Some(format!("{caller}-user")) }
        };
        self.handle(Input::Submit { submission, origin, wants_notices, earlier });
    }

    /// Submissions are numbered from 1, which is their message id.
    fn submit(&mut self, caller: &str, task: Json) {
        self.submitted += 1;
        self.send(caller, &self.submitted.to_string(), task, false);
    }

    fn start(&mut self, task: Json) {
        self.submit("alpha", task);
        self.operate(Verb::Approve).unwrap();
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now += SECOND;
            self.handle(Input::Tick(SECOND));
        }
    }

    fn views(&mut self) -> Vec<View> {
        self.turn(|sessions, world| (sessions.views(world), Effects::default()))
    }

    /// On the oldest session.
    fn operate(&mut self, verb: Verb) -> Result<String, String> {
        let id = self.views()[0].session_id.to_string();
        self.turn(|sessions, world| sessions.operate(verb, &id, "root", world))
    }

    fn restart_after(&mut self, outage_s: i64) {
        self.now += jiff::SignedDuration::from_secs(outage_s);
        self.outputs.clear();
        self.sessions = Sessions::new(self.site.clone(), TokenKey::new(&[0; 32]), [self.mail.len() as u8; 32]);
        let briefs = self
            .records
            .iter()
            .filter(|(key, _)| key.starts_with(BRIEFS))
            .map(|(_, brief)| serde_json::from_value(brief.clone()).unwrap());
        let stored = briefs.map(|brief: Brief| {
            (serde_json::from_value(self.records[&progress_key(brief.id)].clone()).unwrap(), brief)
        });
        let stored = stored.map(|(progress, brief)| (brief, progress)).collect();
        self.turn(|sessions, world| ((), sessions.recover(stored, false, world)));
    }

    /// Each answer so far, as its submission's number and "accepted" or the reason code.
    fn answers(&self) -> Vec<String> {
        let answers =
            self.mail.iter().filter(|message| ["task_accepted", "task_rejected"].contains(&message.kind.as_str()));
        answers
            .map(|it| {
                format!(
                    "{} {}",
                    it.payload["in_reply_to"].as_str().unwrap(),
                    it.payload["reason_code"].as_str().unwrap_or("accepted")
                )
            })
            .collect()
    }

    fn states(&self) -> String {
        self.mail
            .iter()
            .filter_map(|message| message.payload["data"]["to_state"].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn result(&self) -> &Json {
        &self
            .mail
            .iter()
            .rfind(|message| ["task_completed", "task_failed"].contains(&message.kind.as_str()))
            .expect("no result")
            .payload
    }
}

#[test]
fn a_plain_caller_is_answered_in_order_even_when_refused() {
    let mut lab = Lab::new(&[]);
    lab.submit("alpha", anneal(5));
    lab.submit("alpha", json!({"capability": "none"}));
    lab.submit("alpha", reading());
    lab.submit("beta", reading());
    assert_eq!(lab.answers(), ["4 accepted"]);
    lab.operate(Verb::Deny).unwrap();
    assert_eq!(lab.answers(), ["4 accepted", "1 approval_denied", "2 forbidden", "3 accepted"]);
}

#[test]
fn a_caller_who_asks_for_notices_is_answered_in_any_order_and_can_withdraw() {
    let mut lab = Lab::new(&[]);
    lab.send("alpha", "slow", anneal(5), true);
    let notice = lab.mail.last().unwrap().clone();
    assert_eq!((notice.kind.as_str(), &notice.payload["waiting_for"]), ("task_pending", &json!("approval")));
    lab.send("alpha", "quick", reading(), true);
    for user in ["beta-user", "alpha-user"] {
        assert_eq!(lab.answers(), ["quick accepted"]);
        let abort = Abort { session_id: notice.session_id.unwrap(), token: Some("00".into()), reason: None };
        lab.handle(Input::Abort { abort, origin: Origin::Broker { user: Some(user.into()) } });
    }
    assert_eq!(lab.answers(), ["quick accepted", "slow withdrawn"]);
}

#[test]
fn the_rig_goes_to_the_most_urgent_caller_once_it_is_at_rest() {
    let mut lab = Lab::new(&[]);
    lab.submit("alpha", argon(5));
    lab.submit("alpha", argon(5));
    lab.submit("beta", with(argon(5), json!({"priority": "urgent"})));
    lab.busy.insert("heater.contactor".into());
    lab.pass(20);
    assert_eq!(lab.answers(), ["1 accepted"]);
    lab.busy.clear();
    lab.pass(20);
    assert_eq!(lab.answers(), ["1 accepted", "3 accepted", "2 accepted"]);
}

#[test]
fn approval_is_asked_only_once_the_rig_is_free_and_times_out() {
    let mut lab = Lab::new(&[]);
    lab.submit("beta", argon(10));
    lab.submit("alpha", anneal(5));
    assert_eq!(lab.views()[1].waiting_for, None);
    lab.pass(11);
    assert_eq!(lab.views()[0].waiting_for, Some(WaitingFor::Approval));
    lab.pass(3600);
    assert_eq!(lab.answers(), ["1 accepted", "2 approval_timeout"]);
    assert!(lab.outputs.is_empty() && lab.records.keys().all(|key| !key.starts_with(BRIEFS)));
}

#[test]
fn an_approval_lapses_if_the_risk_rises_before_the_start() {
    let night = "[unattended]\nfrom = '13:00'\nuntil = '07:00'\ntime_zone = 'UTC'\n[simulation]";
    let mut lab = Lab::new(&[(MAIN_FILE, "[simulation]", night)]);
    lab.submit("alpha", anneal(60));
    lab.pass(3000);
    lab.operate(Verb::Approve).unwrap();
    let view = lab.views().remove(0);
    assert_eq!((view.risk, view.waiting_for), (Some(crate::hcp::Risk::R5), Some(WaitingFor::Approval)));
    assert!(lab.outputs.is_empty());
}

#[test]
fn concurrent_limit_and_queue_depth_hold() {
    let limits = (MAIN_FILE, "[simulation]", "[limits]\nqueue_depth = 1\n[simulation]");
    let mut lab =
        Lab::new(&[("skills.toml", "risk_floor = \"R1\"", "risk_floor = \"R1\"\nconcurrent_limit = 1"), limits]);
    lab.submit("alpha", argon(5));
    lab.submit("beta", reading());
    lab.submit("alpha", reading());
    assert_eq!(lab.answers(), ["1 accepted", "3 resource_unavailable"]);
    lab.pass(6);
    assert_eq!(lab.answers()[2], "2 accepted");
}

#[test]
fn a_repeat_gets_the_first_answer_and_a_reused_id_is_refused() {
    let mut lab = Lab::new(&[]);
    lab.send("alpha", "same", anneal(5), false);
    lab.send("alpha", "same", anneal(5), false);
    assert!(lab.mail.is_empty() && lab.views().len() == 1);
    lab.operate(Verb::Approve).unwrap();
    lab.send("alpha", "same", anneal(5), false);
    assert_eq!(lab.mail.first(), lab.mail.last());
    lab.send("alpha", "same", anneal(6), false);
    lab.send("beta", "same", reading(), false);
    assert_eq!(lab.answers()[2..], ["same invalid_input", "same accepted"]);
}

#[test]
fn a_dry_run_gives_the_plan_and_touches_nothing_even_on_a_latched_rig() {
    let mut lab = Lab::new(&[]);
    lab.is_latched = true;
    lab.submit("alpha", with(anneal(1800), json!({"dry_run": true})));
    assert_eq!(lab.mail[0].payload["risk_level"], "R1");
    let outputs = &lab.result()["outputs"];
    assert_eq!(
        [&outputs["risk_level"], &outputs["estimated_duration"], &outputs["steps"][1]["skill"]],
        ["R4", "PT55M", "wait"]
    );
    assert!(lab.outputs.is_empty());
}

#[test]
fn a_trip_ends_writers_and_their_queue_even_if_reset_at_once_but_spares_readers() {
    let mut lab = Lab::new(&[]);
    lab.start(anneal(100));
    lab.era += 1;
    lab.pass(1);
    assert_eq!(lab.result()["error_code"], "safety_violation");
    lab.submit("alpha", argon(100));
    lab.submit("beta", argon(100));
    (lab.era, lab.is_latched) = (2, true);
    lab.submit("beta", reading());
    assert_eq!(lab.answers()[2..], ["3 resource_unavailable", "4 accepted"]);
}

#[test]
fn a_pause_stops_the_hold_and_has_a_limit() {
    let mut lab = Lab::new(&[(MAIN_FILE, "[simulation]", "[limits]\npause_timeout = '100 s'\n[simulation]")]);
    lab.start(anneal(50));
    lab.pass(10);
    lab.operate(Verb::Pause).unwrap();
    lab.pass(100);
    assert_eq!((lab.views()[0].held_s, lab.outputs["heater.contactor"]), (10.0, 1.0));
    lab.pass(1);
    assert_eq!(lab.states(), "PAUSED RUNNING FAILED");
    assert_eq!(lab.result()["execution_summary"]["interruptions"][0]["cause"], "paused by root");
    assert!(lab.outputs.is_empty());
}

#[test]
fn max_duration_and_expected_output_fail_a_task() {
    let mut lab = Lab::new(&[]);
    lab.submit("alpha", with(argon(100), json!({"max_duration": "PT10S"})));
    lab.pass(11);
    assert_eq!(lab.result()["error_code"], "timeout");
    let mut task = reading();
    task["expected_output"] = json!({"required_fields": ["pressure"]});
    lab.submit("alpha", task);
    assert_eq!(
        (&lab.result()["error_code"], &lab.result()["partial_outputs"]["temperature"]),
        (&json!("execution_error"), &json!(21.5))
    );
}

#[test]
fn a_short_outage_resumes_the_hold_where_it_was() {
    let mut lab = Lab::new(&[]);
    lab.start(anneal(100));
    lab.pass(61);
    lab.restart_after(60);
    assert_eq!((lab.views()[0].held_s, lab.outputs["furnace.setpoint"]), (60.0, 500.0));
    lab.pass(41);
    assert_eq!(lab.states(), "PAUSED RUNNING COMPLETED");
    let sequences: Vec<_> = lab.mail.iter().filter_map(|message| message.payload["sequence"].as_u64()).collect();
    assert!(sequences.iter().zip(1..).all(|(sequence, expected)| *sequence == expected));
}

#[test]
fn a_long_outage_a_doubtful_clock_or_r5_waits_for_a_person() {
    let steps = [
        step("flow_argon", json!({"flow": 50})),
        step("flow_hydrogen", json!({"flow": 5})),
        step("wait", json!({"duration": 100})),
    ];
    let hydrogen = json!({"inputs": {"steps": steps}});
    for (task, outage_s, boot, cause) in [
        (anneal(100), 121, "first", "longer than"),
        (anneal(100), -30, "first", "clock"),
        (anneal(100), 5, "second", "clock"),
        (hydrogen, 1, "first", "R5"),
    ] {
        let mut lab = Lab::new(&[]);
        lab.start(task);
        lab.pass(10);
        lab.boot = boot;
        lab.restart_after(outage_s);
        lab.pass(5);
        lab.restart_after(1);
        let view = lab.views().remove(0);
        assert!(view.state == State::Paused && view.activity.contains(cause) && lab.outputs.is_empty(), "{view:?}");
        lab.operate(Verb::Resume).unwrap();
        lab.pass(95);
        assert_eq!(lab.states(), "PAUSED RUNNING COMPLETED");
    }
}

#[test]
fn a_latch_a_changed_site_or_the_callers_wish_fails_an_interrupted_task() {
    let changed =
        Arc::new(example::edited("skills.toml", "default = \"20 °C/min\"", "default = \"5 °C/min\"").unwrap());
    for case in ["latched", "no longer allows", "asked to fail"] {
        let mut lab = Lab::new(&[]);
        lab.start(with(anneal(100), json!({"fail_on_interruption": case == "asked to fail"})));
        lab.is_latched = case == "latched";
        if case == "no longer allows" {
            lab.site = changed.clone();
        }
        lab.restart_after(1);
        assert_eq!(lab.states(), "PAUSED RUNNING FAILED");
        assert!(
            lab.result()["error_message"].as_str().unwrap().contains(&case.replace("latched", "tripped"))
                && lab.outputs.is_empty()
        );
    }
}

#[test]
fn the_rig_stays_reserved_from_loading_until_unloading() {
    let prompts = "risk_floor = \"R1\"\nconfirm_loading = 'Load it.'\nconfirm_unloading = 'Unload it.'";
    let mut lab =
        Lab::new(&[("skills.toml", "risk_floor = \"R1\"", prompts), (MAIN_FILE, "confirms_loading = true", "")]);
    lab.submit("alpha", argon(5));
    lab.submit("beta", argon(5));
    lab.pass(10);
    assert!(lab.views()[0].activity == "Load it." && lab.outputs.is_empty());
    lab.operate(Verb::Resume).unwrap();
    lab.pass(10);
    lab.restart_after(5);
    assert_eq!((lab.views()[0].state, lab.answers().len()), (State::Completed, 1));
    lab.operate(Verb::Resume).unwrap();
    assert_eq!(lab.answers(), ["1 accepted", "2 accepted"]);
}

#[test]
fn t4_data_leaves_only_once_released() {
    for (verb, is_released) in [(Verb::Approve, true), (Verb::Deny, false), (Verb::Abort, false)] {
        let mut lab = Lab::new(&[]);
        let has_left = |lab: &Lab| json!(lab.mail).to_string().contains("21.5");
        lab.submit("local", with(reading(), json!({"data_classification": "T4"})));
        assert!(!has_left(&lab) && lab.views()[0].waiting_for == Some(WaitingFor::Approval));
        lab.operate(verb).unwrap();
        assert_eq!((has_left(&lab), lab.views().len()), (is_released, 0));
    }
}

#[test]
fn unattended_hours_are_judged_on_what_is_left_to_do() {
    let night =
        (MAIN_FILE, "[simulation]", "[unattended]\nfrom = '14:00'\nuntil = '07:00'\ntime_zone = 'UTC'\n[simulation]");
    let r4_at_most = (MAIN_FILE, "\"R5\"", "\"R4\"");
    let mut lab = Lab::new(&[night, r4_at_most]);
    lab.start(anneal(5400));
    lab.pass(3600);
    lab.restart_after(5);
    assert_eq!(lab.states(), "PAUSED RUNNING");

    let loading = ("skills.toml", "risk_floor = \"R1\"", "risk_floor = \"R1\"\nconfirm_loading = 'Load it.'");
    let mut lab = Lab::new(&[night, r4_at_most, loading, (MAIN_FILE, "confirms_loading = true", "")]);
    lab.start(anneal(5400));
    lab.pass(3600);
    assert!(lab.operate(Verb::Resume).unwrap_err().contains("the task is R5") && lab.outputs.is_empty());
}

const DOSE: &str = "{ set = 'argon.setpoint', to = 'flow' }, { set = 'pump.running', to = 'on' },
    { wait_until = 'pump.running == 0', within = '1 h' }, { set = 'pump.running', to = 'off' }, { hold = '10 s' }";
const TARE: &str = "{ set = 'argon_valve.open', to = 'on' }";

#[test]
fn an_interrupted_dose_waits_for_a_person_and_is_never_sent_again() {
    for (silent, was_paused) in [("pump.running", false), ("", false), ("", true)] {
        let mut lab = Lab::running(DOSE, trial::ONCE_ONLY, silent);
        if was_paused {
            lab.operate(Verb::Pause).unwrap();
        }
        lab.silent = "";
        for _ in 0..2 {
            lab.restart_after(1);
            let view = lab.views().remove(0);
            assert!(
                view.state == State::Paused && view.activity.contains("pump.running may have been lost"),
                "{view:?}"
            );
        }
        lab.operate(Verb::Resume).unwrap();
        lab.pass(10);
        assert_eq!(lab.writes, ["argon.setpoint=30", "pump.running=1", "argon.setpoint=30", "pump.running=0"]);
        assert_eq!(lab.states(), "PAUSED RUNNING COMPLETED");
    }
}

#[test]
fn a_finished_dose_or_tare_is_no_reason_to_wait_and_is_not_restored() {
    let mut lab = Lab::running(&format!("{TARE}, {DOSE}"), trial::ONCE_ONLY, "");
    lab.outputs.remove("pump.running");
    lab.pass(1);
    lab.writes.clear();
    lab.restart_after(1);
    assert_eq!((lab.states().as_str(), lab.writes.join(" ").as_str()), ("PAUSED RUNNING", "argon.setpoint=30"));
}

#[test]
fn only_the_write_that_was_under_way_is_taken_as_done() {
    let mut lab =
        Lab::running(&format!("{TARE}, {{ set = 'pump.running', to = 'on' }}"), trial::ONCE_ONLY, "argon_valve.open");
    lab.restart_after(1);
    lab.restart_after(1);
    assert!(lab.views()[0].activity.starts_with("the write to argon_valve.open may"));
    lab.operate(Verb::Resume).unwrap();
    assert_eq!(lab.writes, ["argon_valve.open=1", "pump.running=1"]);
}

#[test]
fn a_long_series_keeps_checkpoints_small_and_is_filed_whole_even_if_aborted() {
    let steps = "{ repeat = 500, steps = [{ read = 'gauge.pressure', as = 'pressure' }, { hold = '1 s' }] }";
    let mut lab = Lab::running(steps, &[], "");
    lab.pass(200);
    lab.restart_after(0);
    lab.pass(99);
    let checkpoint = lab.records[&progress_key(lab.mail[0].session_id.unwrap())].to_string();
    assert!(checkpoint.len() < 8000, "{} bytes", checkpoint.len());
    lab.operate(Verb::Abort).unwrap();
    let [table, plot] = &lab.files[..] else { panic!("{:?}", lab.files) };
    let rows = (0..300).map(|second| format!("{second}.000,1,21.5\n"));
    assert_eq!(table.contents, format!("elapsed (s),step,\"pressure (mbar)\"\n{}", rows.collect::<String>()));
    assert!(table.name == "readings.csv" && plot.name == "plot.svg" && plot.contents.contains("pressure (mbar)"));
}

#[test]
fn a_capability_chooses_its_axes_and_secret_readings_are_sealed() {
    let steps = "{ repeat = 2, steps = [{ call = 'read_pressure' }, { call = 'read_temperature' }] }";
    let load = |y: &str| {
        let plot = format!("plot = {{ x = 'temperature', y = '{y}' }}\nrisk_floor = \"R1\"");
        trial::load(steps, &[("skills.toml", "risk_floor = \"R1\"", &plot)])
    };
    assert!(load("presure").unwrap_err().message.contains("did you mean `pressure`"));
    let mut lab = Lab::on(load("pressure").unwrap());
    lab.submit("alpha", reading());
    assert!(lab.files.is_empty());
    lab.submit("local", with(trial_task(), json!({"data_classification": "T3"})));
    assert_eq!(
        lab.result()["outputs"]["readings"][3],
        json!({"step": 1, "name": "temperature", "value": 21.5, "unit": "°C"})
    );
    assert!(lab.files.iter().all(|file| file.is_secret));
    assert!(lab.files[1].contents.contains("temperature (°C)") && !lab.files[1].contents.contains("elapsed"));
}
