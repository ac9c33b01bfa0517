//! Runs task after task with everything kept for seconds only, beside the same tasks with everything kept.

use crate::lab::broker::Vhost;
use crate::lab::*;
use crate::usage::resident_mb;
use crate::{NO_RATE_LIMIT, disk_mb, run_tasks};

const STAGES: usize = 10;
const BRIEFLY: &str = "submission_age = '5 s'\n[storage]\nkeep_samples = '3 s'\nkeep_artifacts = '5 s'\n\
                       keep_results = '10 s'\naudit_size = '1 MB'\n";

pub fn measure(tasks: usize) {
    for (name, settings, stages) in [("on", BRIEFLY, STAGES), ("off", "", 3)] {
        let lab = Lab::start_on(Vhost::new(), 120, |site| site.configure(&format!("{NO_RATE_LIMIT}{settings}")));
        for stage in 1..=stages {
            let mut completed = 0;
            run_tasks(&lab.site, &lab.caller, tasks / STAGES);
            until("every result", || {
                completed += lab.caller.take_received().iter().filter(|it| it["type"] == "task_completed").count();
                (completed == tasks / STAGES).then_some(())
            });
            let (memory_mb, disk_mb) = (resident_mb(lab.site.daemon_id()), disk_mb(&lab.site));
            println!(
                "Retention {name}, {} tasks: memory {memory_mb:.1} MB, disk {disk_mb:.1} MB",
                stage * tasks / STAGES
            );
        }
    }
}
