//! The `ketama` balance policy.

mod ring;

use balancing::{Crc32, LoadBound, NGINX_HASH_TRIES, Rotation, usable_by_hash};
use paceline_policy::{Balance, Context, Excluded, Level, Member, Pool, Request, Slot, export};
use ring::{Layout, Ring};
use schemars::JsonSchema;
use serde::Deserialize;

/// Bounds a pick's work when nearly all of the ring is excluded or full.
const LONGEST_WALK: usize = 2048;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Ketama {
    /// Whose ring to match: `nginx` (the default) or `ingress-nginx`.
    ring: Layout,
    /// The most calls in flight on a member, as a multiple of its share by weight: 1 or more, such as 1.25.
    /// The keys of a full member go to the next. With none, there is no bound.
    max_load: Option<f64>,
    #[serde(skip)]
    bound: Option<LoadBound>,
    #[serde(skip)]
    points: Ring,
    #[serde(skip)]
    members: usize,
    #[serde(skip)]
    rotation: Rotation,
}

impl Ketama {
    /// None for an empty key on nginx's ring, since nginx takes turns for those.
    fn hash(&self, key: &[u8]) -> Option<u32> {
        (self.ring != Layout::Nginx || !key.is_empty()).then(|| Crc32::of(key).value())
    }

    fn owner(&self, hash: u32, excluded: &Excluded) -> Option<usize> {
        let walk = |steps| self.points.owners_from(hash).take(steps).find(|&index| !excluded.contains(index));
        match self.ring {
            Layout::Nginx => walk(NGINX_HASH_TRIES),
            // Its ring leaves out the members that are not ready, which is the same as walking past them.
            Layout::IngressNginx => {
                walk(LONGEST_WALK).or_else(|| usable_by_hash(hash, self.members, excluded))
            }
        }
    }
}

impl Balance for Ketama {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        self.max_load.map_or(Ok(()), LoadBound::check)
    }

    fn set_members(&mut self, members: Vec<Member>, cx: &mut Context) -> Result<(), String> {
        if ring::halvings(&members) > 0 {
            cx.log(
                Level::Warn,
                "the total weight is too great for a full ring, so picks differ from nginx's",
            );
        }
        self.points = Ring::new(&members, self.ring);
        self.bound = self.max_load.map(|max_load| LoadBound::new(max_load, &members));
        self.members = members.len();
        self.rotation = Rotation::new(&members);
        Ok(())
    }

    fn pick(&mut self, request: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        let excluded = pool.excluded();
        let hash = request.hash_key().and_then(|key| self.hash(key));
        let owner = hash.and_then(|hash| self.owner(hash, &excluded));
        let Some(bound) = &self.bound else {
            return owner.or_else(|| self.rotation.next(&excluded));
        };
        let onward = hash.into_iter().flat_map(|hash| self.points.owners_from(hash).take(LONGEST_WALK));
        bound.pick(owner.into_iter().chain(onward), &mut self.rotation, pool, &excluded)
    }

    fn places(&self) -> Vec<i64> {
        self.rotation.places()
    }

    fn resume(&mut self, places: &[Option<i64>]) {
        self.rotation.resume(places);
    }
}

export!(Ketama: balance);
