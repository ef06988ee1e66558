//! `zimmerer cost`

use clap::Args;

use super::{
    history,
    output::{Output, lines, paragraphs, table},
    view,
};
use crate::{
    preview::cost::{self, CostReport, Spending},
    runtime::Access,
};

#[derive(Args)]
pub struct CostArguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub async fn run(arguments: CostArguments) -> anyhow::Result<()> {
    let cluster = view::read_only(&arguments.access).await?.cluster;
    // After the servers, so that one that goes meanwhile is in at least one of the two.
    let (history, lack) = history::read(&cluster).await;
    let mut report = cost::of(&cluster.store.snapshot(), &history);
    report.notes.extend(lack);
    arguments.output.print(&report, as_text)
}

fn as_text(report: &CostReport) -> String {
    let CostReport { currency, month, total, .. } = report;
    let hourly = format!("{currency}/HOUR");
    let row = |name: &str, it: Spending| {
        [name.to_owned(), it.hourly.to_string(), it.month_to_date.to_string(), format!("{:.2}", it.forecast)]
    };
    let pools = report.pools.iter().map(|it| row(&it.name, it.spending));
    let namespaces = report.namespaces.iter().map(|it| row(&it.name, it.spending));
    let idle = (!report.pools.is_empty()).then(|| row("(idle)", report.idle));
    paragraphs([
        table(["POOL", &hourly, "SO FAR", "FORECAST"], pools),
        table(["NAMESPACE", &hourly, "SO FAR", "FORECAST"], namespaces.chain(idle)),
        table(["DAY (UTC)", currency], report.days.iter().map(|day| [day.date.clone(), day.cost.to_string()])),
        lines(report.notes.iter().cloned()),
        Some(format!(
            "zimmerer's servers cost {currency} {} an hour now, before VAT.\n{month}: {:.2} so far, and {:.2} by its end if \
             they keep running.",
            total.hourly, total.month_to_date, total.forecast
        )),
    ])
}
