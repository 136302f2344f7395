//! The top level of the driver: how it starts, what it takes over from its previous run, and the calls that it answers.

mod abandoned;
mod config;
mod resume;
mod standby;
#[cfg(test)]
mod tests;
mod volumes;

pub use self::config::Config;
pub use self::standby::Standby;
pub use self::volumes::Volumes;
