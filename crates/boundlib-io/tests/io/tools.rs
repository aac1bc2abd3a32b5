//! The doctor and the tuner.

use std::time::Duration;

use boundlib_io::doctor::diagnose;
use boundlib_io::tune::{Sweep, TuneOptions, tune};

use crate::{new_file, scratch};

#[test]
fn the_doctor_agrees_with_a_device_and_leaves_nothing() {
    let directory = scratch();
    let path = directory.path().join("a");
    let stats = new_file(&path, 300, &Default::default()).stats();
    for subject in [directory.path(), &path] {
        let checks = diagnose(subject, &Default::default()).unwrap().checks;
        let works = |name| checks.iter().find(|check| check.name == name).unwrap().works.unwrap();
        assert_eq!(works("io_uring"), stats.fallback_reason.is_none());
        assert_eq!(works("direct I/O"), stats.direct_fallback_reason.is_none());
        assert!(works("locks"));
    }
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1);
    assert!(diagnose(&directory.path().join("absent"), &Default::default()).is_err());
}

#[test]
fn tuning_measures_every_curve_and_leaves_nothing() {
    let directory = scratch();
    let directories = vec![directory.path().to_path_buf(); 3];
    let mut options = TuneOptions::default();
    (options.duration, options.scratch_bytes) = (Duration::from_millis(50), 8 << 20);
    let tuning = tune(&directories, &options, &mut |_, _| Ok(())).unwrap();
    assert!(tuning.points.iter().all(|point| point.bytes_per_second > 0.0 && point.memory_bytes > 0));
    let stripes =
        tuning.points.iter().filter(|point| point.sweep == Sweep::Stripes).map(|point| point.stripes);
    assert_eq!(stripes.collect::<Vec<_>>(), [1, 2, 3, 4, 1, 2, 3, 4]);
    assert!(tune(&directories, &options, &mut |_, _| Err(std::io::ErrorKind::Interrupted.into())).is_err());
    options.scratch_bytes = 1;
    assert!(tune(&directories, &options, &mut |_, _| Ok(())).is_err());
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);
}
