//! The API's refusals.

use std::fmt;

use serde_json::{Value, json};

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct ApiError {
    pub status: u16,
    code: String,
    message: String,
    details: Value,
}

impl ApiError {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.into(), message: message.into(), details: Value::Null }
    }

    pub fn not_found(kind: &str) -> Self {
        Self::new(404, "not_found", format!("{kind} not found"))
    }

    pub fn invalid(field: &str, problem: impl Into<String>) -> Self {
        let problem = problem.into();
        let details = json!({"fields": [{"name": field, "messages": [problem]}]});
        Self { details, ..Self::new(422, "invalid_input", problem) }
    }

    pub fn name_taken(name: &str) -> Self {
        let details = json!({"fields": [{"name": "name"}]});
        Self { details, ..Self::new(409, "uniqueness_error", format!("the name {name} is already used")) }
    }

    pub fn limit_exceeded(limit: &str) -> Self {
        let details = json!({"limits": [{"name": limit}]});
        Self { details, ..Self::new(403, "resource_limit_exceeded", "a resource limit is reached") }
    }

    /// Hetzner has been seen to put half of the token into a message, so clients must scrub what they log.
    pub fn echoing(mut self, token: &str) -> Self {
        self.message.push_str(" for token ");
        self.message.extend(token.chars().take(token.len() / 2));
        self
    }

    pub fn body(&self) -> Value {
        json!({"error": {"code": self.code, "message": self.message, "details": self.details}})
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for ApiError {}
