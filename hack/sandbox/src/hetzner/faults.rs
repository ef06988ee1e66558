//! Injected faults: what they match, what they do and how often.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;

use super::Hetzner;
use super::conditions::GroupFull;

/// A rule that strikes every time it matches, unless it is told otherwise.
pub struct Fault {
    target: Target,
    skip: u32,
    strikes_left: Option<u32>,
    chance: Option<(f64, StdRng)>,
}

enum Target {
    Request { methods: String, path: String, effect: Effect },
    Action { command: String, code: String },
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// Refuses the request.
    Error { status: u16, code: String, echo_token: bool },
    /// Carries the request out, then reports an error.
    ErrorAfter { status: u16, code: String },
    /// Refuses the request as invalid, and quotes the lines of its user data that hold this text.
    QuoteUserData(&'static str),
    /// Gives this reply instead of carrying the request out.
    Reply { status: u16, headers: Vec<(&'static str, String)>, body: String },
    /// Answers as a proxy would, without JSON.
    Html502,
    /// Neither carries the request out nor answers.
    Hang,
    /// Carries the request out, then closes the connection.
    LoseReply,
    /// Carries the request out late, even if the client has left by then.
    Delay(Duration),
    /// Carries the request out on release, even if the client has left by then.
    HoldBefore(Hold),
    /// Carries the request out at once, and replies on release.
    HoldAfter(Hold),
    /// Gives every string field of this name, such as `os_flavor` or `status`, a value that no client knows.
    UnknownEnum(&'static str),
    /// Moves a page after the first: 1 hides an item, as a concurrent delete would, and -1 repeats one.
    ShiftPage(isize),
}

impl Effect {
    pub fn error(status: u16, code: &str) -> Self {
        Self::Error { status, code: code.into(), echo_token: false }
    }

    /// An error whose message holds the first half of the token.
    pub fn error_echoing_token(status: u16, code: &str) -> Self {
        Self::Error { status, code: code.into(), echo_token: true }
    }

    pub fn error_after(status: u16, code: &str) -> Self {
        Self::ErrorAfter { status, code: code.into() }
    }

    pub fn reply(status: u16, body: impl ToString) -> Self {
        Self::Reply { status, headers: Vec::new(), body: body.to_string() }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Error { .. } => "error",
            Self::ErrorAfter { .. } => "error-after",
            Self::QuoteUserData(_) => "quote-user-data",
            Self::Reply { .. } => "reply",
            Self::Html502 => "html-502",
            Self::Hang => "hang",
            Self::LoseReply => "lose-reply",
            Self::Delay(_) => "delay",
            Self::HoldBefore(_) => "hold-before",
            Self::HoldAfter(_) => "hold-after",
            Self::UnknownEnum(_) => "unknown-enum",
            Self::ShiftPage(_) => "shift-page",
        }
    }
}

impl Fault {
    /// `methods` is like `POST`, `POST|DELETE` or `*`. `path` comes after `/v1`; in it, `*` stands for one segment
    /// and `**` for all the rest.
    pub fn request(methods: &str, path: &str, effect: Effect) -> Self {
        Self::new(Target::Request { methods: methods.into(), path: path.into(), effect })
    }

    /// Fails an action with the error `code`. The commands are `create_server`, `start_server`, `stop_server`,
    /// `delete_server`, `attach_to_network`, `apply_firewall` and `remove_firewall`.
    pub fn action(command: &str, code: &str) -> Self {
        Self::new(Target::Action { command: command.into(), code: code.into() })
    }

    fn new(target: Target) -> Self {
        Self { target, skip: 0, strikes_left: None, chance: None }
    }

    pub fn times(self, strikes: u32) -> Self {
        Self { strikes_left: Some(strikes), ..self }
    }

    /// Lets the first matches pass.
    pub fn after(self, matches: u32) -> Self {
        Self { skip: matches, ..self }
    }

    pub fn probability(self, probability: f64, seed: u64) -> Self {
        Self { chance: Some((probability, StdRng::seed_from_u64(seed))), ..self }
    }

    /// Counts a match, and says whether to strike.
    fn strikes(&mut self) -> bool {
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        let strikes = self.strikes_left != Some(0)
            && self.chance.as_mut().is_none_or(|(probability, dice)| dice.random::<f64>() < *probability);
        if strikes && let Some(left) = &mut self.strikes_left {
            *left -= 1;
        }
        strikes
    }
}

#[derive(Default)]
pub struct Faults(Vec<Fault>);

impl Faults {
    pub fn draw_effect(&mut self, method: &str, requested: &str, later_page: bool) -> Option<Effect> {
        self.draw(|target| match target {
            Target::Request { effect: Effect::ShiftPage(_), .. } if !later_page => None,
            Target::Request { methods, path, effect } => {
                let method_matches = methods.split('|').any(|one| one == "*" || one == method);
                (method_matches && path_matches(path, requested)).then(|| effect.clone())
            }
            Target::Action { .. } => None,
        })
    }

    pub fn draw_action_failure(&mut self, scheduled: &str) -> Option<String> {
        self.draw(|target| match target {
            Target::Action { command, code } if command == scheduled => Some(code.clone()),
            _ => None,
        })
    }

    fn draw<T>(&mut self, on_match: impl Fn(&Target) -> Option<T>) -> Option<T> {
        self.0.iter_mut().find_map(|fault| on_match(&fault.target).filter(|_| fault.strikes()))
    }
}

fn path_matches(pattern: &str, path: &str) -> bool {
    let mut segments = path.trim_matches('/').split('/');
    for expected in pattern.trim_matches('/').split('/') {
        if expected == "**" {
            return true;
        }
        if segments.next().is_none_or(|segment| expected != "*" && expected != segment) {
            return false;
        }
    }
    segments.next().is_none()
}

/// A gate at which requests wait. Its first verdict is final, and applies to later requests too.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    arrivals: watch::Sender<usize>,
    may_pass: watch::Sender<Option<bool>>,
}

impl Hold {
    pub fn new() -> Self {
        Self::default()
    }

    /// Resolves once a request has reached the gate.
    pub async fn arrived(&self) {
        self.arrivals(1).await;
    }

    /// Resolves once this many requests have reached the gate.
    pub async fn arrivals(&self, count: usize) {
        // The channel cannot close while `self` holds its sender.
        let _ = self.arrivals.subscribe().wait_for(|arrivals| *arrivals >= count).await;
    }

    pub fn release(&self) {
        self.decide(true);
    }

    /// Closes the waiting connections instead. A request that was held before is never carried out.
    pub fn discard(&self) {
        self.decide(false);
    }

    fn decide(&self, may_pass: bool) {
        self.may_pass.send_modify(|verdict| *verdict = verdict.or(Some(may_pass)));
    }

    /// Waits at the gate, and says whether the request may go on.
    pub(super) async fn pass(&self) -> bool {
        self.arrivals.send_modify(|arrivals| *arrivals += 1);
        self.may_pass.subscribe().wait_for(Option::is_some).await.is_ok_and(|verdict| *verdict == Some(true))
    }
}

impl Hetzner {
    /// Adds a rule. Of those that match a request or an action, the oldest one that strikes has its way.
    pub fn inject(&self, fault: Fault) {
        self.project().faults.0.push(fault);
    }

    /// Removes every rule, releases held requests, restocks, enables all locations, lifts quotas and read-only mode,
    /// and fills the rate limit's bucket. The catalogue's prices, flags and retirements stay.
    pub fn clear_faults(&self) {
        let mut project = self.project();
        for fault in project.faults.0.drain(..) {
            if let Target::Request { effect: Effect::HoldBefore(hold) | Effect::HoldAfter(hold), .. } = fault.target {
                hold.release();
            }
        }
        for offering in project.server_types.iter_mut().flat_map(|server_type| &mut server_type.offerings) {
            offering.sold_out = None;
        }
        project.disabled_locations.clear();
        project.quotas.clear();
        project.read_only = false;
        project.group_full = GroupFull::default();
        project.rate_limit.remaining = project.rate_limit.limit.into();
    }
}
