//! Sends a signal to the main process of a container, and never to any other process.

use std::io;
use std::time::{Duration, Instant};

use downward_csi_model::pod::reload::Signal;
use jiff::Timestamp;
use rustix::io::Errno;
use rustix::process::{self as kernel, Pid, PidfdFlags, pidfd_open, pidfd_send_signal};

use super::process::{Process, Stat, uptime};
use super::scan::{Name, ProcessScan, Processes};

/// The tolerance for comparing start times. A pod's status reports when a container started only to the second, and
/// uses a different clock from the kernel's process times.
const START_SLACK: Duration = Duration::from_secs(2);

/// The running container to signal, as its pod's status describes it.
pub struct Addressee {
    pub name: Name,
    pub id: String,
    pub started_at: Timestamp,
    /// The device number of the tmpfs that has changed. The container is signalled only if it has this tmpfs mounted.
    pub device: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Sent,
    /// No signal was needed. The process started after the change, so it cannot have read the old files.
    Needless,
    /// The container has no main process on this node. It may have exited.
    NoProcess,
}

fn number(signal: Signal) -> kernel::Signal {
    match signal {
        Signal::Hup => kernel::Signal::HUP,
        Signal::Usr1 => kernel::Signal::USR1,
        Signal::Usr2 => kernel::Signal::USR2,
    }
}

impl Processes {
    /// Sends `signal` to the container's main process, unless that process started after `changed`, which is the time
    /// by which the change was complete.
    pub fn signal(&self, scan: &ProcessScan, to: &Addressee, signal: Signal, changed: Instant) -> io::Result<Delivery> {
        let Some((process, stat)) = self.main_process(scan, to)? else { return Ok(Delivery::NoProcess) };
        // Read this before the process's age, so that a delay between the two can only make the process seem older.
        let since_change = changed.elapsed();
        // The margin allows for rounding: the kernel reports both the uptime and the start time in hundredths of a
        // second.
        if self.age(&stat)? + Duration::from_millis(50) < since_change {
            return Ok(Delivery::Needless);
        }
        let pid = Pid::from_raw(process.pid).ok_or(Errno::INVAL)?;
        let sent = pidfd_open(pid, PidfdFlags::empty()).map_err(io::Error::from).and_then(|pidfd| {
            // The PID may have been reused before the pidfd was opened, so check the process again. From now on, the
            // pidfd always refers to the same process.
            let is_same = process.stat()?.is_some_and(|now| now.started == stat.started);
            if !is_same || !process.container_ids()?.contains(&to.id) {
                return Err(Errno::SRCH.into());
            }
            Ok(pidfd_send_signal(pidfd, number(signal))?)
        });
        match sent {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => Ok(Delivery::NoProcess),
            other => other.map(|()| Delivery::Sent),
        }
    }

    pub(super) fn main_process(&self, scan: &ProcessScan, to: &Addressee) -> io::Result<Option<(Process, Stat)>> {
        let instances: Vec<_> = scan.instances(&to.name, Some(&to.id)).filter(|it| it.has_id(&to.id)).collect();
        let mut mounts = instances.iter().filter(|it| it.name.is_some()).flat_map(|it| &it.mounts);
        if !mounts.any(|mount| mount.device == to.device) {
            return Ok(None);
        }
        let mut running = Vec::new();
        for process in instances.iter().flat_map(|instance| &instance.processes) {
            running.extend(process.stat()?.map(|stat| (process.clone(), stat)));
        }
        let earliest = running.into_iter().min_by_key(|(process, stat)| (stat.started, process.pid));
        let Some((process, stat)) = earliest else { return Ok(None) };
        if process.is_init()? {
            return Ok(Some((process, stat)));
        }
        // In a shared PID namespace, other processes can briefly outlive the main process, and one of them is then the
        // oldest. Two checks rule them out: a child of the main process is not a session leader, and a command from
        // `kubectl exec` is younger than the container.
        let container_age = Duration::try_from(Timestamp::now().duration_since(to.started_at)).unwrap_or_default();
        let is_main = stat.session == process.pid && self.age(&stat)? + START_SLACK >= container_age;
        Ok(is_main.then_some((process, stat)))
    }

    fn age(&self, stat: &Stat) -> io::Result<Duration> {
        Ok(uptime(&self.proc)?.saturating_sub(stat.started))
    }
}
