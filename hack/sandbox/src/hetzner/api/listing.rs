//! What all lists share: filters by name and label, sorting and pages.

use std::cmp::Ordering;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Call;
use crate::hetzner::catalogue::LONG_AGO;
use crate::hetzner::error::{ApiError, Result};
use crate::hetzner::labels::{Labels, Selector};
use crate::hetzner::observation::Request;

const DEFAULT_PER_PAGE: usize = 25;
const MAX_PER_PAGE: usize = 50;

static NO_LABELS: Labels = Labels::new();

/// What an item is filtered and sorted by.
pub struct Keys<'a> {
    pub id: i64,
    pub name: Option<&'a str>,
    pub labels: &'a Labels,
    pub created: Timestamp,
}

impl<'a> Keys<'a> {
    pub fn unlabelled(id: i64, name: &'a str) -> Self {
        Self { id, name: Some(name), labels: &NO_LABELS, created: LONG_AGO }
    }
}

pub fn page(request: &Request) -> usize {
    positive(request, "page").unwrap_or(1)
}

/// Hetzner falls back to the default for a value that it cannot use.
fn positive(request: &Request, name: &str) -> Option<usize> {
    request.param(name)?.parse().ok().filter(|number| *number > 0)
}

pub fn paginate<'a, T: 'a>(
    call: &Call,
    collection: &str,
    items: impl Iterator<Item = &'a T>,
    keys: impl Fn(&'a T) -> Keys<'a>,
    render: impl Fn(&T) -> Value,
) -> Result<Value> {
    let selector = Selector::parse(call.request.param("label_selector").unwrap_or_default())?;
    let mut rows: Vec<_> = items
        .map(|item| (keys(item), item))
        .filter(|(keys, _)| call.admits("name", keys.name) && selector.matches(keys.labels))
        .collect();
    // The sort is stable, so going through the criteria backwards lets the first one dominate.
    for criterion in call.params("sort").collect::<Vec<_>>().into_iter().rev() {
        let compare = comparison(criterion).ok_or_else(|| ApiError::invalid("sort", "unknown sort order"))?;
        rows.sort_by(|(one, _), (other, _)| compare(one, other));
    }

    let page = page(call.request);
    let per_page = positive(call.request, "per_page").unwrap_or(DEFAULT_PER_PAGE).min(MAX_PER_PAGE);
    // The count agrees with the shift, as it would if items had really come or gone.
    let total = rows.len().saturating_add_signed(call.page_shift.saturating_neg());
    let last_page = total.div_ceil(per_page).max(1);
    let offset = (page - 1).saturating_mul(per_page).saturating_add_signed(call.page_shift);
    let items: Vec<_> = rows.iter().skip(offset).take(per_page).map(|(_, item)| render(item)).collect();
    let pagination = json!({
        "page": page,
        "per_page": per_page,
        "previous_page": (page > 1).then(|| page - 1),
        "next_page": (page < last_page).then(|| page + 1),
        "last_page": last_page,
        "total_entries": total,
    });
    Ok(json!({collection: items, "meta": {"pagination": pagination}}))
}

fn comparison(criterion: &str) -> Option<impl Fn(&Keys, &Keys) -> Ordering> {
    let (field, descending) = match criterion.split_once(':') {
        None => (criterion, false),
        Some((field, "asc")) => (field, false),
        Some((field, "desc")) => (field, true),
        Some(_) => return None,
    };
    let ascending: fn(&Keys, &Keys) -> Ordering = match field {
        "id" => |one, other| one.id.cmp(&other.id),
        "name" => |one, other| one.name.cmp(&other.name),
        "created" => |one, other| one.created.cmp(&other.created),
        _ => return None,
    };
    Some(move |one: &Keys, other: &Keys| if descending { ascending(other, one) } else { ascending(one, other) })
}
