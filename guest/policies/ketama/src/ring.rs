//! The points of a consistent hash. Each is the checksum of its member's name and the point before.

use std::{iter, mem};

use balancing::Crc32;
use paceline_policy::Member;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const POINTS_PER_WEIGHT: u64 = 160;
/// A total weight of 20,000, in 26 MB.
const MOST_POINTS: u64 = 20_000 * POINTS_PER_WEIGHT;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    #[default]
    Nginx,
    IngressNginx,
}

#[derive(Clone, Copy, Default)]
struct Point {
    hash: u32,
    owner: u32,
}

/// In order of hash, then of owner.
#[derive(Default)]
pub struct Ring(Vec<Point>);

impl Ring {
    pub fn new(members: &[Member], layout: Layout) -> Self {
        let halvings = halvings(members);
        let count =
            |member: &Member| ((u64::from(member.weight) * POINTS_PER_WEIGHT) >> halvings).max(1) as usize;
        let mut points = sorted(members.iter().map(count).sum(), |visit| {
            for (owner, member) in (0..).zip(members) {
                let (name, mut hash) = (checksum_of_name(&member.name, layout), 0_u32);
                for _ in 0..count(member) {
                    hash = name.then(&hash.to_le_bytes()).value();
                    visit(Point { hash, owner });
                }
            }
        });
        if layout == Layout::Nginx {
            points.dedup_by_key(|point| point.hash);
        }
        Self(points)
    }

    /// The owners of the points from the first at or after `hash`, round and round.
    pub fn owners_from(&self, hash: u32) -> impl Iterator<Item = usize> {
        let rest = &self.0[self.0.partition_point(|point| point.hash < hash)..];
        rest.iter().chain(self.0.iter().cycle()).map(|point| point.owner as usize)
    }
}

/// How often every member's points must be halved for the ring to fit. With steps this coarse, a change of
/// members seldom changes the points of the others.
pub fn halvings(members: &[Member]) -> u32 {
    let wanted: u64 = members.iter().map(|member| u64::from(member.weight) * POINTS_PER_WEIGHT).sum();
    iter::successors(Some(wanted), |points| Some(points / 2))
        .take_while(|&points| points > MOST_POINTS)
        .count() as u32
}

fn checksum_of_name(name: &str, layout: Layout) -> Crc32 {
    match layout {
        Layout::IngressNginx => Crc32::of(name.as_bytes()),
        Layout::Nginx => {
            let (host, port) = host_and_port(name);
            Crc32::of(host.as_bytes()).then(&[0]).then(port.as_bytes())
        }
    }
}

fn host_and_port(name: &str) -> (&str, &str) {
    match name.split_once(':') {
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => (path, ""),
        _ => {
            let split =
                name.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
            split.unwrap_or((name, ""))
        }
    }
}

/// Sorts the `count` points that `generate` gives, the same each time, keeping the order of equal ones.
///
/// Hashes are spread evenly, so their top bits put each within a few places of where it belongs. A general
/// sort takes several times the fuel, and a stable one more memory too.
fn sorted(count: usize, generate: impl Fn(&mut dyn FnMut(Point))) -> Vec<Point> {
    let buckets = count / 2 + 1;
    let bucket = |point: Point| ((u64::from(point.hash) * buckets as u64) >> u32::BITS) as usize;
    let mut next_free = vec![0_u32; buckets];
    generate(&mut |point| next_free[bucket(point)] += 1);
    let mut before = 0;
    for size in &mut next_free {
        before += mem::replace(size, before);
    }

    let mut points = vec![Point::default(); count];
    generate(&mut |point| {
        let free = &mut next_free[bucket(point)];
        points[*free as usize] = point;
        *free += 1;
    });
    for unsorted in 1..count {
        let (point, mut place) = (points[unsorted], unsorted);
        while place > 0 && points[place - 1].hash > point.hash {
            points[place] = points[place - 1];
            place -= 1;
        }
        points[place] = point;
    }
    points
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_digits_after_the_last_colon_are_a_port() {
        for (name, expected) in [
            ("192.0.2.1:80", ("192.0.2.1", "80")),
            ("web", ("web", "")),
            ("web:", ("web", "")),
            ("web:http", ("web:http", "")),
            ("[2001:db8::1]:80", ("[2001:db8::1]", "80")),
            ("[2001:db8::1]", ("[2001:db8::1]", "")),
            ("UNIX:/run/web:1", ("/run/web:1", "")),
        ] {
            assert_eq!(host_and_port(name), expected);
        }
    }

    #[test]
    fn on_nginxs_ring_a_shared_point_goes_to_the_first_member() {
        let twins = [Member::new("web"), Member::new("web:").with_weight(2)];
        let owned = |layout| Ring::new(&twins, layout).0.iter().filter(|point| point.owner == 0).count();
        assert_eq!((Ring::new(&twins, Layout::Nginx).0.len(), owned(Layout::Nginx)), (320, 160));
        assert_eq!(Ring::new(&twins, Layout::IngressNginx).0.len(), 480);
    }

    #[test]
    fn the_greatest_weights_fit_and_leave_the_least_a_point() {
        let ring = Ring::new(
            &[Member::new("heavy").with_weight(u32::MAX), Member::new("light")],
            Layout::IngressNginx,
        );
        assert!(ring.0.len() as u64 <= MOST_POINTS + 1);
        assert!(ring.0.is_sorted_by_key(|point| point.hash));
        assert_eq!(ring.0.iter().filter(|point| point.owner == 1).count(), 1);
    }

    #[test]
    fn an_empty_ring_has_no_owners() {
        assert_eq!(Ring::new(&[], Layout::Nginx).owners_from(7).next(), None);
    }
}
