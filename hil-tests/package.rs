//! The Debian package and its units, on a box with real systemd.

use serde_json::{Value, json};

use crate::lab::container::{Container, can_boot, script};
use crate::lab::*;

const TOOL: &str = "
[tool_servers.bench]
command = '/opt/python/bin/python3'
args = ['/opt/server.py']
env = { PYTHONPATH = '/opt/packages', LD_LIBRARY_PATH = '/opt/python/lib' }
reads = ['/opt']
tools.life = { description = 'A tool', risk = 'R1', timeout = '5 min' }
";

fn model_folder() -> String {
    Site::empty().json(&["model", "pull"])["folder"].as_str().unwrap().into()
}

fn the_sandbox_lets_the_model_plan_and_the_console_listen(lab: &Container) {
    let url = lab.json("labharness status --json").remove(0)["web"]["url"].take();
    assert!(
        lab.ok(&format!("python3 -c 'import urllib.request as r; print(r.urlopen({url}).read())'")).contains("<html")
    );
    let _model = the_model();
    let task = json!({"capability": "furnace-process", "intent": "Heat to 400 °C", "inputs": {}, "constraints": {"dry_run": true}});
    lab.write("/root/words.json", &task.to_string());
    let steps = lab.json("labharness try /root/words.json --json").remove(0)["outputs"]["steps"].take();
    assert_eq!(steps, json!([{"skill": "heat_furnace", "args": {"temperature": 400.0}}]));
}

fn property(lab: &Container, name: &str) -> String {
    lab.ok(&format!("systemctl show labharness --timestamp=unix --value --property {name}"))
}

fn sessions(lab: &Container) -> Value {
    lab.json("labharness status --json").remove(0)["sessions"].take()
}

fn write_task(lab: &Container, plan: &[(&str, &str, f64)]) {
    lab.ok("rm -f /root/task.json");
    lab.write("/root/task.json", &steps(plan).to_string());
}

/// Runs a step that needs no approval, and gives the session's id and its result.
fn finish(lab: &Container, step: (&str, &str, f64)) -> (String, String) {
    write_task(lab, &[step]);
    lab.ok("labharness try /root/task.json");
    until_idle(lab);
    let closed =
        lab.json("labharness audit show --json").into_iter().rfind(|entry| entry["event"] == "closed").unwrap();
    let session = closed["session"].as_str().unwrap();
    (session.into(), lab.ok(&format!("labharness artifact {session} result.json")))
}

/// Gives the session's id.
fn hold(lab: &Container) -> String {
    write_task(lab, &[ARGON, heat(150.0), LONG_HOLD]);
    lab.ok("labharness try /root/task.json >/dev/null 2>&1 &");
    let asking = || Some(sessions(lab)[0].clone()).filter(|it| it["waiting_for"] == "approval");
    let session = until("a request for approval", asking)["session_id"].as_str().unwrap().to_owned();
    lab.ok(&format!("labharness approve {session}"));
    until_holding(lab);
    session
}

fn until_holding(lab: &Container) {
    until("the hold", || Some(sessions(lab)[0].clone()).filter(|it| it["state"] == "RUNNING" && it["step"] == 3));
    let setpoint = || lab.json("labharness sim state --json").remove(0)["furnace.setpoint"].as_f64();
    until("the setpoint to be restored", || setpoint().filter(|it| *it == 150.0));
}

fn until_idle(lab: &Container) {
    let is_idle = |status: &Value| status["sessions"] == json!([]) && status["guard"] == "watching";
    until("an idle rig", || lab.json("labharness status --json").pop().filter(is_idle));
}

fn install(lab: &Container) {
    lab.ok(
        "dpkg --install /mnt/*-1_*.deb; id -nG labharness | grep -w dialout; test -z \"$(dpkg --verify labharness)\"",
    );
    lab.ok("man labharness-reload | grep -e --restart; bash -n /usr/share/bash-completion/completions/labharness");
    lab.ok("test -z \"$(systemd-analyze verify labharness.service labharness-sim.service 2>&1)\"");
    lab.ok("systemd-analyze security --threshold=30 labharness.service");
    // A strict mask of root's must not keep the service from its site.
    lab.ok("umask 077; labharness init cvd-furnace --simulated --speed 60");
    lab.ok("systemctl enable --now labharness-sim labharness");
    assert_eq!(lab.ok(&format!("stat -c %U /proc/{}/task", property(lab, "MainPID"))), "labharness");
    lab.ok("test -s /var/lib/labharness/audit.jsonl");
}

