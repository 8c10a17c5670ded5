//! Every limit on queues, users and applications, as functions that read the ledger.
//!
//! The arithmetic follows YARN's CapacityScheduler. A check that fails returns the typed reason
//! that users are shown.

pub mod apps;
pub mod asks;
pub mod fair_shares;
pub mod growth;
pub mod placement;
pub mod possible;
pub mod queues;
pub mod quotas;
pub mod scale;
pub mod users;
