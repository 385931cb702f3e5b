//! Attaches the hooks, drains them, and takes them off while they cost too much or have no target.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::Result;
use holdup_capture::sched::{Scheduler, SchedulerOptions};
use holdup_capture::{Target, now};
use holdup_model::{Nanos, Pid, Timestamp};

use super::WatchOptions;
use super::limiter::Limiter;
use super::worker::{Message, Worker};
use crate::live::{Collector, Stop, descendants, process};
use crate::notice;

/// How often the target is looked for while the hooks are off.
const TICK: Duration = Duration::from_millis(50);
/// How often the loss is passed on, and processes that have ended are struck off.
const HOUSEKEEPING: Nanos = Nanos::from_millis(500);

pub struct Watch {
    target: Target,
    options: SchedulerOptions,
    limit: f64,
    limiter: Limiter,
    scheduler: Option<Scheduler>,
    /// The id of the cgroup that the hooks trace, or last traced.
    cgroup: Option<u64>,
    /// The hooks stay off until then.
    resume: Timestamp,
    tidied: Timestamp,
    worker: Worker,
}

impl Watch {
    pub fn start(
        target: &Target,
        mut options: SchedulerOptions,
        watch: WatchOptions,
    ) -> Result<Self> {
        // The engine times its hooks, and leaves the verdict to the limiter.
        let limit = options.engine.max_overhead.replace(f64::INFINITY).unwrap_or(100.0);
        let mut watch = Self {
            target: target.clone(),
            options,
            limit,
            limiter: Limiter::new(limit, watch.every),
            scheduler: None,
            cgroup: None,
            resume: Timestamp(0),
            tidied: now(),
            worker: Worker::spawn(watch)?,
        };
        if let Err(error) = watch.attach() {
            watch.finish();
            return Err(error);
        }
        Ok(watch)
    }

    /// Writes the last period's table, and whatever else still waits.
    pub fn finish(self) {
        drop(self.scheduler);
        self.worker.finish();
    }

    /// A cgroup that is removed and made again, as systemd does at a restart, has a new id.
    fn present_cgroup(&self) -> Option<u64> {
        let Target::Cgroup(folder) = &self.target else { return None };
        folder.metadata().ok().map(|found| found.ino())
    }

    fn attach(&mut self) -> Result<()> {
        self.cgroup = self.present_cgroup();
        let children = match &self.target {
            Target::Processes(pids) => descendants(pids),
            _ => Vec::new(),
        };
        let mut scheduler = Scheduler::start(&self.target, &children, self.options)?;
        if let Target::Launched(pid) = self.target {
            self.target = Target::Processes(vec![pid]);
        }
        scheduler.use_epochs();
        self.limiter.begin(scheduler.cost());
        self.worker.send(Message::Begin(scheduler.origin()));
        self.scheduler = Some(scheduler);
        Ok(())
    }

    fn detach(&mut self) -> Result<()> {
        let Some(mut scheduler) = self.scheduler.take() else { return Ok(()) };
        let stopped = scheduler.stop();
        self.worker.send_batch(&mut scheduler);
        self.worker.send(Message::Loss(scheduler.finish()));
        self.worker.send(Message::End);
        Ok(stopped?)
    }

    fn pause(&mut self, because: impl std::fmt::Display) {
        let pause = self.limiter.pause();
        self.resume = now() + pause;
        notice(format_args!("{because}; trying again in {pause}"));
    }

    fn collect_attached(&mut self) -> Result<()> {
        let Some(scheduler) = &mut self.scheduler else { return Ok(()) };
        scheduler.drain();
        self.worker.send_batch(scheduler);
        let overrun = self.limiter.is_due(now()).then(|| self.limiter.overrun(scheduler.cost()));
        if let Some(percent) = overrun.flatten() {
            self.detach()?;
            let limit = self.limit;
            self.pause(format_args!(
                "paused: the overhead was {percent:.1}%, and --max-overhead is {limit}%"
            ));
        } else if self.cgroup.is_some() && self.present_cgroup() != self.cgroup {
            self.detach()?;
            notice("the cgroup has been removed; waiting for it to come back");
        }
        Ok(())
    }

    fn collect_detached(&mut self) {
        self.worker.send(Message::Tick(now()));
        let lacks_cgroup =
            matches!(self.target, Target::Cgroup(_)) && self.present_cgroup().is_none();
        if now() < self.resume || lacks_cgroup {
            return;
        }
        match self.attach() {
            Ok(()) => notice("tracing again"),
            Err(error) => self.pause(format_args!("cannot trace: {error:#}")),
        }
    }

    fn tidy(&mut self) {
        self.tidied = now();
        if let Some(scheduler) = &self.scheduler {
            self.worker.send(Message::Loss(scheduler.loss()));
        }
        // Over weeks an id is given out again, and the next stint must not take a stranger for a target.
        match &mut self.target {
            Target::Processes(pids) => pids.retain(|&Pid(id)| process(id).is_ok()),
            Target::Threads(tids) => {
                tids.retain(|tid| std::path::Path::new(&format!("/proc/{tid}")).exists())
            }
            _ => {}
        }
    }
}

impl Collector for Watch {
    fn wait_for(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        let attached = self.scheduler.as_ref().map(Scheduler::pause);
        attached.map_or((None, TICK), |(source, tick)| (Some(source), tick))
    }

    fn collect(&mut self) -> Result<Option<Stop>> {
        if now() - self.tidied >= HOUSEKEEPING {
            self.tidy();
        }
        match self.scheduler {
            Some(_) => self.collect_attached()?,
            None => self.collect_detached(),
        }
        Ok(self.worker.has_failed().then_some(Stop::Failed))
    }

    fn stop(&mut self) -> Result<()> {
        self.detach()
    }

    fn progress(&self) -> String {
        self.scheduler.as_ref().map_or_else(|| "paused".into(), Scheduler::progress)
    }
}
