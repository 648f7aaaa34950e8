//! The same picks as nginx: those on record, and those of a live one on lists made up here.

use std::fmt::Write as _;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use paceline::Outcome;
use paceline::balance::{Call, Member, MemberState};
use paceline_test_support::{PATIENCE, Process, tool, wait_until};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Rig, policy, pool};

#[derive(Deserialize)]
struct Recording {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    policy: String,
    settings: Value,
    servers: Vec<String>,
    weights: Vec<u32>,
    down: Vec<usize>,
    held_open: bool,
    keys: Option<Vec<String>>,
    picks: Vec<usize>,
}

fn server(address: &str, weight: u32, down: bool) -> Member {
    Member::new(address).with_weight(weight).with_state(if down {
        MemberState::Down
    } else {
        MemberState::Up
    })
}

#[test]
fn every_pick_recorded_from_nginx_and_ingress_nginx_is_repeated() {
    let recording: Recording = serde_json::from_str(include_str!("nginx-picks.json")).unwrap();
    let mut compared = 0;
    for case in recording.cases {
        let member =
            |index: usize| server(&case.servers[index], case.weights[index], case.down.contains(&index));
        let pool = pool(policy(&case.policy, case.settings), (0..case.servers.len()).map(member).collect());
        let mut open = Vec::new();
        for (number, &expected) in case.picks.iter().enumerate() {
            let mut call =
                case.keys.as_ref().map_or_else(Call::new, |keys| Call::new().hash_key(&keys[number]));
            let pick = pool.pick_for(&mut call).unwrap();
            assert_eq!(pick.member().address(), case.servers[expected], "pick {number} of {}", case.name);
            open.extend(case.held_open.then_some(pick));
            compared += 1;
        }
    }
    assert_eq!(compared, 6158);
}

/// A backend's address, and a request that has reached it and waits for an answer.
type Arrival = (String, Box<dyn Write + Send>);

/// Half of them listen on TCP and half on Unix sockets, whose names nginx hashes differently.
fn start_backends(folder: &Path) -> (Vec<String>, Receiver<Arrival>) {
    fn pass_on(address: &str, mut stream: impl Read + Write + Send + 'static, arrivals: &Sender<Arrival>) {
        BufReader::new(&mut stream).lines().map(Result::unwrap).find(String::is_empty);
        arrivals.send((address.into(), Box::new(stream))).unwrap();
    }
    let (sender, arrivals) = mpsc::channel();
    let mut addresses = Vec::new();
    for number in 0..6 {
        let (tcp, arrivals) = (TcpListener::bind("127.0.0.1:0").unwrap(), sender.clone());
        let address = tcp.local_addr().unwrap().to_string();
        addresses.push(address.clone());
        thread::spawn(move || {
            tcp.incoming().for_each(|stream| pass_on(&address, stream.unwrap(), &arrivals))
        });

        let path = folder.join(format!("backend:{number}"));
        let (unix, arrivals) = (UnixListener::bind(&path).unwrap(), sender.clone());
        let address = format!("unix:{}", path.display());
        addresses.push(address.clone());
        thread::spawn(move || {
            unix.incoming().for_each(|stream| pass_on(&address, stream.unwrap(), &arrivals))
        });
    }
    (addresses, arrivals)
}

struct Upstream {
    directive: &'static str,
    policy: paceline::policy::Policy,
    members: Vec<Member>,
}

fn made_up_upstreams(addresses: &mut [String], random: &mut fastrand::Rng) -> Vec<Upstream> {
    let methods = [
        ("", "round-robin", json!({ "random_start": false })),
        ("least_conn;", "least-conn", json!({ "random_start": false })),
        ("hash $http_x_key consistent;", "ketama", json!({})),
        ("ip_hash;", "ip-hash", json!({})),
    ];
    // Members, greatest weight, and the chance of being down.
    let shapes =
        [(1, 3, 0.0), (2, 1, 0.0), (5, 4, 0.0), (7, 9, 0.3), (12, 1, 0.8), (12, 60, 0.9), (12, 1500, 0.2)];
    let mut upstreams = Vec::new();
    for (directive, name, settings) in methods {
        for (count, heaviest, down) in shapes {
            random.shuffle(addresses);
            let always_up = random.usize(..count);
            let members = addresses[..count].iter().enumerate().map(|(index, address)| {
                server(address, random.u32(1..=heaviest), index != always_up && random.f64() < down)
            });
            upstreams.push(Upstream {
                directive,
                policy: policy(name, settings.clone()),
                members: members.collect(),
            });
        }
    }
    upstreams
}

