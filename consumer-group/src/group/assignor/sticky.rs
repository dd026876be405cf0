//! The sticky assignors: an even division first, then racks, then as little movement as they allow.

use std::collections::BTreeMap;

use super::balance::{Balance, Pool};
use super::claims::Claims;
use super::layout::{Layout, Owners};
use super::locality::Racks;
use super::metadata::Member;

pub(super) fn assign(layout: &Layout<'_>, members: &[Member]) -> Owners {
    divide(layout, &Claims::settle(layout, members))
}

pub(super) fn assign_cooperatively(layout: &Layout<'_>, members: &[Member]) -> Owners {
    let claims = Claims::settle(layout, members);
    let mut owners = divide(layout, &claims);
    claims.withhold_moved(&mut owners);
    owners
}

fn divide(layout: &Layout<'_>, claims: &Claims) -> Owners {
    let mut by_audience = BTreeMap::<_, Vec<usize>>::new();
    for topic in &layout.topics {
        let audience = (topic.subscribers.len(), &topic.subscribers[..]);
        let slots = by_audience.entry(audience).or_default();
        slots.extend(topic.slots.clone());
    }
    let claimant = |slot: usize| claims.owner(slot);
    let pools = (by_audience.iter())
        .map(|(&(_, subscribers), slots)| Pool::new(subscribers, slots, claimant))
        .collect();
    let mut owners = Balance::new(layout, pools).finish();

    if let Some(racks) = &layout.racks {
        // Unclaimed partitions may be those that the last generation withheld. To take yet more
        // away now could make one rebalance follow another for ever.
        let may_take_away = claims.cover_every_slot();
        for slots in by_audience.into_values() {
            let (mut kept, moved): (Vec<_>, Vec<_>) =
                (slots.into_iter()).partition(|&slot| owners[slot] == claimant(slot));
            swap(racks, &moved, &mut owners);
            if may_take_away {
                kept.extend(moved);
                swap(racks, &kept, &mut owners);
            }
        }
    }
    owners
}

fn swap(racks: &Racks, slots: &[usize], owners: &mut Owners) {
    let (slots, mut placements): (Vec<_>, Vec<_>) = (slots.iter())
        .filter_map(|&slot| Some((slot, racks.placement(slot, owners[slot]?))))
        .unzip();
    racks.improve(&mut placements);
    for (slot, placement) in slots.into_iter().zip(placements) {
        owners[slot] = Some(placement.member);
    }
}
