//! `zimmerer run`

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{
    operator,
    runtime::{LogFormat, Settings},
};

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    // Libraries stay silent: they log request bodies, which can hold secrets, and we report their errors ourselves.
    let filter =
        Targets::new().with_default(LevelFilter::OFF).with_target(env!("CARGO_CRATE_NAME"), settings.log_level);
    let lines = fmt::layer().with_target(false);
    let lines = match settings.log_format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(filter)).try_init()?;
    operator::run(settings).await
}
