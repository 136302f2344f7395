//! `downward-csi status`: shows each rotation, with its workloads in order and the reason why each waits.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use downward_csi_api::Permission;
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::args::{self, ConnectionArgs, Format, Retry};
use crate::rotations::output::{self, Style};
use crate::rotations::{Rotations, Summary};
use crate::screen::Screen;
use crate::spelling;
use crate::terminal::print;

/// How often `--watch` redraws, and the shortest time between two of its reads.
const TICK: Duration = Duration::from_secs(1);
/// The longest time between two reads of `--watch`.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 1 if a rotation is halted, 2 if the command could not run, and otherwise 0."
)]
pub struct Args {
    /// Secrets or ConfigMaps, such as secret/db or cm/settings [default: all that have a rotation]
    #[arg(value_name = "KIND/NAME")]
    objects: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// Keep showing the progress until interrupted
    #[arg(short, long)]
    watch: bool,
    /// The output format
    #[arg(short, long, default_value = "table", ignore_case = true)]
    output: Format,
}

/// The Rotations that the user has asked about, and how to show them.
struct Query<'a> {
    rotations: Rotations<'a>,
    objects: Vec<ObjectName>,
    format: Format,
}

pub fn run(args: &Args) -> ExitCode {
    args::exit_status(async {
        let objects = args::rotated_objects(&args.objects)?;
        let (api, namespace) = args.connection.connect(args.all_namespaces, Retry::Yes).await?;
        let rotations = Rotations { api: &api, namespace: namespace.as_deref() };
        let query = Query { rotations, objects, format: args.output };
        let summaries = query.first_read().await?;
        if args.watch {
            return query.watch(summaries).await;
        }
        let text = || query.text(&summaries, Some(Timestamp::now()));
        print(&match (args.output, Screen::open()) {
            (Format::Json, _) => serde_json::to_string_pretty(&output::json(&summaries))? + "\n",
            (Format::Table, Some(screen)) => screen.wrap(&text()).join("\n") + "\n",
            (Format::Table, None) => text(),
        })?;
        Ok(summaries.iter().any(Summary::is_halted).into())
    })
}

impl Query<'_> {
    /// Reads the Rotations, and fails on a misspelt name. Otherwise a typo would look like an object that is not
    /// halted.
    async fn first_read(&self) -> anyhow::Result<Vec<Summary>> {
        self.rotations.require_resource().await?;
        let summaries = self.rotations.read(&self.objects).await?;
        for object in self.without_rotation(&summaries) {
            let (name, known) = (object.short(), self.rotations.objects().await);
            match self.rotations.namespace {
                Some(namespace) => spelling::require_object(self.rotations.api, namespace, object, known).await?,
                None => ensure!(
                    known.contains(&name),
                    "no namespace has a rotation of {name}.{}",
                    spelling::suggestion(&name, &known)
                ),
            }
        }
        Ok(summaries)
    }

    fn without_rotation(&self, summaries: &[Summary]) -> impl Iterator<Item = &ObjectName> {
        self.objects.iter().filter(|object| summaries.iter().all(|summary| summary.object != **object))
    }

    fn style(&self, now: Option<Timestamp>) -> Style {
        Style { namespaces: self.rotations.namespace.is_none(), details: !self.objects.is_empty(), now }
    }

    fn text(&self, summaries: &[Summary], now: Option<Timestamp>) -> String {
        let mut text = if summaries.is_empty() { String::new() } else { output::text(summaries, self.style(now)) };
        for object in self.without_rotation(summaries) {
            text += &format!(
                "{} has no rotation: no pod with automatic rollouts has an old value of it.\n",
                object.short()
            );
        }
        match self.rotations.namespace {
            _ if !text.is_empty() => text,
            Some(namespace) => format!("There is no rotation in the namespace {namespace}.\n"),
            None => "There is no rotation in any namespace.\n".to_owned(),
        }
    }

    /// Keeps printing the status until the output is closed or the user loses the permission to read Rotations. Other
    /// read errors are shown and retried.
    async fn watch(&self, mut summaries: Vec<Summary>) -> anyhow::Result<u8> {
        let mut screen = Screen::open().filter(|_| self.format == Format::Table);
        let (mut printed, mut last_warning, mut next_read) = (None, String::new(), Instant::now());
        loop {
            let shown = match &mut screen {
                Some(screen) => {
                    screen.redraw(&format!("{last_warning}{}", self.text(&summaries, Some(Timestamp::now()))))
                }
                None => self.print_changes(printed.replace(summaries.clone()).as_deref(), &summaries),
            };
            match shown {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                shown => shown?,
            }
            tokio::time::sleep(TICK).await;
            let started = Instant::now();
            if started < next_read {
                continue;
            }
            match self.rotations.read(&self.objects).await {
                Ok(read) => (summaries, last_warning) = (read, String::new()),
                Err(error) if error.is::<Permission>() => return Err(error),
                Err(error) => {
                    let warning = format!("warning: the status is out of date: {error:#}\n");
                    if screen.is_none() && warning != last_warning {
                        eprint!("{warning}");
                    }
                    last_warning = warning;
                }
            }
            // A list of a whole cluster's Rotations can be large, so a slow read is repeated less often.
            next_read = started + (started.elapsed() * 10).min(LONGEST_PAUSE);
        }
        Ok(summaries.iter().any(Summary::is_halted).into())
    }

    /// Prints everything the first time, and then only what has changed. JSON is one whole document on each line.
    fn print_changes(&self, before: Option<&[Summary]>, after: &[Summary]) -> io::Result<()> {
        let text = match (self.format, before) {
            _ if before == Some(after) => return Ok(()),
            (Format::Json, _) => format!("{}\n", output::json(after)),
            (Format::Table, None) => self.text(after, None),
            (Format::Table, Some(before)) => {
                let (lines, now) = (output::changes(before, after, self.style(None)), Timestamp::now());
                lines.iter().map(|line| format!("{now:.0}  {line}\n")).collect()
            }
        };
        io::stdout().write_all(text.as_bytes())
    }
}
