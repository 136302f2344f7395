//! What a swap costs systemd, which reads the node's mount table again whenever it changes. `make qemu` runs this.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use nix::mount::{MsFlags, mount, umount};
use sanity_tests::{Files, Pod, PodSpec, eventually, node};

use crate::observe::cpu_time;
use crate::rotation::{SMALL, Secret};
use crate::site::{Route, Site};
use crate::table::{Figure, Table};

const SYSTEMD: u32 = 1;
const PODS: usize = 4;
const VOLUMES_PER_POD: usize = 25;
const TRIALS: usize = 5;

pub fn run(table: &mut Table) {
    let first = fs::read_to_string("/proc/1/comm").expect("read a file in /proc");
    assert_eq!(first.trim(), "systemd", "this part needs systemd as the first process: run `make qemu`");
    let [swapped, live] = ["onRestart", "live"].map(|mode| Site::new(Route::Adopted(mode)));
    let [mut one, mut in_place] = [&swapped, &live].map(|site| Volumes::start(site, "one", 1, 1));
    let mut many = Volumes::start(&swapped, "many", PODS, VOLUMES_PER_POD);
    eprintln!("    the node has {} mounts", sanity_tests::mounts(SYSTEMD, "/").len());

    table.row("one volume under `onRestart`", one.rotations()).beside(&ordinary_mounts(1));
    table.row("100 volumes under `onRestart`", many.rotations()).beside(&ordinary_mounts(PODS * VOLUMES_PER_POD));
    table.row("one volume under `live`", in_place.rotations());
}

/// Adopted volumes of one Secret.
struct Volumes<'a> {
    secret: Secret<'a>,
    directories: Vec<Files>,
}

impl<'a> Volumes<'a> {
    fn start(site: &'a Site, name: &str, pods: usize, per_pod: usize) -> Self {
        let secret = Secret::new(&site.namespace, name, SMALL);
        let names = Vec::from_iter((0..per_pod).map(|n| format!("v{n}")));
        let add = |spec: PodSpec, volume: &String| site.add_volume(spec, volume, name);
        let start = |n| site.namespace.run(&names.iter().fold(site.pod(&format!("{name}-{n}")), add));
        let directories = |pod: Pod| Vec::from_iter(names.iter().map(|volume| site.directory(&pod, volume, &secret)));
        Self { directories: (0..pods).map(start).flat_map(directories).collect(), secret }
    }

    fn rotations(&mut self) -> Figure {
        Figure::times((0..TRIALS).map(|_| {
            cost_of(|| {
                self.secret.write(SMALL);
                self.secret.arrival(&self.directories);
            })
        }))
    }
}

/// Measures ordinary bind mounts that are made in quick succession. Unmounting them is not counted.
fn ordinary_mounts(count: usize) -> Figure {
    let paths = Vec::from_iter((0..count).map(|n| node::state().join(format!("ordinary-mounts/{n}"))));
    paths.iter().try_for_each(fs::create_dir_all).expect("make directories");
    let bind = |path| mount(Some(path), path, None::<&str>, MsFlags::MS_BIND, None::<&str>);
    Figure::times((0..TRIALS).map(|_| {
        let cost = cost_of(|| paths.iter().try_for_each(bind).expect("mount"));
        paths.iter().try_for_each(umount).expect("unmount");
        cost
    }))
}

fn cost_of(work: impl FnOnce()) -> Duration {
    let before = cpu_time_at_rest();
    work();
    cpu_time_at_rest() - before
}

/// Returns systemd's CPU time once it is idle. After a burst of changes, systemd ignores the mount table for up to a
/// second, so it must be idle for longer than that.
fn cpu_time_at_rest() -> Duration {
    eventually("systemd is at rest", || {
        let before = cpu_time(SYSTEMD);
        sleep(Duration::from_millis(1500));
        Some(before).filter(|before| *before == cpu_time(SYSTEMD))
    })
}
