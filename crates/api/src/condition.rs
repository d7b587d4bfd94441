//! Conditions, in a form that reads both Kubernetes' standard style and Cluster API's older one.

use jiff::Timestamp;

use crate::shape;

pub const READY: &str = "Ready";
pub const PAUSED: &str = "Paused";

/// One aspect of the object's state.
#[shape]
pub struct Condition {
    /// The aspect that this condition describes.
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, as one word that programs can match.
    #[optional]
    pub reason: String,
    /// The cause and what to do about it, for people.
    #[serde(default)]
    #[schemars(!default, with = "Option<String>")]
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Option<Timestamp>,
    /// The generation of the object that this was worked out from.
    #[optional]
    pub observed_generation: i64,
    /// Written by providers that follow Cluster API's older style; corten leaves it out.
    pub severity: Option<String>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// What is known about the object, by aspect. `Ready` sums it up.
#[shape]
#[serde(transparent)]
// As a map, each condition would double in `managedFields`, which the API server works through on every write.
#[schemars(extend("x-kubernetes-list-type" = "atomic"))]
pub struct Conditions(#[required] Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == kind)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(Condition::is_true)
    }

    /// Adds or replaces a condition. Its transition time stays unless its status changes.
    pub fn set(&mut self, mut condition: Condition) {
        match self.0.iter_mut().find(|old| old.r#type == condition.r#type) {
            Some(old) => {
                if old.status == condition.status {
                    condition.last_transition_time = old.last_transition_time;
                }
                *old = condition;
            }
            None => self.0.push(condition),
        }
    }

    /// For a kind of Cluster API's, whose older version drops the generation and refuses an empty message.
    pub(crate) fn suit_both_styles(&mut self) {
        for condition in &mut self.0 {
            condition.observed_generation = 0;
            if condition.message.is_empty() {
                condition.message = condition.reason.clone();
            }
        }
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.r#type != kind);
    }
}

/// A status that carries conditions.
pub trait Conditioned {
    fn conditions(&self) -> &Conditions;
    fn conditions_mut(&mut self) -> &mut Conditions;

    /// Brings whatever is derived from the conditions up to date, just before the status is compared and written.
    fn finish(&mut self) {}
}

macro_rules! conditioned {
    ($($status:ty $(=> $finish:expr)?),+) => {$(
        impl $crate::condition::Conditioned for $status {
            fn conditions(&self) -> &$crate::condition::Conditions {
                &self.conditions
            }

            fn conditions_mut(&mut self) -> &mut $crate::condition::Conditions {
                &mut self.conditions
            }

            $(fn finish(&mut self) {
                let finish: fn(&mut Self) = $finish;
                finish(self);
            })?
        }
    )+};
}
pub(crate) use conditioned;
