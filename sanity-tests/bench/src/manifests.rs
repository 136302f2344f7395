//! The time that `check` and `convert` take for the manifests of 100 applications, and of 1,000.

use std::process::Command;
use std::time::Instant;

use sanity_tests::{Ran, Rig, node};

use crate::table::{Figure, Table};

const TRIALS: usize = 10;
/// One application's manifests. `APP` stands for its name, and `SETTINGS` for the lines of its configuration file.
const APPLICATION: &str = include_str!("application.yaml");

pub fn run(table: &mut Table) {
    let [few, many] = [100, 1000].map(measure);
    for ((work, few), (_, many)) in few.into_iter().zip(many) {
        table.row(work, few).beside(&many);
    }
}

fn measure(count: usize) -> [(&'static str, Figure); 4] {
    let mut random = fastrand::Rng::with_seed(1);
    let application = |number| {
        let settings =
            Vec::from_iter((0..random.usize(1..100)).map(|line| format!("option{line} = {}", random.u32(..))));
        APPLICATION.replace("APP", &format!("app-{number}")).replace("SETTINGS", &settings.join("\n    "))
    };
    let path = node::state().join("manifests.yaml");
    std::fs::write(&path, String::from_iter((0..count).map(application))).expect("write the manifests");
    let size = Figure::kib(path.metadata().expect("find the manifests").len());
    // Each run must print `expected` once for each application.
    let time = |arguments: &str, expected: Option<&str>| {
        Figure::times((0..TRIALS).map(|_| {
            let began = Instant::now();
            let ran = Ran::of(Command::new(Rig::binary()).args(arguments.split(' ')).arg(&path));
            let time = began.elapsed();
            let out = ran.exits(0).out;
            assert!(expected.is_none_or(|text| out.matches(text).count() == count), "{arguments} printed {out}");
            time
        }))
    };
    [
        ("the size of the manifests", size),
        ("`check`", time("check", None)),
        ("`check --rbac`", time("check --rbac", Some("kind: RoleBinding"))),
        ("`convert`", time("convert", Some("from: tls"))),
    ]
}
