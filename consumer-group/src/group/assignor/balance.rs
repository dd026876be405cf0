//! Evens out the members' loads, starting from what they hold.
//!
//! The member with the least takes one partition at a time: a free one, or else one of a member
//! that has at least two more. If its subscription offers neither, it may take from a peer that
//! makes up for it in the same way. A member that no such chain can help is finished. So the result
//! is as even as the subscriptions allow, and if the claims fit such a result, all are honoured.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;

use super::layout::{Layout, Owners};

/// How many partitions are looked at for one in the taker's rack. Trades fix the rest.
const RACK_LOOKAHEAD: usize = 16;

/// The partitions of all topics that have the same subscribers. Any one is as good as another.
pub(super) struct Pool<'a> {
    subscribers: &'a [usize],
    free: Vec<usize>,
    /// By member, what it had before. No list is empty.
    kept: BTreeMap<usize, Vec<usize>>,
    /// By member, what is new to it and so costs nothing to pass on. No list is empty.
    fresh: BTreeMap<usize, Vec<usize>>,
    /// The widest search that went through here in vain. None as narrow need come again.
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
struct Step {
    pool: usize,
    taker: usize,
}

#[derive(Clone, Default)]
struct Member {
    load: usize,
    /// The pools that it subscribes to.
    pools: Vec<usize>,
    /// How many of those, from the first, are known to have nothing free.
    drained: usize,
    /// For each reach, how many of them, from the first, are known to be exhausted.
    searched: [usize; 2],
    /// The members that kept something that it could take, once it has had to ask.
    donors: Option<Vec<usize>>,
    /// The pools that it still keeps partitions of, in ascending order.
    kept_in: Vec<usize>,
    last_search: usize,
    /// Where a partition of its own goes if the last search leads through it.
    gives: Option<Step>,
}

pub(super) struct Balance<'a> {
    layout: &'a Layout<'a>,
    pools: Vec<Pool<'a>>,
    members: Vec<Member>,
    /// By load, the members that have taken nothing. An entry whose load has changed is void.
    richest: BinaryHeap<(usize, usize)>,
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

impl Member {
    /// The first of its pools that has a free partition.
    fn free_pool(&mut self, pools: &[Pool<'_>]) -> Option<usize> {
        while pools[*self.pools.get(self.drained)?].free.is_empty() {
            self.drained += 1;
        }
        Some(self.pools[self.drained])
    }

    /// The places of those of its pools that a search may still find something in.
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
        let mut members = vec![Member::default(); layout.members];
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
            richest: members.iter().map(|member| member.load).zip(0..).collect(),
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
            let source = (free.map(|pool| (None, Step { pool, taker })))
                .or_else(|| self.chain(taker, Reach::Fresh))
                .or_else(|| self.richest_donor(taker))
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
                self.richest.push((self.members[donor].load, donor));
            }
        }

        let mut owners = vec![None; self.layout.slots];
        for (&member, slots) in (self.pools.iter()).flat_map(|p| p.kept.iter().chain(&p.fresh)) {
            slots.iter().for_each(|&slot| owners[slot] = Some(member));
        }
        owners
    }

    /// Taking from the richest means that no donor falls so low that it must take in turn.
    fn richest_donor(&mut self, taker: usize) -> Option<(Option<usize>, Step)> {
        let enough = self.members[taker].load + 2;
        // Where subscriptions overlap widely the richest of all will do, and that needs no search.
        let (_, richest) = self.richest_of_all().filter(|&(load, _)| load >= enough)?;
        if let Some(pool) = self.offer(richest, taker) {
            return Some((Some(richest), Step { pool, taker }));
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
                found = Some((Some(donor), Step { pool, taker }));
                break;
            } else {
                donors.swap_remove(at);
            }
        }
        self.members[taker].donors = Some(donors);
        found
    }

    /// Those that have taken are left out: they have at most one more than the poorest.
    fn richest_of_all(&mut self) -> Option<(usize, usize)> {
        loop {
            let &(load, member) = self.richest.peek()?;
            if load == self.members[member].load {
                return Some((load, member));
            }
            self.richest.pop();
        }
    }

    /// A pool that `donor` keeps partitions of, and that `taker` subscribes to.
    fn offer(&self, donor: usize, taker: usize) -> Option<usize> {
        let mut kept_in = self.members[donor].kept_in.iter().copied();
        kept_in.find(|pool| self.members[taker].pools.binary_search(pool).is_ok())
    }

    /// Searches breadth first, and returns the far end of the chain.
    fn chain(&mut self, first: usize, reach: Reach) -> Option<(Option<usize>, Step)> {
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
                    Step {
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
                            Step {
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
    fn pass_along(&mut self, mut giver: Option<usize>, mut step: Step, last: usize) {
        loop {
            self.hand_over(giver, step);
            match self.members[step.taker].gives {
                Some(next) if step.taker != last => (giver, step) = (Some(step.taker), next),
                _ => return,
            }
        }
    }

    fn hand_over(&mut self, giver: Option<usize>, Step { pool, taker }: Step) {
        let pick = |slots: &mut Vec<usize>| {
            let local = self.layout.racks.as_ref().and_then(|racks| {
                let mut near = (0..slots.len()).rev().take(RACK_LOOKAHEAD);
                near.find(|&at| racks.is_local(racks.seat(slots[at], taker)))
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
