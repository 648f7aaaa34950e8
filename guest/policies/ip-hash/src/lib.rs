//! The `ip-hash` balance policy.

use std::net::{IpAddr, SocketAddr};

use balancing::{Crc32, NGINX_HASH_TRIES, Rotation};
use paceline_policy::{Balance, Context, Member, Pool, Request, export};
use schemars::JsonSchema;
use serde::Deserialize;

// The constants of nginx's hash.
const SEED: u32 = 89;
const MULTIPLIER: u32 = 113;
const MODULUS: u32 = 6271;

#[derive(Deserialize, JsonSchema)]
struct IpHash {
    /// The running total of the weights: each member owns the numbers from the last total up to its own.
    #[serde(skip)]
    totals: Vec<u64>,
    #[serde(skip)]
    rotation: Rotation,
}

impl IpHash {
    fn candidates(&self, key: &[u8]) -> impl Iterator<Item = usize> {
        let (bytes, mut hash) = (significant_bytes(key), SEED);
        (0..NGINX_HASH_TRIES).map_while(move |_| {
            hash = bytes.iter().fold(hash, |hash, &byte| (hash * MULTIPLIER + u32::from(byte)) % MODULUS);
            let number = u64::from(hash).checked_rem(*self.totals.last()?)?;
            Some(self.totals.partition_point(|&total| total <= number))
        })
    }
}

/// An IPv4 client's /24 network, or all of an IPv6 address. A key that is no address counts whole.
fn significant_bytes(key: &[u8]) -> Vec<u8> {
    let text = str::from_utf8(key).unwrap_or_default();
    match text.parse().or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip())) {
        Ok(IpAddr::V4(address)) => address.octets()[..3].to_vec(),
        Ok(IpAddr::V6(address)) => address.octets().to_vec(),
        Err(_) => Crc32::of(key).value().to_le_bytes().to_vec(),
    }
}

impl Balance for IpHash {
    fn set_members(&mut self, members: Vec<Member>, _: &mut Context) -> Result<(), String> {
        let mut total = 0;
        for member in &members {
            total += u64::from(member.weight);
            self.totals.push(total);
        }
        self.rotation = Rotation::new(&members);
        Ok(())
    }

    fn pick(&mut self, request: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        let excluded = pool.excluded();
        let hashed =
            request.hash_key().and_then(|key| self.candidates(key).find(|&index| !excluded.contains(index)));
        hashed.or_else(|| self.rotation.next(&excluded))
    }

    fn places(&self) -> Vec<i64> {
        self.rotation.places()
    }

    fn resume(&mut self, places: &[Option<i64>]) {
        self.rotation.resume(places);
    }
}

export!(IpHash: balance);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_and_the_last_byte_of_an_ipv4_address_do_not_count() {
        assert_eq!(significant_bytes(b"192.0.2.77:4000"), [192, 0, 2]);
        assert_eq!(significant_bytes(b"[2001:db8::1]:4000"), significant_bytes(b"2001:db8:0::1"));
        assert_ne!(significant_bytes(b"2001:db8::1"), significant_bytes(b"2001:db8::2"));
    }

    #[test]
    fn keys_that_are_no_addresses_still_differ() {
        assert_ne!(significant_bytes(b"shop/web"), significant_bytes(b"shop/\xff"));
    }
}
