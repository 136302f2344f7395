//! The driver as a whole: how it starts, what it takes over from its last run, and the calls that it answers.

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
