//! The sender and the receiver, which are the same whichever end is the client.
//!
//! They work in batches. The sender offers entries, the receiver answers with a plan, chunks flow over
//! all the streams, the sender seals the batch, and the receiver makes it durable and gives its verdicts.
//! Outside the flow of chunks, only the first stream speaks.

mod account;
mod incoming;
mod library;
mod outgoing;
mod receive;
mod send;
#[cfg(test)]
mod tests;
mod workers;

use std::sync::Arc;

pub(crate) use account::Account;
pub(crate) use receive::receive;
pub(crate) use send::send;
pub(crate) use workers::lock;

use crate::files::SharedStorage;
use crate::net::{Link, Terms, Throttle};
use crate::protocol::Settings;

/// One end of one attempt at a copy.
pub(crate) struct Job<'a> {
    pub settings: &'a Settings,
    pub terms: Terms,
    pub shared: Option<SharedStorage>,
    pub account: &'a Account,
}

impl Job<'_> {
    /// Puts the streams under the job's terms, with the rate limit if this end sends.
    fn take_over(&mut self, links: &mut [Link], is_sender: bool) {
        self.terms.throttle =
            self.settings.limit.filter(|_| is_sender).map(|limit| Arc::new(Throttle::new(limit)));
        self.terms.traffic = self.account.traffic.clone();
        links.iter_mut().for_each(|link| link.set_terms(&self.terms));
        self.account.begin_attempt();
    }
}
