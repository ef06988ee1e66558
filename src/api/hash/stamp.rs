//! Writing a hash onto a claim, and judging the one that a claim carries.

use std::collections::{BTreeMap, BTreeSet};

use super::Form;
use crate::api::{DriftReason, Labels, Meta, NodeClaim, labels};

/// Stands in for the hash of a claim that had already drifted under a version we cannot compute.
const DRIFTED_BEFORE_ADOPTION: &str = "drifted-before-adoption";

pub struct Version<Spec> {
    pub name: &'static str,
    pub form: fn(&Spec) -> Form,
}

/// How one kind of spec is hashed and where the result is kept.
pub struct Scheme<Spec: 'static> {
    pub hash_key: &'static str,
    pub version_key: &'static str,
    pub fields_key: &'static str,
    pub drift_reason: DriftReason,
    pub current: Version<Spec>,
    pub earlier: &'static [Version<Spec>],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Matches,
    /// Matches under an earlier version of ours: write these annotations.
    Restamp(Labels),
    /// Cannot be compared: write these annotations.
    Adopt(Labels),
    /// The fields that changed, where the stamp can tell.
    Differs(Vec<String>),
}

impl<Spec> Scheme<Spec> {
    pub fn hash(&self, spec: &Spec) -> String {
        (self.current.form)(spec).hash()
    }

    pub fn stamp(&self, spec: &Spec) -> Labels {
        self.stamp_as(&self.current, spec)
    }

    pub fn stamp_as(&self, version: &Version<Spec>, spec: &Spec) -> Labels {
        let form = (version.form)(spec);
        let fields: Vec<_> = form.field_digests().iter().map(|(field, digest)| format!("{field}={digest}")).collect();
        labels([(self.hash_key, &form.hash()), (self.version_key, version.name), (self.fields_key, &fields.join(","))])
    }

    pub fn judge(&self, claim: &NodeClaim, spec: &Spec) -> Verdict {
        let named = claim.annotation(self.version_key);
        let version = std::iter::once(&self.current).chain(self.earlier).find(|version| Some(version.name) == named);
        let hash = claim.annotation(self.hash_key).filter(|hash| !hash.is_empty());
        let (Some(version), Some(hash)) = (version, hash) else {
            return Verdict::Adopt(self.adoption(claim, spec));
        };
        let form = (version.form)(spec);
        if form.hash() != hash {
            Verdict::Differs(changed_fields(claim.annotation(self.fields_key).unwrap_or_default(), &form))
        } else if version.name == self.current.name {
            Verdict::Matches
        } else {
            Verdict::Restamp(self.stamp(spec))
        }
    }

    fn adoption(&self, claim: &NodeClaim, spec: &Spec) -> Labels {
        let mut stamp = self.stamp(spec);
        if DriftReason::stored_on(claim) == Some(self.drift_reason) {
            stamp.extend(labels([(self.hash_key, DRIFTED_BEFORE_ADOPTION), (self.fields_key, "")]));
        }
        stamp
    }
}

fn changed_fields(stamped: &str, form: &Form) -> Vec<String> {
    let before: BTreeMap<&str, &str> = stamped.split(',').filter_map(|pair| pair.split_once('=')).collect();
    if before.is_empty() {
        return Vec::new();
    }
    let now = form.field_digests();
    let fields: BTreeSet<&str> = before.keys().chain(now.keys()).copied().collect();
    let changed = |field: &&str| before.get(field).copied() != now.get(field).map(String::as_str);
    fields.into_iter().filter(changed).map(str::to_owned).collect()
}
