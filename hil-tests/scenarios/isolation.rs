//! A scenario tests a real site's profile without reaching anything that the site names.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;

use nix::fcntl::OFlag;
use nix::pty;

use crate::lab::*;

const SCENARIO: &str = r#"
rig = "iv-bench"
unplugged = ["plugs", "spare"]
steps = [
    { submit = { capability = "electrical-test", steps = [{ skill = "note" }] } },
    { expect.result = "FAILED" },
    { submit = { capability = "electrical-test", steps = [{ skill = "grow" }] } },
    { expect = { result = "FAILED", saying = "furnace" } },
    { submit = { capability = "electrical-test", steps = [{ skill = "set_voltage", args.voltage = 5 }, { skill = "wait", args.duration = 3600 }] } },
    { when.stage = "wait", fault = "lid_open" },
    { expect = ["sample.connected is off", { tripped = "lid_closed" }] },
    { daemon = "kill" },
    { operator = "safe-state" },
    { daemon = "start" },
    { check.tripped = "lid_closed" },
]
"#;

#[test]
fn a_real_sites_ports_hosts_broker_webhooks_tools_and_delegates_are_never_reached() {
    // One listener plays every host of the lab's, and its port is taken for the site's own servers too.
    let lab = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = lab.local_addr().unwrap();
    lab.set_nonblocking(true).unwrap();
    let mut port = pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).unwrap();
    pty::grantpt(&port).and_then(|()| pty::unlockpt(&port)).unwrap();

    let (mut site, elsewhere) =
        (Site::of("iv-bench", &["--broker", &format!("amqp://box:x@{host}/lab")]), Site::empty());
    let by_id = |name: &str| format!("port = \"/dev/serial/by-id/EDIT-ME-{name}\"");
    site.edit("rig.toml", &by_id("supply"), &format!("port = '{}'", pty::ptsname_r(&port).unwrap()));
    site.edit("rig.toml", &by_id("meter"), &format!("tcp = '{host}'"));
    site.edit("rig.toml", &by_id("relays"), &format!("modbus_tcp = '{host}'"));
    let more = format!(
        "plugs = {{ mqtt = '{host}' }}\nspare = {{ modbus_tcp = '{host}' }}\n[instruments]\n\
         plug = {{ driver = 'instruments/tasmota-relay.toml', bus = 'plugs', address = 'lamp' }}\n\
         spare = {{ driver = 'instruments/waveshare-relay-d.toml', bus = 'spare', address = 1 }}"
    );
    site.edit("rig.toml", "[instruments]", &more);
    let was_started = elsewhere.path("was-started");
    site.configure(&format!(
        "[monitoring.webhooks.chat]\nurl = 'http://{host}/'\n[monitoring.mqtt]\nbroker = '{host}'\n\
         [tool_servers.own]\ncommand = '/usr/bin/touch'\nargs = [{was_started:?}]\n\
         tools.note = {{ description = 'Take a note', risk = 'R1', timeout = '5 s' }}\n\
         [delegates.furnace.skills.grow]\ndescription = 'Grow a film'\ncapability = 'furnace-process'\n\
         intent = 'Grow a film'\nrisk = 'R2'\nwithin = '2 s'\n"
    ));
    site.edit("skills.toml", "skills = [", "skills = [\"note\", \"grow\", ");
    // A file outside the site mustn't be written to when the copy is made.
    let rig = site.read("rig.toml");
    fs::rename(site.path("rig.toml"), elsewhere.path("rig.toml")).unwrap();
    site.edit("labharness.toml", "\"rig.toml\"", &format!("{:?}", elsewhere.path("rig.toml")));
    let systemd = UnixDatagram::bind(elsewhere.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    site.environment.push(("NOTIFY_SOCKET", elsewhere.path("notify")));

    let (file, kept) = (elsewhere.path("scenario.toml"), elsewhere.path("kept"));
    let run = |text: &str| {
        fs::write(&file, text).unwrap();
        String::from_utf8(site.command(&["hil", "run", "--keep"]).args([&kept, &file]).output().unwrap().stdout)
            .unwrap()
    };
    let report = run(SCENARIO);
    assert!(report.contains("1 passed"), "{report}");
    let scratch = fs::read_dir(&kept).unwrap().next().unwrap().unwrap().path();
    let settings = fs::read_to_string(scratch.join("state/last-good.json")).unwrap();
    assert!(settings.contains("lid_closed") && !settings.contains(&host.to_string()) && !settings.contains("touch"));
    assert!(!settings.contains("[web]") && !settings.contains("/dev/pts"));
    assert!(run(&SCENARIO.replace("\"plugs\", ", "")).contains("MQTT can't be simulated"));
    assert!(run(&SCENARIO.replace(", \"spare\"", "")).contains("there is no simulated line `spare`"));

    // Its far end reads as hung up once the port has been opened and closed, and as empty until it is first opened.
    let mut is_untouched =
        || std::io::Read::read(&mut port, &mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
    assert!(is_untouched() && lab.accept().is_err() && systemd.recv(&mut [0; 64]).is_err() && !was_started.exists());
    assert!(!site.path("state").exists() && !site.path("sim").exists() && elsewhere.read("rig.toml") == rig);

    // The same witnesses do notice the site's own commands.
    site.fails(&["read", "supply.current"]);
    site.fails(&["read", "meter.voltage"]);
    assert!(!is_untouched() && lab.accept().is_ok());
}