fn the_watchdog_ends_a_frozen_daemon(lab: &Container) {
    let (frozen, at) = (property(lab, "MainPID"), lab.ok("date +%s.%N").parse::<f64>().unwrap());
    lab.ok(&format!("kill -STOP {frozen}"));
    lab.until(&format!("test ! -e /proc/{frozen}; systemctl is-active labharness"));
    lab.until("journalctl UNIT=labharness.service UNIT_RESULT=watchdog | grep watchdog");

    // No instrument zeroes a setpoint by itself, and the next daemon hadn't started, so this was `safe-state`.
    let back: f64 = property(lab, "ExecMainStartTimestamp")[1..].parse().unwrap();
    let log = lab.json("labharness sim state >/dev/null; cat /etc/labharness/sim/log.jsonl");
    for channel in ["furnace.setpoint", "heater.contactor", "hydrogen_valve.open"] {
        let is_off = |line: &&Value| line["channel"] == channel && (line["value"] == 0.0 || line["value"] == false);
        assert!(log.iter().filter(is_off).any(|line| (at..back).contains(&line["t"].as_f64().unwrap())), "{channel}");
    }
    until_holding(lab);
}

fn an_upgrade_waits_for_the_task(lab: &Container, session: &str) {
    lab.until(&format!("journalctl --unit labharness SESSION={session} BY=root | grep approved"));
    let (daemon, site) = (property(lab, "MainPID"), lab.ok("cat /etc/labharness/*.toml /etc/labharness/data.key"));
    let said = lab.ok("dpkg --install /mnt/*-2_*.deb 2>&1");
    assert!(said.contains("a task is live") && said.contains("goes on running"), "{said}");
    lab.fails("systemctl reload labharness");
    assert_eq!(property(lab, "MainPID"), daemon);
    assert_eq!(sessions(lab)[0]["state"], "RUNNING");
    assert_eq!(lab.ok("cat /etc/labharness/*.toml /etc/labharness/data.key"), site);
    lab.ok(&format!("labharness cancel {session}"));
    until_idle(lab);
}

/// All by the old daemon, whose program is no longer on the disk. Only an upgrade of an idle rig then replaces it.
fn a_reload_takes_up_a_tool_server(lab: &Container) {
    let daemon = property(lab, "MainPID");
    lab.write("/opt/server.py", include_str!("third_party/mcp_server.py"));
    lab.write("/etc/labharness/labharness.toml", TOOL);
    lab.ok("sed -i 's/\"furnace_off\", \"find/\"life\", &/' /etc/labharness/skills.toml; systemctl reload labharness");
    finish(lab, ("life", "", 0.0));
    lab.ok("labharness reload");
    until("the unit's own watchdog time", || (property(lab, "WatchdogUSec") == "5s").then_some(()));
    assert_eq!(property(lab, "MainPID"), daemon);
    lab.until(&format!("systemctl is-active labharness; test -z \"$(cat /proc/{daemon}/task/*/children)\""));

    assert!(lab.ok("dpkg --install /mnt/*-2_*.deb").contains("the daemon has restarted"));
    assert_eq!(lab.ok(&format!("readlink /proc/{}/exe", property(lab, "MainPID"))), "/usr/bin/labharness");
}

fn anyone_stops_the_rig_and_root_locks_nobody_out(lab: &Container) {
    lab.ok("useradd visitor; sudo -u visitor labharness estop");
    lab.until("journalctl --unit labharness TRIP=estop PRIORITY=3 | grep visitor");
    assert!(lab.fails("sudo -u visitor labharness reload").contains("isn't an operator"));
    assert!(lab.fails("sudo -u visitor cat /etc/labharness/data.key").contains("Permission denied"));
    lab.ok("labharness reset; systemctl stop labharness");

    lab.ok("labharness write argon.setpoint '10 sccm' --for '1 s'; labharness estop; chmod 700 /root");
    lab.ok("labharness backup /root/backup.jsonl; labharness restore /root/backup.jsonl");
    assert_eq!(lab.ok("find /var/lib/labharness ! -user labharness; stat -c %U /root/backup.jsonl"), "root");
    lab.ok("systemctl start labharness; labharness status | grep 'root stopped the rig'; labharness reset");
}

