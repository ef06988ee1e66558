//! Drives the built binary, the chart and the alert rules without a control plane, a module per topic.

mod chart;
mod crds;
mod estimate;
mod import;
mod manifests;
mod manual;
mod monitoring;
mod support;
mod types;
