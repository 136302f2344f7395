//! End-to-end tests that disturb no other, and so run in parallel on one cluster.
#![cfg(test)]

mod operator;
