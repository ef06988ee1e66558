//! Finds what a misspelt name was meant to be.

use std::cmp::Reverse;

/// The known name that is fewest slips away, unless even that is too many. Case is no slip.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let most_slips = if given.len() < 4 { 1 } else { 2 };
    let given = given.to_lowercase();
    let rank = |name: &'a str| {
        let lower = name.to_lowercase();
        // It also keeps a long text from being compared letter by letter.
        if lower.len().abs_diff(given.len()) > most_slips {
            return None;
        }
        let slips = strsim::osa_distance(&given, &lower);
        let same_start = given.chars().zip(lower.chars()).take_while(|(one, other)| one == other).count();
        (slips <= most_slips).then(|| (slips, strsim::levenshtein(&given, &lower), Reverse(same_start), name))
    };
    known.into_iter().filter_map(rank).min().map(|(.., name)| name)
}

/// Asks "did you mean", or else lists the first few names.
pub fn hint<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 20;
    let known: Vec<&str> = known.into_iter().collect();
    if let Some(name) = nearest(given, known.iter().copied()) {
        return format!("did you mean {name}?");
    }
    let more = if known.len() > MOST_LISTED { " and more" } else { "" };
    format!("choose from {}{more}", known[..known.len().min(MOST_LISTED)].join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_found_and_a_far_one_is_not() {
        let types = ["cx23", "cx33", "cpx32", "ccx13"];
        for (given, meant) in
            [("CX23", Some("cx23")), ("cx32", Some("cx33")), ("cxp32", Some("cpx32")), ("m5.large", None)]
        {
            assert_eq!(nearest(given, types), meant, "{given}");
        }
        assert_eq!(hint("gpu", ["cpu", "memory"]), "did you mean cpu?");
        assert_eq!(hint("ram", ["cpu", "memory"]), "choose from cpu, memory");
    }
}
