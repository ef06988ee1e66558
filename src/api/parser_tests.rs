//! What must hold for any text that a user writes as an amount, a price, a duration or a schedule.

use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::{Price, Quantity, node_pool::Budget, quantity, schedule::Schedule, span, spelling};

const CRON_FIELD: &str = r"\*|\*/[0-9]{1,2}|[0-9]{1,2}(-[0-9]{1,2})?(,[0-9])?";

proptest! {
    #![proptest_config(crate::simulate::seeded(256))]

    #[test]
    fn an_amount_is_its_number_times_its_suffix_rounded_up(thousandths in 0..1_000_000_i64, suffix in 0..5_usize) {
        let (suffix, factor) = [("", 1), ("k", 1000), ("Ki", 1 << 10), ("Mi", 1 << 20), ("e6", 1_000_000)][suffix];
        let text = format!("{}.{:03}{suffix}", thousandths / 1000, thousandths % 1000);
        prop_assert_eq!(quantity::parse(&text, 3), Some(thousandths * factor));
        prop_assert_eq!(quantity::parse(&text, 0), Some((thousandths * factor + 999) / 1000));
    }

    #[test]
    fn what_is_printed_reads_back_the_same(amount in 0..1_000_000_000_000_i64) {
        prop_assert_eq!(Quantity::of_bytes(amount).units(), Some(amount));
        prop_assert_eq!(quantity::parse(&Quantity::of_millis(amount).0, 3), Some(amount));
        prop_assert_eq!(Price::parse(&format!("{:.6}", Price(amount))), Some(Price(amount)));
        let duration = Duration::from_secs(amount.unsigned_abs() % 100_000_000);
        prop_assert_eq!(span::parse(&span::show(duration)), Ok(duration));
    }

    #[test]
    fn no_text_gives_a_negative_amount_or_a_duration_that_goes_back(text in r"[-+0-9.]{0,24}[a-zA-Zµ٣ ]{0,2}[-0-9]{0,6}[hms]?") {
        prop_assert!(quantity::parse(&text, 3).is_none_or(|amount| amount >= 0));
        prop_assert!(Price::parse(&text).is_none_or(|price| price.0 >= 0));
        if let Ok(duration) = span::parse(&text) {
            prop_assert!(span::after(Timestamp::UNIX_EPOCH, duration) >= Timestamp::UNIX_EPOCH);
        }
    }

    #[test]
    fn a_schedule_is_active_from_each_opening(
        minute in CRON_FIELD,
        hour in CRON_FIELD,
        zone in "(CRON_TZ=(Europe/Berlin|Australia/Lord_Howe|Mars) )?",
        second in 1_700_000_000..2_000_000_000_i64,
    ) {
        let schedule = Some(format!("{zone}{minute} {hour} * * *"));
        let budget = Budget { schedule, duration: Some(span::Span("30m".to_owned())), ..Budget::default() };
        if let Ok(Some(schedule)) = Schedule::of(&budget) {
            let now = Timestamp::from_second(second).unwrap();
            let opening = schedule.next_opening(now).unwrap();
            prop_assert!(opening > now && schedule.active_until(opening).is_some_and(|end| end > opening));
        }
    }

    #[test]
    fn one_slip_in_a_name_is_traced_back(name in "[a-z]{5,20}", at in 0..5_usize, slip in "[A-Z0-9é]?") {
        let misspelt = format!("{}{slip}{}", &name[..at], &name[at + 1..]);
        prop_assert_eq!(spelling::nearest(&misspelt, ["----------", &name]), Some(&*name));
    }
}
