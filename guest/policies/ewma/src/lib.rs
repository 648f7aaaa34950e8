//! The `ewma` balance policy. The host measures latency, and counts a failure as slow.

use balancing::nth_usable;
use paceline_policy::{Balance, Context, Load, Member, Pool, Request, Slot, Span, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Ewma {
    /// While a member is idle, its latency shrinks by a factor of e in this time, so it is tried again.
    decay: Span,
    /// The latency assumed of a member whose first call has not ended.
    default_latency: Span,
    #[serde(skip)]
    weights: Vec<u32>,
}

impl Default for Ewma {
    fn default() -> Self {
        Self { decay: Span::from_secs(10), default_latency: Span::from_secs(1), weights: Vec::new() }
    }
}

impl Ewma {
    fn cost(&self, index: usize, load: Load) -> f64 {
        let latency = match load.in_flight {
            0 => load.latency.as_secs_f64() * (-load.age.as_secs_f64() / self.decay.as_secs_f64()).exp(),
            _ if load.latency.is_zero() => self.default_latency.as_secs_f64(),
            // Silence from a busy member is no good news, so nothing fades.
            _ => load.latency.as_secs_f64(),
        };
        latency * (f64::from(load.in_flight) + 1.0) / f64::from(self.weights[index])
    }
}

impl Balance for Ewma {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        for (name, span) in [("decay", self.decay), ("default_latency", self.default_latency)] {
            if span.is_zero() {
                return Err(format!("{name} must be longer than 0s"));
            }
        }
        Ok(())
    }

    fn set_members(&mut self, members: Vec<Member>, _: &mut Context) -> Result<(), String> {
        self.weights = members.iter().map(|member| member.weight).collect();
        Ok(())
    }

    fn pick(&mut self, _: &Request, pool: &Pool, cx: &mut Context) -> Option<usize> {
        let excluded = pool.excluded();
        let usable = self.weights.len().saturating_sub(excluded.len()) as u64;
        if usable < 2 {
            return (usable == 1).then(|| nth_usable(0, &excluded));
        }
        // One draw names an ordered pair of different members.
        let pair = cx.random_below(usable * (usable - 1));
        let (first, gap) = (pair % usable, pair / usable + 1);
        let [one, other] = [first, (first + gap) % usable].map(|rank| nth_usable(rank as usize, &excluded));
        Some(if self.cost(other, pool.load(other)) < self.cost(one, pool.load(one)) { other } else { one })
    }
}

export!(Ewma: balance);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{START, span};

    use super::*;

    fn load(in_flight: u32, latency: &str, age: &str) -> Load {
        Load { in_flight, latency: span(latency), age: span(age) }
    }

    fn winner(one: Load, other: Load) -> Option<usize> {
        let mut pool = Pool::fake(2);
        (*pool.load_mut(0), *pool.load_mut(1)) = (one, other);
        Ewma { weights: vec![1, 1], ..Ewma::default() }.pick(
            &Request::new(START),
            &pool,
            &mut Context::fake(),
        )
    }

    #[test]
    fn a_fast_member_wins_until_its_queue_outweighs_its_speed() {
        assert_eq!(winner(load(8, "10ms", "0s"), load(0, "100ms", "0s")), Some(0));
        assert_eq!(winner(load(10, "10ms", "0s"), load(0, "100ms", "0s")), Some(1));
    }

    #[test]
    fn an_idle_member_is_tried_again_and_a_hung_one_is_not() {
        assert_eq!(winner(load(0, "10ms", "0s"), load(0, "100ms", "30s")), Some(1));
        assert_eq!(winner(load(0, "10ms", "0s"), load(1, "100ms", "30s")), Some(0));
    }

    #[test]
    fn a_new_member_gets_one_call_and_then_has_to_answer() {
        assert_eq!(winner(load(0, "10ms", "0s"), Load::default()), Some(1));
        assert_eq!(winner(load(5, "10ms", "0s"), Load { in_flight: 1, ..Load::default() }), Some(0));
    }
}
