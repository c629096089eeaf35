//! The public values: what goes into the engine, and what comes out.

mod action;
mod attributes;
mod cloud;
mod event;
mod incident;
mod input;
mod names;
mod notice;
mod objects;
mod policy;
mod status;
mod text;
mod time;
mod wait;

pub use action::*;
pub use attributes::{Attributes, PublishOptions};
pub use cloud::*;
pub use event::*;
pub use incident::*;
pub use input::{Input, ObjectKind};
pub use names::*;
pub use notice::*;
pub use objects::*;
pub use policy::*;
pub use text::Text;
pub use time::Time;
pub use wait::*;

pub(crate) use status::REPAIRING;
