//! Sessions against a perfect rig and a store in memory, in virtual time.

mod children;
mod dossier;
mod goals;
mod life;
mod load;
mod recovery;
mod tools;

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
    moment: Moment,
    room: Room,
    undelivered: u64,
    /// Readings that follow no output, or that are missing.
    forced: BTreeMap<&'static str, Option<f64>>,
    dropped: usize,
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
    /// If there is a queue, actions wait in it for the test to carry them out.
    deferred: Option<VecDeque<Action>>,
    /// Those that are unanswered, each with its session and operation.
    tool_calls: Vec<(Uuid, usize, ToolRequest)>,
    /// Every one that the link to other boxes was given.
    orders: Vec<(Bond, Order)>,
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
            moment: Moment {
                at: "2030-01-07T12:00:00Z".parse().unwrap(),
                is_trusted: true,
                boot: "first".into(),
                uptime: SECOND,
            },
            room: Room::Ample,
            undelivered: 0,
            forced: BTreeMap::new(),
            dropped: 0,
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
            deferred: None,
            tool_calls: Vec::new(),
            orders: Vec::new(),
        }
    }

    /// Acts on the sessions, then performs the effects and all that follow from them.
    fn turn<T>(&mut self, act: impl FnOnce(&mut Sessions, &World) -> (T, Effects)) -> T {
        let instant = Instant::now();
        let reading = |name: &str| {
            if let Some(forced) = self.forced.get(name) {
                return forced.map(|value| Sample { value, at: instant });
            }
            let (name, output) = self.site.profile.output_behind(name)?;
            Some(Sample { value: self.outputs.get(name).copied().unwrap_or(output.off()), at: instant })
        };
        let (last_trip, unavailable) = ((self.era > 0).then(|| "gas_alarm".into()), &IndexMap::new());
        let world = World {
            trips: &[],
            identity: &|_| None,
            model: &|| {
                Some(super::dossier::Model { name: "tiny".into(), source: String::new(), files: Default::default() })
            },
            moment: &self.moment,
            room: self.room,
            mode: Mode::Full,
            undelivered: &|_| self.undelivered,
            instant,
            reading: &reading,
            era: self.era,
            last_trip,
            latched_by: self.is_latched.then_some("gas_alarm"),
            unavailable,
            busy: &self.busy,
        };
        let (result, mut effects) = act(&mut self.sessions, &world);
        self.deferred.iter_mut().for_each(|queue| queue.extend(effects.actions.drain(..)));
        for change in effects.changes {
            self.records.remove(&change.key);
            self.records.extend(change.json.map(|json| (change.key, serde_json::from_slice(&json).unwrap())));
        }
        self.mail.extend(
            effects
                .mail
                .into_iter()
                .map(|mail| mail.message)
                .chain(effects.strangers_mail)
                .map(|message| message.envelope),
        );
        self.dropped += effects.dropped.iter().count();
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
            Action::CallTool { session, op, request } => {
                self.tool_calls.push((session, op, request));
                None
            }
            Action::Child { bond, order } => {
                assert!(self.records.contains_key(&format!("{BONDS}{}", bond.message_id)), "its bond isn't stored");
                self.orders.push((bond, order));
                None
            }
            Action::Plan { .. } | Action::Advise { .. } | Action::TakeOver { .. } | Action::Sample { .. } => None,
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
        let body = json!({"hcp_version": "1.0", "message_id": message_id, "timestamp": self.moment.at, "type": "task_submit", "payload": payload});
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
        self.handle(Input::Submit(Arrival {
            submission,
            origin,
            wants_notices,
            earlier,
            horizon: jiff::Timestamp::MIN,
        }));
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
            self.wind(SECOND);
            self.handle(Input::Tick(SECOND));
        }
    }

    fn wind(&mut self, time: Duration) {
        (self.moment.at, self.moment.uptime) = (self.moment.at + time, self.moment.uptime + time);
    }

    fn views(&mut self) -> Vec<View> {
        self.turn(|sessions, world| (sessions.views(world), Effects::default()))
    }

    /// On the oldest session.
    fn operate(&mut self, verb: Verb) -> Result<String, String> {
        let id = self.views()[0].session_id.to_string();
        self.turn(|sessions, world| sessions.operate(verb, &id, "root", world))
    }

    fn restart_after(&mut self, outage_s: u32) {
        self.wind(SECOND * outage_s);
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
        self.turn(|sessions, world| ((), sessions.recover(stored, world)));
        self.handle(Input::Bonds(self.bonds()));
        self.handle(Input::Tick(Duration::ZERO));
    }

    fn bonds(&self) -> Vec<Bond> {
        let stored = self.records.iter().filter(|(key, _)| key.starts_with(BONDS));
        stored.map(|(_, bond)| serde_json::from_value(bond.clone()).unwrap()).collect()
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
