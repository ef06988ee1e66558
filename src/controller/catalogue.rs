//! Keeps the server types and their prices fresh.

use std::sync::Arc;

use tokio::time::sleep;

use super::Context;

pub async fn run(context: Arc<Context>) {
    loop {
        sleep(context.settings.catalogue_interval).await;
        match context.hetzner.catalogue().await {
            Ok(catalogue) => {
                context.cluster.store.update(|snapshot| snapshot.catalogue = Arc::new(catalogue));
                // One of a pool's server types may have been retired.
                for pool in context.snapshot().pools.keys() {
                    context.pools.wake(pool);
                }
            }
            Err(error) => tracing::warn!(%error, "cannot refresh the catalogue, and keeps the last one"),
        }
    }
}
