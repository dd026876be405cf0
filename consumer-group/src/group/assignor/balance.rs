//! Evens out the members' partition counts, starting from the partitions that they own.
//!
//! The least loaded member takes one partition at a time: a free one, or else one from a member that
//! has at least two more. If its subscription offers neither, it may take from a peer, which then
//! takes a replacement in the same way. That is a chain. A member that no chain can help is finished.
//! The result is as even as the subscriptions allow. If the members' claims fit such a result, every
//! claim is honoured.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;

use super::layout::{Layout, Owners};

/// How many partitions are looked at for one in the taker's rack. Swaps in `locality` fix the rest.
const RACK_LOOKAHEAD: usize = 16;

/// The partitions of all topics that have the same subscribers. Any one is as good as another.
pub(super) struct Pool<'a> {
    subscribers: &'a [usize],
    free: Vec<usize>,
    /// For each member, the partitions that it owned before. No list is empty.
    kept: BTreeMap<usize, Vec<usize>>,
    /// For each member, its new partitions, which cost nothing to pass on. No list is empty.
    fresh: BTreeMap<usize, Vec<usize>>,
    /// The widest search that found nothing in this pool. Searches no wider than that skip it.
    exhausted: Option<Reach>,
    last_search: usize,
}

/// What a chain may pass along.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Fresh,
    Anything,
}

/// One partition of a pool goes to `taker`.
#[derive(Clone, Copy)]
struct Transfer {
    pool: usize,
    taker: usize,
}

#[derive(Clone, Default)]
struct MemberLoad {
    load: usize,
    /// The pools that the member subscribes to.
    pools: Vec<usize>,
    /// How many of `pools`, from the first, are known to have no free partition.
    drained: usize,
    /// For each reach, how many of `pools`, from the first, are known to be exhausted.
    searched: [usize; 2],
    /// The members that keep a partition which this member could take. Computed on first use.
    donors: Option<Vec<usize>>,
    /// The pools in which the member still keeps partitions, in ascending order.
    kept_in: Vec<usize>,
    last_search: usize,
    /// The partition that this member gives up if the chain of the last search includes it.
    gives: Option<Transfer>,
}

pub(super) struct Balance<'a> {
    layout: &'a Layout<'a>,
    pools: Vec<Pool<'a>>,
    members: Vec<MemberLoad>,
    /// By load, the members that have taken nothing. An entry whose load has changed is void.
    most_loaded: BinaryHeap<(usize, usize)>,
    searches: usize,
}

impl<'a> Pool<'a> {
    pub fn new(
        subscribers: &'a [usize],
        slots: &[usize],
        claimant: impl Fn(usize) -> Option<usize>,
    ) -> Self {
        let (mut free, mut kept) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for &slot in slots {
            match claimant(slot).filter(|member| subscribers.binary_search(member).is_ok()) {
                Some(member) => kept.entry(member).or_default().push(slot),
                None => free.push(slot),
            }
        }
        free.reverse();
        Self {
            subscribers,
            free,
            kept,
            fresh: BTreeMap::new(),
            exhausted: None,
            last_search: 0,
        }
    }
}

