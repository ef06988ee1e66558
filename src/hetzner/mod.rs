//! The Hetzner Cloud API. Its wire types stay in here; callers get the types of `model::cloud`.

mod actions;
mod budget;
mod error;
mod mask;
mod placement;
mod project;
mod servers;
mod token;
mod transport;
mod wire;

pub use actions::Actions;
pub use budget::Priority;
pub use error::{HetznerError, Remedy};
pub use placement::Placement;
pub use servers::NewServer;
pub use token::ApiToken;
pub use transport::{Hetzner, HetznerConfig};
