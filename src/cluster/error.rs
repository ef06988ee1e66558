//! How a call to the API server can fail.

use thiserror::Error;

use crate::runtime::NotLeading;

#[derive(Debug, Error)]
pub enum ClusterError {
    /// The object changed, appeared or went after we last saw it. This is routine, and trying again settles it.
    #[error("the cache was stale: {0}")]
    Stale(String),
    /// The API server says that a named object does not exist. It says the same of a missing namespace or subresource,
    /// so only a second look can show that the cache was stale.
    #[error("the API server refused: {0}")]
    NotFound(String),
    /// With code 404, the path itself is unknown, as when a CRD is missing.
    #[error("the API server refused: {message}")]
    Refused { code: u16, message: String },
    /// The request may have been carried out.
    #[error("no answer from the API server: {0}")]
    NoAnswer(String),
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
}

impl From<kube::Error> for ClusterError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else { return Self::NoAnswer(with_root_cause(error)) };
        let names_an_object = status.details.as_ref().is_some_and(|details| !details.name.is_empty());
        match status.code {
            409 => Self::Stale(status.message),
            404 if names_an_object => Self::NotFound(status.message),
            500.. => Self::NoAnswer(status.message),
            code => Self::Refused { code, message: status.message },
        }
    }
}

/// kube says only that it could not connect, and not that a certificate or a name is at fault.
fn with_root_cause(error: kube::Error) -> String {
    let error = anyhow::Error::from(error);
    let (message, cause) = (error.to_string(), error.root_cause().to_string());
    if message.contains(&cause) { message } else { format!("{message}: {cause}") }
}