impl MemberLoad {
    /// The member's first pool that has a free partition.
    fn free_pool(&mut self, pools: &[Pool<'_>]) -> Option<usize> {
        while pools[*self.pools.get(self.drained)?].free.is_empty() {
            self.drained += 1;
        }
        Some(self.pools[self.drained])
    }

    /// The indexes into `self.pools` at which a search may still find something.
    fn unsearched(&mut self, pools: &[Pool<'_>], reach: Reach) -> Range<usize> {
        let first = &mut self.searched[reach as usize];
        let is_exhausted = |&&pool: &&usize| pools[pool].exhausted >= Some(reach);
        *first += self.pools[*first..].iter().take_while(is_exhausted).count();
        *first..self.pools.len()
    }
}

impl<'a> Balance<'a> {
    /// Earlier pools are used up first, so those with few subscribers should lead.
    pub fn new(layout: &'a Layout<'a>, pools: Vec<Pool<'a>>) -> Self {
        let mut members = vec![MemberLoad::default(); layout.members];
        for (number, pool) in pools.iter().enumerate() {
            for &member in pool.subscribers {
                members[member].pools.push(number);
            }
            for (&member, slots) in &pool.kept {
                members[member].load += slots.len();
                members[member].kept_in.push(number);
            }
        }
        Self {
            layout,
            pools,
            most_loaded: members.iter().map(|member| member.load).zip(0..).collect(),
            members,
            searches: 0,
        }
    }

    pub fn finish(mut self) -> Owners {
        let loads = self.members.iter().map(|member| member.load);
        let mut queue: BinaryHeap<_> = loads.zip(0..).map(Reverse).collect();
        while let Some(Reverse((load, taker))) = queue.pop() {
            if load != self.members[taker].load {
                continue;
            }
            let free = self.members[taker].free_pool(&self.pools);
            let source = (free.map(|pool| (None, Transfer { pool, taker })))
                .or_else(|| self.chain(taker, Reach::Fresh))
                .or_else(|| self.most_loaded_donor(taker))
                .or_else(|| self.chain(taker, Reach::Anything));
            let Some((donor, step)) = source else {
                continue;
            };
            self.pass_along(donor, step, taker);
            self.members[taker].load += 1;
            queue.push(Reverse((load + 1, taker)));
            if let Some(donor) = donor {
                self.members[donor].load -= 1;
                queue.push(Reverse((self.members[donor].load, donor)));
                self.most_loaded.push((self.members[donor].load, donor));
            }
        }

        let mut owners = vec![None; self.layout.slots];
        for (&member, slots) in (self.pools.iter()).flat_map(|p| p.kept.iter().chain(&p.fresh)) {
            slots.iter().for_each(|&slot| owners[slot] = Some(member));
        }
        owners
    }

    /// Taking from the most loaded member means that no donor falls so low that it must take too.
    fn most_loaded_donor(&mut self, taker: usize) -> Option<(Option<usize>, Transfer)> {
        let enough = self.members[taker].load + 2;
        // Where subscriptions overlap widely, the most loaded member will do without a search.
        let (_, most_loaded) = self
            .most_loaded_member()
            .filter(|&(load, _)| load >= enough)?;
        if let Some(pool) = self.offer(most_loaded, taker) {
            return Some((Some(most_loaded), Transfer { pool, taker }));
        }
        let known = self.members[taker].donors.take();
        let offer = |donor: usize| self.offer(donor, taker);
        let load = |member: usize| self.members[member].load;
        let mut donors = known.unwrap_or_else(|| {
            (0..self.members.len())
                .filter(|&donor| load(donor) >= enough && offer(donor).is_some())
                .collect()
        });
        let mut found = None;
        while let Some(at) = (0..donors.len()).max_by_key(|&at| load(donors[at])) {
            let donor = donors[at];
            if load(donor) < enough {
                donors.clear();
            } else if let Some(pool) = offer(donor) {
                found = Some((Some(donor), Transfer { pool, taker }));
                break;
            } else {
                donors.swap_remove(at);
            }
        }
        self.members[taker].donors = Some(donors);
        found
    }

    /// Members that have taken a partition are left out: they have at most one more than any other.
    fn most_loaded_member(&mut self) -> Option<(usize, usize)> {
        loop {
            let &(load, member) = self.most_loaded.peek()?;
            if load == self.members[member].load {
                return Some((load, member));
            }
            self.most_loaded.pop();
        }
    }

    /// A pool that `donor` keeps partitions of, and that `taker` subscribes to.
    fn offer(&self, donor: usize, taker: usize) -> Option<usize> {
        let mut kept_in = self.members[donor].kept_in.iter().copied();
        kept_in.find(|pool| self.members[taker].pools.binary_search(pool).is_ok())
    }

    /// Searches breadth first, and returns the far end of the chain.
    fn chain(&mut self, first: usize, reach: Reach) -> Option<(Option<usize>, Transfer)> {
        self.searches += 1;
        let search = self.searches;
        let enough = self.members[first].load + 2;
        self.members[first].last_search = search;
        let (mut takers, mut seen) = (VecDeque::from([first]), Vec::new());
        while let Some(taker) = takers.pop_front() {
            for at in self.members[taker].unsearched(&self.pools, reach) {
                let number = self.members[taker].pools[at];
                let pool = &mut self.pools[number];
                if pool.last_search == search || pool.exhausted >= Some(reach) {
                    continue;
                }
                pool.last_search = search;
                seen.push(number);
                let (pool, step) = (
                    &self.pools[number],
                    Transfer {
                        pool: number,
                        taker,
                    },
                );
                let kept = pool.kept.keys().take_while(|_| reach == Reach::Anything);
                for &holder in pool.fresh.keys().chain(kept) {
                    let member = &mut self.members[holder];
                    if member.last_search == search {
                        continue;
                    }
                    (member.last_search, member.gives) = (search, Some(step));
                    if let Some(pool) = member.free_pool(&self.pools) {
                        return Some((
                            None,
                            Transfer {
                                pool,
                                taker: holder,
                            },
                        ));
                    } else if member.load >= enough {
                        return Some((Some(holder), step));
                    }
                    takers.push_back(holder);
                }
            }
        }
        for pool in seen {
            self.pools[pool].exhausted = Some(reach);
        }
        None
    }

    /// Moves one partition over each link of a chain, from its far end to `last`.
    fn pass_along(&mut self, mut giver: Option<usize>, mut step: Transfer, last: usize) {
        loop {
            self.transfer(giver, step);
            match self.members[step.taker].gives {
                Some(next) if step.taker != last => (giver, step) = (Some(step.taker), next),
                _ => return,
            }
        }
    }

    fn transfer(&mut self, giver: Option<usize>, Transfer { pool, taker }: Transfer) {
        let pick = |slots: &mut Vec<usize>| {
            let local = self.layout.racks.as_ref().and_then(|racks| {
                let mut near = (0..slots.len()).rev().take(RACK_LOOKAHEAD);
                near.find(|&at| racks.is_local(racks.placement(slots[at], taker)))
            });
            local.map(|at| slots.remove(at)).or_else(|| slots.pop())
        };
        let (number, pool) = (pool, &mut self.pools[pool]);
        let slot = match giver {
            None => pick(&mut pool.free),
            Some(giver) => (([&mut pool.fresh, &mut pool.kept]).into_iter()).find_map(|held| {
                let slots = held.get_mut(&giver)?;
                let slot = pick(slots);
                if slots.is_empty() {
                    held.remove(&giver);
                }
                slot
            }),
        };
        if let Some(giver) = giver.filter(|giver| !pool.kept.contains_key(giver)) {
            let kept_in = &mut self.members[giver].kept_in;
            if let Ok(at) = kept_in.binary_search(&number) {
                kept_in.remove(at);
            }
        }
        pool.fresh.entry(taker).or_default().extend(slot);
    }
}
