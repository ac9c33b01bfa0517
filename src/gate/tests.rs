use serde_json::{Value, json};

use super::*;
use crate::hcp::DataClass;
use crate::site::skill::trial;
use crate::site::{MAIN_FILE, example};

/// Monday at noon.
const NOON: &str = "2030-01-07T12:00:00Z";

fn task(steps: &[(&str, Value)]) -> Task {
    let steps: Vec<_> = steps.iter().map(|(skill, args)| json!({"skill": skill, "args": args})).collect();
    Task { capability: "furnace-process".into(), inputs: json!({"steps": steps}), ..Task::default() }
}

fn judge(site: &Site, task: &Task, now: &str) -> Result<Assessment, Rejection> {
    let alpha = "alpha".parse().unwrap();
    let calls = screen(site, &alpha, task, Duration::ZERO)?.unwrap();
    assess(site, &alpha, Risk::R5, task, &calls, Some(now.parse().unwrap()))
}

fn argon(flow: u32) -> (&'static str, Value) {
    ("flow_argon", json!({"flow": flow}))
}

fn hydrogen(flow: u32) -> (&'static str, Value) {
    ("flow_hydrogen", json!({"flow": flow}))
}

fn heat(temperature: u32) -> (&'static str, Value) {
    ("heat_furnace", json!({"temperature": temperature}))
}

fn hours(count: u32) -> (&'static str, Value) {
    ("wait", json!({"duration": count * 3600}))
}

#[test]
fn risk_and_approval_follow_what_the_plan_touches() {
    let site = example::site(1.0);
    for (steps, risk, needs_approval) in [
        (vec![("read_temperature", json!({}))], Risk::R1, false),
        (vec![argon(50)], Risk::R2, false),
        (vec![("furnace_off", json!({})), ("gas_off", json!({}))], Risk::R2, false),
        (vec![heat(1000)], Risk::R4, true),
        (vec![argon(50), hydrogen(10)], Risk::R5, true),
    ] {
        let assessment = judge(&site, &task(&steps), NOON).unwrap();
        assert_eq!((assessment.risk, assessment.needs_approval), (risk, needs_approval), "{steps:?}");
    }
}

#[test]
fn r5_needs_approval_whatever_the_capability_says() {
    let site =
        example::edited("skills.toml", "requires_human_approval = true", "requires_human_approval = false").unwrap();
    assert!(!judge(&site, &task(&[heat(500)]), NOON).unwrap().needs_approval);
    assert!(judge(&site, &task(&[argon(50), hydrogen(10)]), NOON).unwrap().needs_approval);
}

#[test]
fn what_the_guard_would_stop_halfway_is_refused_whole() {
    let site = example::site(1.0);
    for (steps, cause) in [
        (vec![argon(50), heat(1001)], "step 2, heat_furnace: furnace.setpoint can't be 1001 °C"),
        (vec![hydrogen(10)], "hydrogen needs argon.flow above 15 sccm"),
        (vec![argon(50), hydrogen(10), argon(0)], "step 3"),
        (vec![argon(50), hydrogen(1), hours(17)], "hydrogen_run_time"),
        (vec![argon(50), hydrogen(100), hours(3), hours(3)], "step 4, wait: it would trip `hydrogen_total`"),
    ] {
        let rejection = judge(&site, &task(&steps), NOON).unwrap_err();
        assert!(
            rejection.reason_code == ReasonCode::SafetyViolation && rejection.reason_message.contains(cause),
            "{rejection:?}"
        );
    }
    judge(&site, &task(&[argon(50), hydrogen(10), hours(1), ("gas_off", json!({}))]), NOON).unwrap();
}

/// Why the gate finds these steps unsafe, if it does.
fn violation(steps: &str, edits: &[(&str, &str, &str)]) -> Option<String> {
    let rejection = judge(&trial::load(steps, edits).unwrap(), &task(&[("trial", json!({}))]), NOON).err()?;
    assert_eq!(rejection.reason_code, ReasonCode::SafetyViolation, "{rejection:?}");
    Some(rejection.reason_message)
}

