//! The public values of recovery: what goes in, and what comes out.

mod messages;
mod notice;
mod objects;
mod record;
mod settings;
mod wait;

pub use messages::*;
pub use notice::*;
pub use objects::*;
pub use record::*;
pub use settings::*;
pub use wait::*;
