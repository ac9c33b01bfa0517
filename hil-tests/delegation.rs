//! A furnace that delegates to a probe station, set up with the examples in the manual.

use lapin::options::QueueDeclareOptions;
use serde_json::{Value, json};

use crate::lab::broker::Vhost;
use crate::lab::*;

const CONFIG: &str = "labharness.toml";
const BIAS: &str = "supply.voltage_setpoint";

/// The block of TOML in the manual that opens with this comment.
fn example(comment: &str) -> &'static str {
    let mut blocks = include_str!("../docs/delegation.md").split("```").filter_map(|block| block.strip_prefix("toml"));
    blocks.find(|block| block.starts_with(&format!("\n# {comment}\n"))).unwrap()
}

fn offer(site: &Site, skill: &str) {
    site.edit("skills.toml", "\nskills = [", &format!("\nskills = ['{skill}',"));
}

struct Boxes {
    furnace: Lab,
    prober: Site,
}

impl Boxes {
    /// The probe station logs in as `beta`. `prepare` may change the furnace's site and its, before anything runs.
    fn start(vhost: Vhost, prepare: impl FnOnce(&Site, &Site)) -> Self {
        let options = ["--simulated", "--speed", "120", "--broker", &vhost.url("beta"), "--callee", "prober"];
        let mut prober = Site::of("iv-bench", &options);
        prober.configure(example("labharness.toml, on prober"));
        let furnace = Lab::start_on(vhost, 120, |furnace| {
            furnace.edit(CONFIG, "broker_user = \"beta\"", "broker_user = \"alpha\"");
            furnace.configure(example("labharness.toml"));
            furnace.edit("skills.toml", "", example("skills.toml"));
            ["probe_film", "move_and_probe"].into_iter().for_each(|skill| offer(furnace, skill));
            prepare(furnace, &prober);
            [&*furnace, &prober].into_iter().for_each(|site| _ = site.ok(&["check"]));
        });
        prober.start_simulators();
        prober.start_daemon();
        Self { furnace, prober }
    }

    /// Gives the parent's session and the child's, once the parent has said that the child waits for approval.
    fn delegate(&self, args: Value, class: &str) -> (String, String) {
        let mut task = steps(&[ARGON]);
        task["inputs"]["steps"].as_array_mut().unwrap().push(json!({"skill": "probe_film", "args": args}));
        task["constraints"] = json!({"data_classification": class});
        let parent = self.furnace.accepted(&task);
        self.until_told(&parent, "waiting for an operator's approval");
        (parent, self.prober.session_waiting_for("approval").unwrap()["session_id"].as_str().unwrap().into())
    }

    /// Lets the child start, and returns once its sweep is over.
    fn soak(&self, parent: &str, child: &str) {
        self.prober.ok(&["approve", child]);
        self.until_told(parent, "step 2 of 3, wait");
    }

    #[track_caller]
    fn until_told(&self, parent: &str, words: &str) {
        let words = format!("probe_film on `prober`: {words}");
        let says =
            |message: &Value| message["payload"]["data"]["message"].as_str().is_some_and(|it| it.starts_with(&words));
        self.furnace.caller.wait_for(parent, says);
    }

    /// Checks that the parent completed, with the one child that the probe station has had, and gives its result.
    #[track_caller]
    fn completed(&self, parent: &str, child: &str) -> Value {
        let result = self.furnace.caller.result(parent, "COMPLETED");
        let [listed] = &result["outputs"]["delegated"].as_array().unwrap()[..] else { panic!("{result}") };
        assert_eq!([&listed["session_id"], &listed["state"]], [child, "COMPLETED"]);
        let record: Value = serde_json::from_str(&self.prober.ok(&["artifact", child, "record.json"])).unwrap();
        assert!(record["outputs"]["current"].as_f64().unwrap() > 0.0);
        assert_eq!(listed["outputs"], json!({"current": record["outputs"]["current"]}));
        assert_eq!(listed["artifacts"], record["artifacts"]);
        assert!(self.furnace.site.ok(&["artifact", parent, "report.html"]).contains(child));
        assert_eq!(audited(&self.prober, "submitted").len(), 1);
        result
    }
}

