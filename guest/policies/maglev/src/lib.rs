//! The `maglev` balance policy.

mod table;

use balancing::{LoadBound, Rotation, usable_by_hash};
use paceline_policy::{Balance, Context, Excluded, Member, Pool, Request, Slot, export};
use schemars::JsonSchema;
use serde::Deserialize;

const LARGEST_TABLE: u32 = 1_000_003;
/// Bounds a pick's work when nearly all of the table is excluded or full.
const LONGEST_WALK: usize = 2048;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Maglev {
    /// A prime, up to 1000003, and best a hundred times the members or more. Changing it moves every key.
    table_size: u32,
    /// The most calls in flight on a member, as a multiple of its share by weight: 1 or more, such as 1.25.
    /// The keys of a full member go to the next. With none, there is no bound.
    max_load: Option<f64>,
    #[serde(skip)]
    bound: Option<LoadBound>,
    #[serde(skip)]
    table: Vec<u32>,
    #[serde(skip)]
    members: usize,
    #[serde(skip)]
    rotation: Rotation,
}

impl Default for Maglev {
    fn default() -> Self {
        Self {
            table_size: 65_537,
            max_load: None,
            bound: None,
            table: Vec::new(),
            members: 0,
            rotation: Rotation::default(),
        }
    }
}

impl Maglev {
    fn owner(&self, hash: u64, excluded: &Excluded) -> Option<usize> {
        owners_from(&self.table, hash)
            .find(|&index| !excluded.contains(index))
            .or_else(|| usable_by_hash(hash as u32, self.members, excluded))
    }
}

/// The owners of the slots from that of `hash` on. Neighbouring slots have unrelated owners, so the keys of a
/// member that is excluded or full spread over all the others.
fn owners_from(table: &[u32], hash: u64) -> impl Iterator<Item = usize> {
    let (before, rest) = table.split_at(hash.checked_rem(table.len() as u64).unwrap_or(0) as usize);
    rest.iter().chain(before).take(LONGEST_WALK).map(|&owner| owner as usize)
}

fn is_prime(number: u32) -> bool {
    number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

impl Balance for Maglev {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        self.max_load.map_or(Ok(()), LoadBound::check)?;
        let size = self.table_size;
        match (size..=LARGEST_TABLE).find(|&size| is_prime(size)) {
            Some(prime) if prime == size => Ok(()),
            Some(prime) => Err(format!("table_size must be a prime, such as {prime}, not {size}")),
            None => Err(format!("table_size must be at most {LARGEST_TABLE}, not {size}")),
        }
    }

    fn set_members(&mut self, members: Vec<Member>, _: &mut Context) -> Result<(), String> {
        if members.len() > self.table_size as usize {
            return Err(format!(
                "table_size = {} is too small for {} members",
                self.table_size,
                members.len()
            ));
        }
        self.table = table::fill(&members, self.table_size);
        self.bound = self.max_load.map(|max_load| LoadBound::new(max_load, &members));
        self.members = members.len();
        self.rotation = Rotation::new(&members);
        Ok(())
    }

    fn pick(&mut self, request: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        let excluded = pool.excluded();
        let hash = request.hash_key().map(table::hash);
        let owner = hash.and_then(|hash| self.owner(hash, &excluded));
        let Some(bound) = &self.bound else {
            return owner.or_else(|| self.rotation.next(&excluded));
        };
        let onward = hash.into_iter().flat_map(|hash| owners_from(&self.table, hash));
        bound.pick(owner.into_iter().chain(onward), &mut self.rotation, pool, &excluded)
    }

    fn places(&self) -> Vec<i64> {
        self.rotation.places()
    }

    fn resume(&mut self, places: &[Option<i64>]) {
        self.rotation.resume(places);
    }
}

export!(Maglev: balance);

#[cfg(test)]
mod tests {
    use paceline_policy::testing;

    use super::*;

    #[test]
    fn a_table_size_that_is_no_prime_is_refused_with_one_that_is() {
        let error = |size: u32| testing::balance::<Maglev>(&format!(r#"{{"table_size":{size}}}"#)).err();
        assert_eq!(error(1000).unwrap(), "table_size must be a prime, such as 1009, not 1000");
        assert_eq!(error(0).unwrap(), "table_size must be a prime, such as 2, not 0");
        assert_eq!(error(u32::MAX).unwrap(), "table_size must be at most 1000003, not 4294967295");
        assert_eq!(error(LARGEST_TABLE), None);
    }
}
