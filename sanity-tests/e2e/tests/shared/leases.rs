//! A container that takes write leases on its own files must not block the driver. A plain `open` of a leased file
//! waits 45 s, until the kernel breaks the lease.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use sanity_tests::*;

/// A script that opens the files, becomes their owner, takes the leases and never releases them. It exits when its
/// standard input closes. It is in Perl because `F_SETLEASE` (1024) would need unsafe Rust.
const HOLDER: &str = r#"
    use Fcntl; $SIG{IO} = "IGNORE"; $| = 1;
    @files = map { open(my $file, "<", $_) or die "$_: $!"; $file } @ARGV;
    $< = $> = 1000;
    fcntl($_, 1024, F_WRLCK) or die "no lease: $!" for @files;
    print "held\n"; <STDIN>"#;

fn take_leases(containers: &[Files], paths: &[&str]) -> Child {
    // A container's files are reached through a descriptor of this process.
    let in_child =
        |path: std::path::PathBuf| path.to_string_lossy().replacen("self", &std::process::id().to_string(), 1);
    let paths = containers.iter().flat_map(|container| paths.iter().map(|path| in_child(container.path(path))));
    let mut command = Command::new("perl");
    let mut holder =
        command.args(["-e", HOLDER]).args(paths).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(holder.stdout.take().unwrap()).lines().next().is_some(), "cannot take the leases");
    holder
}

/// The number of leases that the kernel has not broken. It breaks a lease only after an `open` has waited for the whole
/// time. A broken lease is gone, or has become an active read lease.
fn leases_left(holder: &Child) -> usize {
    let descriptors = Files::new(format!("/proc/{}/fdinfo", holder.id())).tree();
    let is_kept = |line: &&str| line.contains("LEASE") && (line.contains("BREAKING") || line.contains("WRITE"));
    descriptors.values().flat_map(|text| text.lines()).filter(is_kept).count()
}

#[test]
fn write_leases_hold_up_nothing_across_a_driver_restart() {
    let rig = Rig::start(&[]);
    let names = ["s0", "s1", "s2", "s3"];
    let [tenant, neighbour] = [("leases", &names[..]), ("beside-leases", &["db"])]
        .map(|(prefix, names)| Namespace::with_objects(prefix, names));
    let pod = rig.pod(&tenant, "pod");
    let volumes = [0, 1, 2, 3].map(|n| {
        let key = json!({"path": "key", "content": format!("${{secret:{}/key}}", names[n])});
        let files = json!([key, {"path": "other", "content": names[n]}]).to_string();
        pod.volume(names[n], &[("files", &files), ("uid", "1000"), ("refresh", MODES[n % 2])])
    });
    volumes.iter().for_each(|volume| rig.publish(volume));
    let beside = rig.mount(&neighbour, "old", &[("secrets", "db")]);
    let containers = volumes.each_ref().map(|volume| rig.container(volume));
    let mut holder = take_leases(&containers, &["key", "other"]);
    assert_eq!(leases_left(&holder), 8);

    rig.restart();
    volumes.iter().chain([&beside]).for_each(|volume| rig.publish(volume));
    neighbour.put_both("db", "v2");
    beside.wait_for("secrets/db/key", "v2");
    assert_eq!(rig.mount(&neighbour, "new", &[("secrets", "db")]).text("secrets/db/key"), "v2");
    assert_eq!(leases_left(&holder), 8, "the driver has waited for a lease");

    for (name, volume) in names.iter().zip(&volumes) {
        tenant.put_both(name, "new");
        // Check the file's size, since opening the old file would make this test wait for the lease.
        eventually("the tenant's own rotation arrives", || volume.metadata("key").len() == 3);
    }
    rig.metrics().assert_no_critical_alert();
    volumes.iter().for_each(|volume| rig.unpublish(volume));
    assert_eq!(leases_left(&holder), 8, "the driver has waited for a lease");
    drop(holder.stdin.take());
    holder.wait().unwrap();
}
