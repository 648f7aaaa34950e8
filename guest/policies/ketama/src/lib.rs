//! The `ketama` balance policy.

mod ring;

use balancing::{Crc32, NGINX_HASH_TRIES, Rotation, usable_by_hash};
use paceline_policy::{Balance, Context, Excluded, Level, Member, Pool, Request, export};
use ring::{Layout, Ring};
use schemars::JsonSchema;
use serde::Deserialize;

/// Bounds a pick's work when nearly all of the ring is excluded.
const LONGEST_WALK: usize = 2048;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Ketama {
    /// Whose ring to match: `nginx` (the default) or `ingress-nginx`.
    ring: Layout,
    #[serde(skip)]
    points: Ring,
    #[serde(skip)]
    members: usize,
    #[serde(skip)]
    rotation: Rotation,
}

impl Ketama {
    fn owner(&self, key: &[u8], excluded: &Excluded) -> Option<usize> {
        let hash = Crc32::of(key).value();
        let walk = |steps| self.points.owners_from(hash).take(steps).find(|&index| !excluded.contains(index));
        match self.ring {
            Layout::Nginx if key.is_empty() => None,
            Layout::Nginx => walk(NGINX_HASH_TRIES),
            // Its ring leaves out the members that are not ready, which is the same as walking past them.
            Layout::IngressNginx => {
                walk(LONGEST_WALK).or_else(|| usable_by_hash(hash, self.members, excluded))
            }
        }
    }
}

impl Balance for Ketama {
    fn set_members(&mut self, members: Vec<Member>, cx: &mut Context) -> Result<(), String> {
        if ring::halvings(&members) > 0 {
            cx.log(
                Level::Warn,
                "the total weight is too great for a full ring, so picks differ from nginx's",
            );
        }
        self.points = Ring::new(&members, self.ring);
        self.members = members.len();
        self.rotation = Rotation::new(&members);
        Ok(())
    }

    fn pick(&mut self, request: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        let excluded = pool.excluded();
        request
            .hash_key()
            .and_then(|key| self.owner(key, &excluded))
            .or_else(|| self.rotation.next(&excluded))
    }

    fn places(&self) -> Vec<i64> {
        self.rotation.places()
    }

    fn resume(&mut self, places: &[Option<i64>]) {
        self.rotation.resume(places);
    }
}

export!(Ketama: balance);