fn start_nginx(folder: &Path, upstreams: &[Upstream]) -> Process {
    // With no workers nginx changes no user, but as root it checks that the one named has a group.
    let mut text = String::from(
        "daemon off; master_process off; user root; pid pid; events {}\nhttp { access_log off;\n",
    );
    for kind in ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"] {
        writeln!(text, "{kind}_temp_path temp;").unwrap();
    }
    let mut locations = String::new();
    for (number, upstream) in upstreams.iter().enumerate() {
        writeln!(text, "upstream pool{number} {{ {}", upstream.directive).unwrap();
        for member in &upstream.members {
            let down = if member.state() == MemberState::Down { "down" } else { "" };
            writeln!(text, "server {} weight={} {down};", member.address(), member.weight()).unwrap();
        }
        text += "}\n";
        writeln!(locations, "location = /{number} {{ proxy_pass http://pool{number}; }}").unwrap();
    }
    let front = folder.join("front");
    writeln!(text, "server {{ listen unix:{}; proxy_read_timeout 1h;", front.display()).unwrap();
    writeln!(text, "set_real_ip_from unix:; real_ip_header X-Key;\n{locations} }} }}").unwrap();
    fs::write(folder.join("nginx.conf"), text).unwrap();
    let mut command = Command::new(tool("nginx/sbin/nginx"));
    let nginx = Process::start(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder));
    wait_until("nginx to listen", || UnixStream::connect(&front).is_ok());
    nginx
}

fn made_up_key(upstream: &Upstream, random: &mut fastrand::Rng) -> String {
    match random.u8(..20) {
        0 if upstream.directive != "ip_hash;" => String::new(),
        0..10 => std::net::Ipv4Addr::from(random.u32(..u32::MAX)).to_string(),
        10 => std::net::Ipv4Addr::from(random.u32(..u32::MAX)).to_ipv6_mapped().to_string(),
        _ => std::net::Ipv6Addr::from(random.u128(..)).to_string(),
    }
}

#[test]
fn a_live_nginx_agrees_on_other_weights_and_lists_as_calls_come_and_go() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (mut addresses, arrivals) = start_backends(folder.path());
    let upstreams = made_up_upstreams(&mut addresses, &mut random);
    let _nginx = start_nginx(folder.path(), &upstreams);

    for (number, upstream) in upstreams.iter().enumerate() {
        let mut rig = Rig::with_policy(upstream.policy.clone(), upstream.members.clone());
        let mut open = Vec::new();
        for left in (0..200).rev() {
            let key = made_up_key(upstream, &mut random);
            let mut client = UnixStream::connect(folder.path().join("front")).unwrap();
            client.write_all(format!("GET /{number} HTTP/1.0\r\nX-Key: {key}\r\n\r\n").as_bytes()).unwrap();
            let (address, backend) = arrivals.recv_timeout(PATIENCE).unwrap();
            let ticket = rig.start(&key);
            assert_eq!(
                ticket.member().address(),
                address,
                "{} {key:?} {:?}",
                upstream.directive,
                upstream.members
            );
            open.push((client, backend, ticket));

            while !open.is_empty() && (left == 0 || random.usize(..40) < open.len()) {
                let (mut client, mut backend, ticket) = open.swap_remove(random.usize(..open.len()));
                backend.write_all(b"HTTP/1.0 204 No Content\r\n\r\n").unwrap();
                // nginx lets go of the backend before it closes the client's connection.
                client.read_to_end(&mut Vec::new()).unwrap();
                rig.finish(ticket, Outcome::Succeeded);
            }
        }
        rig.assert_no_fallbacks();
    }
}
