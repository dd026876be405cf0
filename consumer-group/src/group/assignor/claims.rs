//! Which member owns each partition, by what the members say.
//!
//! If two members claim a partition, the claim from the later generation wins. Two claims from the
//! same generation cancel each other.

use super::layout::{Layout, Owners};
use super::metadata::Member;

#[derive(Clone, Copy)]
struct Claim {
    generation: i32,
    /// `None` if two members of that generation claim the partition.
    member: Option<usize>,
}

/// The claim that counts for each slot.
pub(super) struct Claims(Vec<Option<Claim>>);

impl Claims {
    pub(super) fn settle(layout: &Layout<'_>, members: &[Member]) -> Self {
        let mut claims = vec![None::<Claim>; layout.slots];
        for (number, member) in members.iter().enumerate() {
            let generation = member.generation;
            for slot in member.claims.iter().flat_map(|c| layout.slots_of(c)) {
                let member = match claims[slot] {
                    Some(rival) if rival.generation > generation => continue,
                    Some(rival) if rival.generation == generation => {
                        rival.member.filter(|&rival| rival == number)
                    }
                    _ => Some(number),
                };
                claims[slot] = Some(Claim { generation, member });
            }
        }
        Self(claims)
    }

    pub(super) fn owner(&self, slot: usize) -> Option<usize> {
        self.0[slot]?.member
    }

    pub(super) fn cover_every_slot(&self) -> bool {
        self.0.iter().all(Option::is_some)
    }

    /// Leaves a partition that changes owners unassigned. Its owner then revokes it and rejoins, and
    /// the next generation finds it free (KIP-429).
    pub(super) fn withhold_moved(&self, owners: &mut Owners) {
        for (owner, claim) in owners.iter_mut().zip(&self.0) {
            if claim.is_some_and(|claim| claim.member != *owner) {
                *owner = None;
            }
        }
    }
}
