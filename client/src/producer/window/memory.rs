//! Who may take memory, and who has to wait.
//!
//! Each partition has an account. Any account may grow until eight ninths of the budget are taken.
//! The rest is a reserve, from which an account may take one buffer if it holds nothing, and
//! otherwise only a small share. So one partition can use nearly the whole budget, and yet stuck
//! partitions leave room for the others, however many they are.
//!
//! The caller that has waited longest is served first, or small records could starve a large one.
//! Other partitions may pass it, but only with memory that it does not need.

use std::collections::BTreeMap;

use super::tuning::HELD_PER_FREE_BYTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AccountId(usize);

/// A caller's right to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    Newcomer,
    /// The caller waits, with this ticket.
    Waiter(u64),
    /// The work will free memory, so it must never wait for any, and may pass the limit.
    Overdraft,
}

/// The total of the accounts passes the limit only by an overdraft.
#[derive(Clone, Default)]
pub(crate) struct MemoryBudget {
    limit: usize,
    charged: usize,
    accounts: Vec<Usage>,
    /// How many accounts hold anything.
    holders: usize,
    /// By ticket, each with its account and the bytes that it needs. An account has at most one.
    waiters: BTreeMap<u64, (AccountId, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    held: usize,
    has_waiter: bool,
}

impl MemoryBudget {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub(crate) fn open_account(&mut self) -> AccountId {
        self.accounts.push(Usage::default());
        AccountId(self.accounts.len() - 1)
    }

    pub(crate) fn charged(&self) -> usize {
        self.charged
    }

    pub(crate) fn held(&self, account: AccountId) -> usize {
        self.accounts.get(account.0).map_or(0, |usage| usage.held)
    }

    pub(crate) fn admits(&self, account: AccountId, more: usize, claim: Claim) -> bool {
        let Usage { held, has_waiter } = self.accounts[account.0];
        let Some(left) = self.limit.checked_sub(self.charged + more) else {
            return claim == Claim::Overdraft;
        };
        let others = self.holders.saturating_sub(1).max(1);
        let fits = self.charged / HELD_PER_FREE_BYTE <= left
            || held == 0
            || held + more <= left / (2 * others);
        match (claim, self.waiters.first_key_value()) {
            (Claim::Overdraft, _) => true,
            (Claim::Newcomer, _) if has_waiter => false,
            (_, Some((&first, &(_, needed)))) if claim != Claim::Waiter(first) && needed > left => {
                fits && held + more <= self.limit.saturating_sub(needed) / (self.holders + 1)
            }
            _ => fits,
        }
    }

    /// Charges an account for `added` bytes in place of `removed`.
    pub(crate) fn adjust(&mut self, account: AccountId, added: usize, removed: usize) {
        let held = &mut self.accounts[account.0].held;
        self.holders -= usize::from(*held > 0);
        *held = *held + added - removed;
        self.holders += usize::from(*held > 0);
        self.charged = self.charged + added - removed;
    }

    /// Returns the ticket of a caller that begins to wait for `needed` bytes.
    pub(crate) fn add_waiter(&mut self, account: AccountId, needed: usize) -> u64 {
        let ticket = self
            .waiters
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        self.waiters.insert(ticket, (account, needed));
        self.accounts[account.0].has_waiter = true;
        ticket
    }

    pub(crate) fn remove_waiter(&mut self, ticket: u64) {
        if let Some((account, _)) = self.waiters.remove(&ticket) {
            self.accounts[account.0].has_waiter = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIMIT: usize = 90_000;

    /// Takes `step` bytes for as long as that is allowed, and returns what the account then holds.
    fn fill(budget: &mut MemoryBudget, account: AccountId, step: usize) -> usize {
        while budget.admits(account, step, Claim::Newcomer) {
            budget.adjust(account, step, 0);
        }
        budget.held(account)
    }

    #[test]
    fn many_stuck_partitions_leave_room_for_a_large_record_in_whatever_order_they_fill() {
        for (count, take_turns) in [(30, true), (30, false), (1000, true)] {
            let mut budget = MemoryBudget::new(32 << 20);
            let stuck: Vec<_> = (0..count).map(|_| budget.open_account()).collect();
            let mut turns = stuck.iter().cycle();
            while let Some(&next) = turns.next()
                && take_turns
                && budget.admits(next, 1024, Claim::Newcomer)
            {
                budget.adjust(next, 1024, 0);
            }
            for &account in &stuck {
                fill(&mut budget, account, 1024);
                budget.add_waiter(account, 1024);
            }
            let healthy = budget.open_account();
            assert!(
                budget.admits(healthy, 256 << 10, Claim::Newcomer),
                "{count}"
            );
        }
    }

    #[test]
    fn a_stuck_partition_and_its_waiter_leave_room_for_the_others() {
        let mut budget = MemoryBudget::new(LIMIT);
        let [stuck, other] = [(); 2].map(|()| budget.open_account());
        assert_eq!(fill(&mut budget, stuck, 1000), 80_000);
        budget.add_waiter(stuck, 1000);
        assert!(!budget.admits(stuck, 1, Claim::Newcomer));
        assert_eq!(fill(&mut budget, other, 1000), 3000);
    }

    #[test]
    fn a_partition_that_holds_nothing_may_take_the_whole_budget() {
        let mut budget = MemoryBudget::new(LIMIT);
        let account = budget.open_account();
        assert!(budget.admits(account, LIMIT, Claim::Newcomer));
        assert!(!budget.admits(account, LIMIT + 1, Claim::Newcomer));
        assert!(budget.admits(account, LIMIT + 1, Claim::Overdraft));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn partitions_that_refill_at_once_cannot_starve_a_large_record(
            needed in 1..=LIMIT,
            steps in prop::collection::vec(100..5000usize, 1..20),
        ) {
            let mut budget = MemoryBudget::new(LIMIT);
            let busy: Vec<_> = steps.iter().map(|step| (budget.open_account(), *step)).collect();
            for &(account, step) in &busy {
                fill(&mut budget, account, step);
            }
            let account = budget.open_account();
            let claim = Claim::Waiter(budget.add_waiter(account, needed));
            let mut was_admitted = false;
            for &(other, step) in busy.iter().cycle().take(3 * busy.len()) {
                budget.adjust(other, 0, budget.held(other));
                fill(&mut budget, other, step);
                prop_assert!(budget.charged() <= LIMIT);
                was_admitted |= budget.admits(account, needed, claim);
            }
            prop_assert!(was_admitted);
        }
    }
}
