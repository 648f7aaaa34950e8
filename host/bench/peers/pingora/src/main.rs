//! usage: peer-pingora MEMBERS PICKS

use std::error::Error;
use std::hint::black_box;

use pingora_load_balancing::LoadBalancer;
use pingora_load_balancing::selection::RoundRobin;
use rustix::time::{ClockId, clock_gettime};

fn main() -> Result<(), Box<dyn Error>> {
    let figures: Vec<usize> = std::env::args().skip(1).map(|arg| arg.parse()).collect::<Result<_, _>>()?;
    let [members, picks] = figures[..] else { return Err("usage: peer-pingora MEMBERS PICKS".into()) };
    let addresses = (0..members).map(|number| format!("127.0.0.1:{}", 9000 + number));
    let balancer = LoadBalancer::<RoundRobin>::try_from_iter(addresses)?;

    let before = clock_gettime(ClockId::ProcessCPUTime);
    for _ in 0..picks {
        black_box(balancer.select(b"", 256).ok_or("no member")?);
    }
    let spent = clock_gettime(ClockId::ProcessCPUTime) - before;
    let cpu_nanos = spent.tv_sec * 1_000_000_000 + spent.tv_nsec;
    println!(r#"{{"cpu_nanos":{cpu_nanos},"bytes":0,"runs":{picks}}}"#);
    Ok(())
}