fn secrets_come_as_credentials_and_safe_state_needs_none(lab: &Container) {
    lab.ok("systemctl stop labharness; install -d -m 700 /etc/credstore
        install -m 600 /etc/labharness/data.key /etc/credstore/labharness.data.key
        ln -sf /etc/credstore/labharness.data.key /etc/labharness/data.key
        labharness check; systemctl start labharness; mkdir /run/systemd/system/labharness.service.d");

    lab.write("/run/systemd/system/labharness.service.d/lost.conf", "[Service]\nLoadCredential=lost:/no/such/file\n");
    let stops = || lab.ok("labharness audit show | grep -c safe_state").parse::<u32>().unwrap();
    let before = stops();
    lab.ok(&format!("systemctl daemon-reload; kill -KILL {}", property(lab, "MainPID")));
    lab.until("journalctl --unit labharness | grep 'status=243/CREDENTIALS'");
    lab.ok("systemctl stop labharness; rm -r /run/systemd/system/labharness.service.d; systemctl daemon-reload");
    assert!(stops() > before);
    lab.ok("systemctl start labharness");
}

#[test]
fn udev_is_told_of_only_the_ports_that_the_site_names() {
    let site = Site::init(&[]);
    let usb = "usb = { vendor = 0x0403, product = 0x6001, serial = 'A1' }";
    site.edit("rig.toml", "port = \"/dev/serial/by-id/EDIT-ME-gas\"", usb);
    let is_named = |links: &str, serial: &str| {
        let mut command = site.command(&["packaging", "names-port"]);
        command.envs([("DEVNAME", "/dev/ttyUSB0"), ("ID_VENDOR_ID", "0403"), ("ID_MODEL_ID", "6001")]);
        command.envs([("DEVLINKS", links), ("ID_SERIAL_SHORT", serial)]).output().unwrap().status.success()
    };
    assert!(is_named("/dev/serial/by-path/1 /dev/serial/by-id/EDIT-ME-furnace", "B2"));
    assert!(is_named("/dev/serial/by-path/1", "A1"));
    assert!(!is_named("/dev/serial/by-path/1 /dev/serial/by-id/modem", "B2"));
}

mod with_the_model {
    use super::*;

    /// One box for all of it, since each part starts from what the last has left.
    #[test]
    fn the_package_serves_a_rig_from_installation_to_removal() {
        if !can_boot() {
            return;
        }
        let packages = tempfile::tempdir().unwrap();
        let folder = packages.path().to_str().unwrap();
        for revision in ["1", "2"] {
            let binary = env!("CARGO_BIN_EXE_labharness");
            script("package", &["--binary", binary, "--fast", "--revision", revision, "--output", folder]);
        }
        let python =
            "import sys, site; print(f'{sys.base_prefix}:/opt/python\\n{site.getsitepackages()[0]}:/opt/packages')";
        let mut shared: Vec<_> = script("venv", &["python", "-c", python]).lines().map(String::from).collect();
        shared.push(format!("{folder}:/mnt"));
        shared.push(format!("{}:/var/cache/labharness/model-smollm3-3b", model_folder()));
        let _mounts = the_mounts();
        let lab = Container::boot(&shared);

        install(&lab);
        the_sandbox_lets_the_model_plan_and_the_console_listen(&lab);
        let (session, result) = finish(&lab, READ);
        let held = hold(&lab);
        the_watchdog_ends_a_frozen_daemon(&lab);
        an_upgrade_waits_for_the_task(&lab, &held);
        a_reload_takes_up_a_tool_server(&lab);
        anyone_stops_the_rig_and_root_locks_nobody_out(&lab);
        secrets_come_as_credentials_and_safe_state_needs_none(&lab);

        let data = "cd /; find etc/labharness var/lib/labharness -type f | sort | xargs sha256sum";
        lab.ok("dpkg --remove labharness; ! systemctl is-active labharness labharness-sim");
        let kept = lab.ok(data);
        lab.ok("dpkg --purge labharness; test ! -e /usr/bin/labharness");
        assert_eq!(lab.ok(data), kept);
        lab.ok("dpkg --install /mnt/*-2_*.deb; systemctl start labharness-sim labharness");
        assert_eq!(lab.ok(&format!("labharness artifact {session} result.json")), result);
    }
}