#[test]
fn a_plan_must_be_sound_whichever_way_its_conditions_and_branches_go() {
    for (steps, cause) in [
        ("MAYBE Ar_on] }, H2_on", Some("needs argon.flow")),
        ("Ar_on, H2_on, MAYBE H2_off] }, Ar_off", Some("needs argon.flow")),
        ("Ar_on, MAYBE Ar_off] }, H2_on", Some("needs argon.flow")),
        ("{ repeat = 3, until = 'gauge.pressure < 1', steps = [Ar_on] }, H2_on", Some("needs argon.flow")),
        ("Ar_on, H2_on, 9h, MAYBE H2_off] }, H2_on, 9h", Some("hydrogen_run_time")),
        ("MAYBE { set = 'argon.setpoint', to = '501 sccm' }] }", Some("its limits are")),
        ("MAYBE Ar_on, H2_on] }, { set = 'pump.running', to = 'on' }, H2_off, Ar_off", None),
        ("{ parallel = [[Ar_on], [9h, H2_on]] }", Some("needs argon.flow")),
        ("Ar_on, H2_on, { parallel = [[H2_off], [9h, Ar_off]] }", Some("needs argon.flow")),
        ("Ar_on, { parallel = [[9h], [H2_on]] }, 9h", Some("hydrogen_run_time")),
        ("Ar_on, { parallel = [[H2_on, 9h, H2_off], [9h]] }, Ar_off", None),
        ("{ parallel = [[Ar_on], [9h]] }, H2_on", None),
    ] {
        let written = [
            ("MAYBE", "{ if = 'gauge.pressure < 1', steps = ["),
            ("Ar_on", "{ call = 'flow_argon', with.flow = '50 sccm' }"),
            ("Ar_off", "{ call = 'flow_argon', with.flow = '0 sccm' }"),
            ("H2_on", "{ call = 'flow_hydrogen', with.flow = '1 sccm' }"),
            ("H2_off", "{ call = 'flow_hydrogen', with.flow = '0 sccm' }"),
            ("9h", "{ hold = '9 h' }"),
        ];
        let found =
            violation(&written.iter().fold(steps.to_owned(), |steps, (short, long)| steps.replace(short, long)), &[]);
        assert!(
            found.as_ref().map(|found| cause.is_some_and(|cause| found.contains(cause))) == cause.map(|_| true),
            "{steps}: {found:?}"
        );
    }
}

#[test]
fn an_output_may_change_only_as_often_in_a_day_as_its_memory_allows() {
    let budget = [("instruments/waveshare-relay-d.toml", "relay_4 = {", "relay_4 = { writes_per_day = 4,")];
    let cycles = |count: u32, pause: &str| {
        let set = |to| format!("{{ set = 'pump.running', to = '{to}' }}");
        violation(
            &format!("{{ repeat = {count}, steps = [{0}, {0}, {1}, {{ {pause} }}] }}", set("on"), set("off")),
            &budget,
        )
    };
    assert_eq!(cycles(2, "hold = '1 s'"), None);
    assert!(cycles(3, "hold = '11 h'").unwrap().contains("pump.running would change more than the 4 times a day"));
    assert_eq!(cycles(5, "hold = '12 h'"), None);
    assert!(cycles(3, "if = 'gauge.pressure < 1', hold = '12 h'").is_some());
}

#[test]
fn unattended_hours_raise_a_hazard_past_a_callers_limit() {
    let night = "[unattended]\nfrom = '19:00'\nuntil = '07:00'\ntime_zone = 'UTC'\n[simulation]";
    let site = example::load(1.0, &[(MAIN_FILE, "[simulation]", night), (MAIN_FILE, "\"R5\"", "\"R4\"")]).unwrap();
    assert_eq!(judge(&site, &task(&[heat(500), hours(2)]), NOON).unwrap().risk, Risk::R4);
    assert_eq!(judge(&site, &task(&[argon(50), hours(9)]), NOON).unwrap().risk, Risk::R2);
    let rejection = judge(&site, &task(&[heat(500), hours(9)]), NOON).unwrap_err();
    assert_eq!((rejection.reason_code, rejection.assessed_risk_level), (ReasonCode::RiskTooHigh, Some(Risk::R5)));
}

