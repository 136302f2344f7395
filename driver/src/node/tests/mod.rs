//! The workers against an API server and a store in memory, on a paused clock. None of this needs root.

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
