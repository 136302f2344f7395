//! What an operator sees of the driver: the chart, Events, `inspect`, metrics and logs.

mod chart;
mod describe;
mod inspect;
mod telemetry;