#[test]
fn a_caller_is_known_by_its_broker_user_or_trusted_up_to_a_level() {
    let site = example::edited(MAIN_FILE, "\"beta-user\"", "\"beta-user\"\ntrusted_up_to = \"R2\"").unwrap();
    let believed = |id: &str, user: Option<&str>| {
        identify(&site, &id.parse().unwrap(), &Origin::Broker { user: user.map(Into::into) }).ok()
    };
    assert_eq!(believed("alpha", Some("alpha-user")), Some(Risk::R5));
    assert_eq!(believed("beta", None), Some(Risk::R2));
    for (id, user) in [
        ("alpha", None),
        ("alpha", Some("beta-user")),
        ("beta", Some("alpha-user")),
        ("local", None),
        ("local", Some("x")),
        ("gamma", None),
    ] {
        assert_eq!(believed(id, user), None, "{id} as {user:?}");
    }
}

#[test]
fn each_screening_failure_has_its_code() {
    let site = example::edited(MAIN_FILE, "[\"*\"]", "[\"furnace-process\"]").unwrap();
    let code = |change: fn(&mut Task), age_h: u64| {
        let mut task = task(&[argon(5)]);
        change(&mut task);
        screen(&site, &"alpha".parse().unwrap(), &task, Duration::from_secs(age_h * 3600))
            .err()
            .map(|rejection| rejection.reason_code)
    };
    assert_eq!(code(|_| (), 23), None);
    assert_eq!(code(|_| (), 25), Some(ReasonCode::Expired));
    assert_eq!(code(|task| task.capability = "cvd-material-synthesis".into(), 0), Some(ReasonCode::Forbidden));
    assert_eq!(code(|task| task.capability_version = Some("2.x".into()), 0), Some(ReasonCode::Forbidden));
    assert_eq!(code(|task| task.inputs = json!({"steps": []}), 0), Some(ReasonCode::InvalidInput));
    assert_eq!(
        code(|task| task.constraints.data_classification = DataClass::T3, 0),
        Some(ReasonCode::DataClassificationUnsupported)
    );
}

#[test]
fn version_ranges_are_read_as_callers_write_them() {
    let version = semver::Version::new(1, 2, 0);
    for range in ["1.x", "^1.0", ">=1.0.0 <2.0.0", ">= 1.1, < 2", "0.x || 1.x", "*"] {
        assert!(is_in_range(&version, range), "{range}");
    }
    for range in ["2.x", "~1.1", ">=1.0.0 <1.2.0", "latest"] {
        assert!(!is_in_range(&version, range), "{range}");
    }
}

#[test]
fn a_token_covers_only_what_was_granted() {
    let (site, key, minute) = (example::site(1.0), TokenKey::new(&[7; 32]), Duration::from_secs(60));
    let outputs = ["argon.setpoint", "heater.contactor"].map(String::from).into();
    let grant =
        Grant { session: uuid::Uuid::nil(), risk: Risk::R2, data_class: DataClass::T2, max_duration: minute, outputs };
    let token = key.sign(&grant);
    assert_eq!(key.check(&site, &grant, &token, minute, Some(("argon.setpoint", 5.0))), Ok(()));
    assert!(key.check(&site, &grant, &token, minute * 2, None).unwrap_err().contains("expired"));
    assert!(key.check(&site, &grant, &token, minute, Some(("heater.contactor", 1.0))).is_err());
    assert!(key.check(&site, &grant, &token, minute, Some(("argon_valve.open", 1.0))).is_err());
    assert!(!key.signed(&Grant { risk: Risk::R5, ..grant.clone() }, &token));
    assert!(!TokenKey::new(&[8; 32]).signed(&grant, &token));
}
