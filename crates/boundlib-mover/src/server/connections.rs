//! The limits on open connections, which hold before anyone has said who they are.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};

use crate::transfer::lock;
use crate::{Config, Error, ErrorKind, Result};

pub(super) struct Connections {
    /// Each open connection holds a clone of its origin's value.
    open: Mutex<HashMap<IpAddr, Arc<()>>>,
    total_max: usize,
    each_max: usize,
}

/// One IPv6 host can use any address of its network.
fn origin(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Connections {
    pub fn new(config: &Config) -> Connections {
        let (total_max, each_max) = (config.max_connections, config.max_connections_per_address);
        Connections { open: Mutex::default(), total_max, each_max }
    }

    /// Counts a connection until the permit is dropped.
    pub fn permit(&self, from: IpAddr) -> Result<Arc<()>> {
        let count = |permits: &Arc<()>| Arc::strong_count(permits) - 1;
        let mut open = lock(&self.open);
        open.retain(|_, permits| count(permits) > 0);
        if open.values().map(count).sum::<usize>() >= self.total_max {
            return Err(Error::new(ErrorKind::Busy, "the server has max_connections open"));
        }
        let permits = open.entry(origin(from)).or_default();
        if count(permits) >= self.each_max {
            return Err(Error::new(ErrorKind::Busy, "this address has max_connections_per_address open"));
        }
        Ok(permits.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_origin_leaves_room_for_the_others() {
        let config = Config { max_connections: 3, max_connections_per_address: 1, ..Config::default() };
        let connections = Connections::new(&config);
        let permit = |address: &str| connections.permit(address.parse().unwrap());
        let held = ["192.0.2.1", "2001:db8::1"].map(|address| permit(address).unwrap());
        for same in ["192.0.2.1", "::ffff:192.0.2.1", "2001:db8::2"] {
            assert!(permit(same).unwrap_err().to_string().contains("per_address"), "{same}");
        }
        let _third = permit("2001:db8:0:1::1").unwrap();
        assert!(permit("192.0.2.2").unwrap_err().to_string().contains("max_connections open"));
        drop(held);
        permit("192.0.2.1").unwrap();
    }
}
