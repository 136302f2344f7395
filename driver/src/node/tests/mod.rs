//! Tests of the workers with an in-memory API server and store, on a paused clock. They do not need root.

mod batches;
mod built_in;
mod facts;
mod holders;
mod neighbours;
mod phases;
mod rig;
mod staleness;
mod store;
mod variables;
