//! Power cuts and killed writers at every write, flush and resize of a random workload.

use std::sync::{Arc, Mutex};

use boundlib::{Library, Mode};
use boundlib_io::sim::SimDisk;
use fastrand::Rng;

use crate::model::{Model, audit, identify};
use crate::power::{Flush, Machine, Moment};
use crate::workload::Workload;
use crate::{for_seeds, open};

const STEPS: usize = 30;

pub const TAG: &str = "earlier";

pub struct Simulation {
    pub random: Rng,
    omitted: Option<Flush>,
    pub crash_points: u64,
    /// What the tag [`TAG`] must hold, if there is one.
    pub tagged: Option<Model>,
}

/// A writer that has just opened a library.
struct Recovered {
    machine: Machine,
    library: Library,
    model: Model,
}

impl Simulation {
    pub fn new(seed: u64, omitted: Option<Flush>) -> Simulation {
        Simulation { random: Rng::with_seed(!seed), omitted, crash_points: 0, tagged: None }
    }

    /// Opens what `moment` left, which must be one of `allowed`, and cuts the power during that too.
    fn recover(&mut self, moment: &Moment, allowed: &[&Model], depth: u8) -> Result<Recovered, String> {
        let machine = Machine::start(moment, self.omitted);
        let library = open(&machine.disk, Mode::Append).map_err(|error| error.to_string())?;
        let model = allowed[identify(&library, allowed)?].clone();
        audit(&library, machine.disk.size_blocks())?;
        let mut moments = machine.moments();
        // A lone flush changes nothing that the cut before it didn't.
        moments.truncate(if moments.len() > 1 && depth < 2 && self.random.u8(..4) == 0 {
            usize::MAX
        } else {
            0
        });
        for moment in moments {
            self.cut(&moment, allowed, false, depth + 1).map_err(|cause| format!("in recovery, {cause}"))?;
        }
        Ok(Recovered { machine, library, model })
    }

    pub fn cut(
        &mut self,
        moment: &Moment,
        allowed: &[&Model],
        is_quiet: bool,
        depth: u8,
    ) -> Result<(), String> {
        self.crash_points += 1;
        let after = moment.cut(&mut self.random, is_quiet);
        if self.random.u8(..4) > 0 {
            let disk = Machine::start(&after, None).disk;
            let reader = open(&disk, Mode::Read).map_err(|error| error.to_string())?;
            if let Some(tagged) = &self.tagged {
                let tag = reader.at(TAG).map_err(|error| error.to_string())?;
                identify(&tag, &[tagged]).map_err(|cause| format!("in its tag, {cause}"))?;
            }
            return identify(&reader, allowed).and_then(|_| audit(&reader, disk.size_blocks()));
        }
        // Closing folds the recovered log into a checkpoint, which may be cut short in its turn.
        let Recovered { machine, library, model } = self.recover(&after, allowed, depth)?;
        library.close().map_err(|error| error.to_string())?;
        match self.random.choice(machine.moments()).filter(|_| depth < 2) {
            Some(moment) => self.cut(&moment, &[&model], false, depth + 1),
            None => Ok(()),
        }
    }

    fn run(seed: u64, omitted: Option<Flush>) -> Result<u64, String> {
        let mut this = Simulation::new(seed, omitted);
        let (mut workload, blank) = (Workload::new(seed), SimDisk::new());
        drop(open(&blank, Mode::Create).unwrap());
        let mut now = this.recover(&Moment::of(blank), &[&Model::new()], 0)?;
        let mut reader: Option<(Library, Model)> = None;
        for step in 0..STEPS {
            let (before, change) = (now.model.clone(), workload.next(&now.model));
            let at = |cause: String| format!("step {step}, {change:?}: {cause}");
            change.predict(&mut now.model);
            change.apply(&now.library).map_err(|error| at(error.to_string()))?;
            if this.random.u8(..12) == 0 {
                now.library.close().map_err(|error| at(error.to_string()))?;
                now.library = open(&now.machine.disk, Mode::Append).map_err(|error| at(error.to_string()))?;
            }
            let (moments, after) = (now.machine.moments(), now.model.clone());
            for moment in &moments {
                this.cut(moment, &[&before, &after], false, 0).map_err(at)?;
            }
            this.cut(&now.machine.now(), &[&after], true, 0)
                .map_err(|cause| at(format!("once done, {cause}")))?;

            match (this.random.u8(..16), this.random.choice(moments)) {
                // The workload goes on from a killed writer, or from a power cut.
                (kind @ 0..=2, Some(moment)) => {
                    let moment = if kind == 0 { moment.cut(&mut this.random, false) } else { moment };
                    (now, reader) = (this.recover(&moment, &[&before, &after], 0).map_err(at)?, None);
                    this.cut(&now.machine.now(), &[&now.model], true, 0)
                        .map_err(|cause| at(format!("once recovered, {cause}")))?;
                }
                // A reader keeps its snapshot for some steps, and then refreshes or leaves.
                (3 | 4, _) => {
                    reader = match reader.take() {
                        None => Some((open(&now.machine.disk, Mode::Read).unwrap(), after)),
                        Some((reader, held)) => {
                            identify(&reader, &[&held]).map_err(|cause| at(format!("a reader: {cause}")))?;
                            reader.refresh().map_err(|error| at(error.to_string()))?;
                            identify(&reader, &[&after])
                                .map_err(|cause| at(format!("a refresh: {cause}")))?;
                            None
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(this.crash_points)
    }
}

#[test]
fn after_any_crash_the_library_is_at_its_last_commit_or_the_one_in_flight() {
    let count = for_seeds(500, |seed| Simulation::run(seed, None).unwrap_or_else(|cause| panic!("{cause}")));
    println!("{count} crash points");
}

#[test]
fn the_simulation_fails_without_any_one_flush() {
    use Flush::*;
    for flush in [Opening, Repair, Pages, RootA, RootB, Horizon, Log] {
        let failure = (0..200).find_map(|seed| Some((seed, Simulation::run(seed, Some(flush)).err()?)));
        let (seed, cause) = failure.unwrap_or_else(|| panic!("nothing was lost without the {flush:?} flush"));
        println!("without the {flush:?} flush, seed {seed} fails at {cause}");
    }
}

#[test]
fn a_reader_never_adopts_a_commit_that_a_crash_could_lose() {
    for_seeds(50, |seed| {
        let (disk, mut workload, mut model) = (SimDisk::new(), Workload::new(seed), Model::new());
        let library = open(&disk, Mode::Create).unwrap();
        let (follower, count) = (open(&disk, Mode::Read).unwrap(), Arc::new(Mutex::new(0)));
        let counted = count.clone();
        disk.set_hook(move |disk, _| {
            let commit = |library: &Library| library.snapshot().unwrap().commit_number();
            let durable = commit(&open(&disk.crash_losing_all(), Mode::Read).unwrap());
            follower.refresh().unwrap();
            assert!(commit(&follower) <= durable && commit(&open(disk, Mode::Read).unwrap()) <= durable);
            *counted.lock().unwrap() += 1;
        });
        for _ in 0..12 {
            let change = workload.next(&model);
            change.predict(&mut model);
            change.apply(&library).unwrap();
        }
        disk.clear_hook();
        *count.lock().unwrap()
    });
}
