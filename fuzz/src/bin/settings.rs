//! Fuzzes the small parsers. The input is parsed as each rollout setting, as an item of `facts.allow`, and as the
//! message of a pod's condition.
#![no_main]

use downward_csi_model::change::settings::{self, Ignored};
use downward_csi_model::change::{Change, OnChange};
use downward_csi_model::policy::FactPolicy;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let errors = [
        OnChange::parse(text).err(),
        Ignored::fault(text),
        settings::replace_by(text).err(),
        settings::min_interval(text).err(),
        FactPolicy::new(&[text.to_owned()]).err().map(|error| error.to_string()),
    ];
    for error in errors.into_iter().flatten().chain(settings::after(text).filter_map(Result::err)) {
        assert!(!error.is_empty() && !error.contains(char::is_control), "{error:?}");
    }
    for workload in settings::after(text).flatten() {
        assert_eq!(settings::workload(&workload), Ok(workload));
    }
    let change = Change::parse(text);
    assert_eq!(Change::parse(&change.to_string()), change);
});
