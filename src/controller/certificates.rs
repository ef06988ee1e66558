//! Approves the serving certificates of our own servers' kubelets, if the operator has asked for that.

use std::sync::Arc;

use anyhow::Context as _;

use super::{Context, worker};
use crate::{api::Meta, plan::nodeclaim::serving_certificate};

const NAME: &str = "certificates";
const FIX: &str = "the chart's approveKubeletCertificates grants what APPROVE_KUBELET_CERTIFICATES needs";

pub async fn run(context: Arc<Context>) {
    if !context.settings.approve_kubelet_certificates {
        return std::future::pending().await;
    }
    loop {
        if let Err(error) = approve_pending(&context).await {
            worker::report(NAME, "", &error);
        }
        tokio::time::sleep(context.settings.batch_max_duration).await;
    }
}

/// A request that is refused stays pending, as another approver or an operator may know better.
async fn approve_pending(context: &Context) -> anyhow::Result<()> {
    let listed = context.cluster.pending_serving_certificates().await;
    let snapshot = context.snapshot();
    for pending in listed.with_context(|| format!("cannot list certificate requests; {FIX}"))? {
        let name = &pending.name;
        match serving_certificate::judge(&snapshot, &pending.request) {
            Some((claim, Ok(()))) => match context.cluster.approve(&pending).await {
                Ok(()) => context.events.note(claim, "CertificateApproved", format!("Approved the request {name}")),
                Err(error) => _ = worker::report(NAME, claim.name(), &error.into()),
            },
            Some((claim, Err(problem))) => {
                context.events.warn(
                    claim,
                    "CertificateNotApproved",
                    format!("The request {name} stays pending: {problem}"),
                );
            }
            None => {}
        }
    }
    Ok(())
}