fn audited(site: &Site, event: &str) -> Vec<Value> {
    let log = site.ok(&["audit", "show", "--json"]);
    log.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|entry| entry["event"] == event)
        .collect()
}

fn until_idle(site: &Site) {
    until("no task to be left", || (site.json(&["status"])["sessions"] == json!([])).then_some(()));
}

#[test]
fn a_secret_child_runs_once_though_the_parents_box_is_killed_before_and_during_it() {
    let vhost = Vhost::new();
    let (port, tls_port, authority) = (vhost.port(), vhost.tls_port(), vhost.authority());
    let mut boxes = Boxes::start(vhost, |furnace, prober| {
        for site in [furnace, prober] {
            site.edit(CONFIG, "amqp:", "amqps:");
            site.edit(CONFIG, &format!(":{port}/"), &format!(":{tls_port}/"));
            site.edit(CONFIG, "[broker]", &format!("[broker]\nca_file = {authority:?}"));
        }
    });
    let (parent, child) = boxes.delegate(json!({"bias": 3.20873}), "T3");
    boxes.furnace.site.kill_daemon();
    boxes.furnace.site.start_daemon();
    boxes.soak(&parent, &child);
    boxes.furnace.site.kill_daemon();

    let spooled =
        || boxes.furnace.site.state_files().into_iter().filter(|path| path.to_str().unwrap().contains("/children/"));
    assert!(spooled().any(|path| path.metadata().is_ok_and(|file| file.len() > 2000)));
    assert!([&boxes.furnace.site, &boxes.prober].iter().all(|site| !site.state_holds("3.20873")));
    until_idle(&boxes.prober);
    boxes.furnace.site.start_daemon();

    let result = boxes.completed(&parent, &child);
    assert_eq!(result["execution_summary"]["interruptions"].as_array().unwrap().len(), 2);
    assert_eq!(boxes.prober.written(BIAS), [0.0, 1.0, 2.0, 3.0, 0.0]);
}

#[test]
fn a_child_runs_once_though_its_box_is_killed_and_needs_only_the_rights_that_are_printed() {
    let vhost = Vhost::new();
    let mut boxes = Boxes::start(vhost, |_, _| ());
    let Boxes { furnace: Lab { site: furnace, vhost, .. }, prober } = &mut boxes;
    [&mut *furnace, prober].into_iter().for_each(Site::stop_daemon);
    // The probe station's come second, so they would replace the furnace's rights if they could.
    for site in [&*furnace, prober] {
        std::fs::write(site.path("definitions.json"), site.ok(&["broker", "definitions", "--no-users"])).unwrap();
        vhost.control(&["import_definitions", site.path("definitions.json").to_str().unwrap()]);
    }
    until("the imports", || (!vhost.control(&["list_permissions", "-p", &vhost.name]).contains(".*")).then_some(()));
    [furnace, prober].into_iter().for_each(Site::start_daemon);

    let (parent, child) = boxes.delegate(json!({"bias": 3}), "T2");
    boxes.soak(&parent, &child);
    boxes.prober.kill_daemon();
    boxes.prober.start_daemon();
    boxes.until_told(&parent, "warning: the daemon was down");
    boxes.completed(&parent, &child);
    // One sweep, and then the bias of the soak is restored.
    assert_eq!(boxes.prober.written(BIAS), [0.0, 1.0, 2.0, 3.0, 0.0, 3.0, 0.0]);
    assert_eq!(boxes.furnace.site.written("argon.setpoint"), [0.0, 50.0, 0.0]);
}

