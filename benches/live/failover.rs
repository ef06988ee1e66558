//! How long a cluster is without a working controller when its leader fails.

use std::time::Instant;

use sandbox::Signal;

use super::*;

type Fault = fn(&Controller);

const FAULTS: [(&str, Fault, &str); 4] = [
    ("Killed", Controller::kill, "under 20 s"),
    ("Frozen", |leader| leader.signal(Signal::STOP), "under 20 s"),
    ("Cut off from the API server", |leader| leader.proxy.cut_off(), "under 20 s"),
    ("SIGTERM", |leader| leader.signal(Signal::TERM), "at once"),
];

pub async fn failover(subject: &Subject) -> Result<()> {
    let sandbox = subject.sandbox().await?;
    let mut leader = subject.start(&sandbox, subject.controller(&sandbox)).await?;
    let mut rows = Vec::new();
    for (index, (name, strike, target)) in FAULTS.into_iter().enumerate() {
        let standby = subject.start(&sandbox, subject.controller(&sandbox)).await?;
        // Just after a renewal is the worst moment.
        let renewals =
            || leader.proxy.writes().iter().filter(|it| it.resource() == "leases" && it.status.is_some()).count();
        let before = renewals();
        while_running(&leader, sandbox.try_wait_for("a renewal", PATIENCE, async || renewals() > before)).await?;
        strike(&leader);
        let struck = Instant::now();
        sandbox.apply(one_per_node(&format!("app-{index}"), 1)).await;
        let first_write = async || standby.proxy.writes().into_iter().find(|write| write.resource() != "leases");
        let write = while_running(&standby, sandbox.try_wait_for("the standby to act", PATIENCE, first_write)).await?;
        let took = write.at.duration_since(struck);
        rows.push((name, format!("{:.1} s", took.as_secs_f64()), target));
        until_running(&sandbox, &standby, index as u64 + 1).await?;
        leader = standby;
    }
    print_results("From the leader's fault to the standby's first write for a pending pod", rows);
    Ok(())
}
