//! Everything that speaks to the API server.

pub(crate) mod api;
pub(crate) mod config;
pub(crate) mod events;
pub(crate) mod keys;
pub(crate) mod requests;
pub(crate) mod slim;
pub(crate) mod watch;
