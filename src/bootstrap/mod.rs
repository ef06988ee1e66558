//! The user data that joins a server to the cluster.

use secrecy::{ExposeSecret, SecretString};

use crate::{
    api::{
        condition::Cause,
        node_class::{ClassSpec, SecretRef},
    },
    cluster::{self, Cluster},
};

/// Hetzner's limit.
const LARGEST: usize = 32 * 1024;

/// The outer error is a failed read, and the inner one a fault of the class.
pub async fn user_data(cluster: &Cluster, spec: &ClassSpec) -> Result<Result<SecretString, Cause>, cluster::Error> {
    let (field, text) = match &spec.user_data_secret_ref {
        Some(reference) => ("spec.userDataSecretRef", read(cluster, "spec.userDataSecretRef", reference).await?),
        None => ("spec.userData", Ok(spec.user_data.as_str().into())),
    };
    Ok(text.and_then(|text| match text.expose_secret().len() {
        ..=LARGEST => Ok(text),
        bytes => Err(Cause::new(
            "UserDataTooLarge",
            format!("{field}: {bytes} bytes exceed Hetzner's {LARGEST}; shorten it"),
        )),
    }))
}

async fn read(
    cluster: &Cluster,
    field: &str,
    reference: &SecretRef,
) -> Result<Result<SecretString, Cause>, cluster::Error> {
    let SecretRef { namespace, name, key } = reference;
    let fault = |reason, problem: &str| {
        Cause::new(reason, format!("{field}: key {key} of Secret {namespace}/{name} {problem}"))
    };
    Ok(match cluster.read_secret(reference).await {
        Ok(Some(bytes)) => String::from_utf8(bytes)
            .map(Into::into)
            .map_err(|_| fault("SecretNotText", "is not UTF-8 text; base64-encode it")),
        Ok(None) => Err(fault("SecretNotFound", "does not exist; create it")),
        Err(cluster::Error::Refused { code: 403, .. }) => {
            Err(fault("SecretForbidden", "may not be read; grant zimmerer get on it"))
        }
        Err(error) => return Err(error),
    })
}