#[test]
fn an_abort_reaches_a_pending_child_and_outlasts_the_broker_and_the_parents_box() {
    let vhost = Vhost::on_its_own_broker(1);
    vhost.broker.start(&[0]);
    let mut boxes = Boxes::start(vhost, |_, _| ());
    let (parent, _) = boxes.delegate(json!({"bias": 3}), "T2");
    boxes.furnace.caller.abort(&parent);
    boxes.furnace.caller.result(&parent, "ABORTED");
    until_idle(&boxes.prober);

    // This one waits in the broker, so it has no session to abort yet.
    boxes.prober.stop_daemon();
    let parent = boxes.furnace.accepted(&steps(&[("probe_film", "bias", 3.0)]));
    until("the child to be queued", || {
        let queue = boxes.furnace.vhost.attempt("beta", async |channel| {
            let passive = QueueDeclareOptions { passive: true, ..Default::default() };
            channel.queue_declare("hcp.cmd.prober".into(), passive, Default::default()).await
        });
        (queue.unwrap().message_count() > 0).then_some(())
    });
    boxes.furnace.caller.abort(&parent);
    boxes.furnace.caller.result(&parent, "ABORTED");
    boxes.prober.start_daemon();
    until("both to end", || (audited(&boxes.furnace.site, "child_ended").len() == 2).then_some(()));
    assert_eq!(boxes.prober.written(BIAS), [0.0]);

    let unsent = boxes.furnace.accepted(&steps(&[("move_and_probe", "", 0.0)]));
    let (parent, child) = boxes.delegate(json!({"bias": 3, "soak": "20 h"}), "T2");
    boxes.soak(&parent, &child);
    boxes.furnace.vhost.broker.kill(0);
    let furnace = &mut boxes.furnace.site;
    until("the loss to be noticed", || furnace.read("run.log").contains("no link to the box").then_some(()));
    furnace.ok(&["resume", &unsent]);
    assert_eq!((audited(furnace, "delegated").len(), furnace.truth("argon.setpoint")), (4, 50.0));
    [&unsent, &parent].into_iter().for_each(|session| _ = furnace.ok(&["cancel", session]));
    furnace.until_true("argon.setpoint", |flow| flow == 0.0);
    furnace.kill_daemon();
    boxes.furnace.vhost.broker.start(&[0]);
    assert_eq!(boxes.prober.written(BIAS), [0.0, 1.0, 2.0, 3.0]);

    furnace.start_daemon();
    until("each child to end", || (audited(furnace, "child_ended").len() == 4).then_some(()));
    assert_eq!(boxes.prober.written(BIAS), [0.0, 1.0, 2.0, 3.0, 0.0]);
    assert_eq!(["submitted", "aborted"].map(|event| audited(&boxes.prober, event).len()), [3, 3]);
    boxes.furnace.caller.result(&parent, "ABORTED");
}

#[test]
fn a_loop_a_long_chain_and_an_understated_risk_are_rejected_before_anything_moves() {
    let pass_on = |site: &Site, skill: &str, (callee, capability, step): (&str, &str, &str)| {
        site.configure(&format!(
            "[delegates.{callee}.skills.{skill}]\ndescription = 'Pass it on'\ncapability = '{capability}'\nrisk = 'R1'\n\
             within = '24 h'\nsteps = [{{ skill = {step} }}]\n"
        ));
        offer(site, skill);
    };
    let boxes = Boxes::start(Vhost::new(), |furnace, prober| {
        pass_on(furnace, "round", ("prober", "electrical-test", "'back'"));
        pass_on(prober, "back", ("box", "furnace-process", "'round'"));
        pass_on(furnace, "far", ("prober", "electrical-test", "'further'"));
        pass_on(prober, "further", ("third", "anything", "'furthest'"));
        pass_on(furnace, "sly", ("prober", "electrical-test", "'set_voltage', args.voltage = '5 V'"));
    });
    let deadline = jiff::Timestamp::now() + std::time::Duration::from_secs(3600);
    let lineage =
        json!({"via": ["a", "b"], "parent_session": uuid::Uuid::new_v4(), "max_risk": "R5", "deadline": deadline});
    for (skill, context, cause) in [
        ("round", json!({}), "forbidden: step 1, back: the delegation goes in a loop: box → prober → box"),
        ("far", json!({"x-hcp-delegation": lineage}), "goes over 3 deep: a → b → box → prober → third"),
        ("sly", json!({}), "risk_too_high: the task is R4, and the box that delegated it counted on R1"),
    ] {
        let mut task = steps(&[(skill, "", 0.0)]);
        task["context"] = context;
        let result = boxes.furnace.caller.result(&boxes.furnace.accepted(&task), "FAILED");
        let message = result["error_message"].as_str().unwrap();
        assert!(
            message.starts_with(&format!("{skill} on `prober` was rejected")) && message.contains(cause),
            "{message}"
        );
    }
    assert_eq!(boxes.prober.written(BIAS), [0.0]);
}
