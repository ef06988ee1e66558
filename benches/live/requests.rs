//! How many requests a burst costs, and how many are sent while nothing happens.

use sandbox::hetzner::Durations;

use super::*;

/// Long enough for whatever follows the last pod's start.
const SETTLING: Duration = Duration::from_secs(30);

pub async fn burst(subject: &Subject) -> Result<()> {
    let sandbox = subject.sandbox().await?;
    // About what Hetzner takes. Quicker servers would flatter the polling.
    let create = Duration::from_secs(22);
    let start = Duration::from_secs(8);
    sandbox.hetzner.set_durations(Durations { create, start, ..Durations::default() });
    let controller = subject.start(&sandbox, subject.controller(&sandbox)).await?;
    let before = sandbox.hetzner.request_count();
    sandbox.apply(one_per_node("burst", 50)).await;
    until_running(&sandbox, &controller, 50).await?;
    watch_for(&controller, SETTLING).await?;
    let requests = sandbox.hetzner.request_count() - before;
    let servers = sandbox.hetzner.created().len();
    let result = format!("{:.2} ({requests} for {servers})", requests as f64 / servers as f64);
    print_results("A burst of 50", [("Hetzner requests per server", result, "at most 3")]);
    Ok(())
}

pub async fn rest(subject: &Subject) -> Result<()> {
    let sandbox = subject.sandbox().await?;
    let controller = subject.start(&sandbox, subject.controller(&sandbox)).await?;
    sandbox.apply(one_per_node("steady", 100)).await;
    until_running(&sandbox, &controller, 100).await?;
    watch_for(&controller, SETTLING).await?;
    let counts = || {
        let writes = controller.proxy.writes().iter().filter(|write| write.resource() != "leases").count();
        (sandbox.hetzner.request_count(), writes)
    };
    let before = counts();
    watch_for(&controller, subject.rest_for).await?;
    let requests = counts().0 - before.0;
    let writes = counts().1 - before.1;
    let hourly = requests as f64 * 3600.0 / subject.rest_for.as_secs_f64();
    print_results(
        &format!("At rest for {} with {} nodes", span::show(subject.rest_for), sandbox.hetzner.servers().len()),
        [
            ("Hetzner requests an hour", format!("{hourly:.0}"), "at most 200"),
            ("Kubernetes writes, lease renewals aside", writes.to_string(), "none"),
        ],
    );
    Ok(())
}
