//! Gives each subscriber a run of each topic.
//!
//! Topics with the same subscribers and partition count are divided alike, with racks too, so
//! that one member can join their records by key.

use std::collections::BTreeMap;
use std::iter::repeat_n;

use super::layout::{Layout, Owners};
use super::locality::Placement;

pub(super) fn assign(layout: &Layout<'_>) -> Owners {
    let mut families = BTreeMap::<_, Vec<usize>>::new();
    for topic in &layout.topics {
        let family = (topic.slots.len(), &topic.subscribers);
        families.entry(family).or_default().push(topic.slots.start);
    }

    let mut owners = vec![None; layout.slots];
    for ((count, subscribers), first_slots) in families {
        let (each, spare) = (count / subscribers.len(), count % subscribers.len());
        let runs = (subscribers.iter().enumerate())
            .flat_map(|(place, &member)| repeat_n(member, each + usize::from(place < spare)));
        let mut by_index: Vec<usize> = runs.collect();

        if let Some(racks) = &layout.racks {
            let common: Vec<_> = (0..count)
                .map(|index| racks.common_to(first_slots.iter().map(|first| first + index)))
                .collect();
            let mut placements: Vec<_> = (by_index.iter().zip(&common))
                .map(|(&member, replicas)| Placement { member, replicas })
                .collect();
            racks.improve(&mut placements);
            by_index = placements
                .iter()
                .map(|placement| placement.member)
                .collect();
        }

        for first in first_slots {
            for (owner, &member) in owners[first..].iter_mut().zip(&by_index) {
                *owner = Some(member);
            }
        }
    }
    owners
}
