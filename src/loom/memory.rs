//! loom's atomics, arranged so that a whole segment is within its reach.
//!
//! Only the words that a race stores to become loom's. The rest are constants during it, and each would slow
//! every fence. Which words those are is learnt by running the model, again until it stores to no new one.
//!
//! loom lets a load return any store that the memory model allows. So a party that runs after another,
//! without waiting for it, may see it at any step, stopped there for good, or out of order. A load that takes
//! any store but the oldest allowed is a *leap*, and a model bounds those as it bounds preemptions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::rc::Rc;
pub use std::sync::atomic::Ordering;

/// In words. loom's default is too small for a header.
const STACK: usize = 1 << 14;

/// A word that the race stores to. loom holds the number of the store, so that equal values are told apart.
struct Raced {
    store: loom::sync::atomic::AtomicUsize,
    values: RefCell<Vec<u64>>,
}

impl Raced {
    fn number(&self, value: u64) -> usize {
        let mut values = self.values.borrow_mut();
        values.push(value);
        values.len() - 1
    }

    fn value(&self, store: usize) -> u64 {
        self.values.borrow()[store]
    }
}

// loom runs all of a model's threads on the test's own.
thread_local! {
    static WORDS: RefCell<Vec<(u64, Option<Rc<Raced>>)>> = const { RefCell::new(Vec::new()) };
    static KNOWN_TO_RACE: RefCell<BTreeSet<usize>> = const { RefCell::new(BTreeSet::new()) };
    static NEWLY_RACED: RefCell<BTreeSet<usize>> = const { RefCell::new(BTreeSet::new()) };
    static IS_RACING: Cell<bool> = const { Cell::new(false) };
    /// This execution has stored to a word that loom did not know of, so its outcome means nothing.
    static IS_VOID: Cell<bool> = const { Cell::new(false) };
    static LEAPS_LEFT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub struct AtomicU64(usize);

impl Default for AtomicU64 {
    fn default() -> Self {
        WORDS.with_borrow_mut(|words| {
            words.push((0, None));
            Self(words.len() - 1)
        })
    }
}

impl AtomicU64 {
    fn state(&self) -> (u64, Option<Rc<Raced>>) {
        WORDS.with_borrow(|words| words[self.0].clone())
    }

    fn store_unraced(&self, value: u64) {
        WORDS.with_borrow_mut(|words| words[self.0].0 = value);
        if IS_RACING.get() {
            IS_VOID.set(true);
            NEWLY_RACED.with_borrow_mut(|words| words.insert(self.0));
        }
    }

    pub fn load(&self, ordering: Ordering) -> u64 {
        let (value, raced) = self.state();
        let Some(raced) = raced else { return value };
        if LEAPS_LEFT.get() == 0 {
            return raced.value(raced.store.load(ordering));
        }
        // Where loom does not explore, it takes the oldest store allowed.
        loom::stop_exploring();
        let oldest = raced.store.load(Ordering::Relaxed);
        loom::explore();
        let store = raced.store.load(ordering);
        if store != oldest && LEAPS_LEFT.replace(LEAPS_LEFT.get().saturating_sub(1)) == 1 {
            loom::skip_branch();
        }
        raced.value(store)
    }

    pub fn store(&self, value: u64, ordering: Ordering) {
        match self.state().1 {
            Some(raced) => raced.store.store(raced.number(value), ordering),
            None => self.store_unraced(value),
        }
    }

    fn update(&self, ordering: Ordering, change: impl Fn(u64) -> Option<u64>) -> Result<u64, u64> {
        let (value, raced) = self.state();
        let Some(raced) = raced else {
            return change(value).map(|new| self.store_unraced(new)).map(|()| value).ok_or(value);
        };
        // Compares with the newest store, as a processor does. loom's own loop would start from a stale one.
        loop {
            let store = raced.store.compare_exchange(usize::MAX, 0, ordering, Ordering::Relaxed).unwrap_err();
            let value = raced.value(store);
            let new = raced.number(change(value).ok_or(value)?);
            if raced.store.compare_exchange(store, new, ordering, Ordering::Relaxed).is_ok() {
                return Ok(value);
            }
        }
    }

    pub fn fetch_add(&self, amount: u64, ordering: Ordering) -> u64 {
        self.update(ordering, |value| Some(value.wrapping_add(amount))).unwrap_or_else(|value| value)
    }

    pub fn fetch_max(&self, other: u64, ordering: Ordering) -> u64 {
        self.update(ordering, |value| Some(value.max(other))).unwrap_or_else(|value| value)
    }

    pub fn fetch_update(
        &self,
        ordering: Ordering,
        _: Ordering,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        self.update(ordering, change)
    }

    pub fn compare_exchange(&self, old: u64, new: u64, ordering: Ordering, _: Ordering) -> Result<u64, u64> {
        self.update(ordering, |value| (value == old).then_some(new))
    }
}

pub fn fence(ordering: Ordering) {
    if IS_RACING.get() {
        loom::sync::atomic::fence(ordering);
    }
}

/// Lets loom's threads share what they like.
struct OnOneThread<T>(T);

// SAFETY: loom's threads are coroutines of the thread that runs the model.
unsafe impl<T> Send for OnOneThread<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for OnOneThread<T> {}

impl<T> OnOneThread<T> {
    fn get(&self) -> &T {
        &self.0
    }
}

/// Runs `others`, each on a thread of its own, and `first` on this one.
fn run(first: impl FnOnce(), others: &mut [&mut dyn FnMut()]) {
    let spawn = |party: &mut &mut dyn FnMut()| {
        // SAFETY: only the lifetime changes, and each thread is joined before the borrow ends.
        let party = OnOneThread(unsafe { std::mem::transmute::<*mut dyn FnMut(), *mut dyn FnMut()>(*party) });
        // SAFETY: as above, and no other thread has this party.
        loom::thread::Builder::new().stack_size(STACK).spawn(move || unsafe { (**party.get())() }).unwrap()
    };
    let threads: Vec<_> = others.iter_mut().map(spawn).collect();
    first();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// Runs the parties with nothing to order them but their own atomics. Unless preempted, they run in turn.
pub fn race(parties: &mut [&mut dyn FnMut()]) {
    WORDS.with_borrow_mut(|words| {
        for at in KNOWN_TO_RACE.with_borrow(Clone::clone) {
            let (value, raced) = &mut words[at];
            *raced = Some(Rc::new(Raced { store: 0.into(), values: vec![*value].into() }));
        }
    });
    IS_RACING.set(true);
    let (first, others) = parties.split_first_mut().expect("a race has parties");
    run(first, others);
    IS_RACING.set(false);
    WORDS.with_borrow_mut(|words| {
        for (value, raced) in words {
            *value = raced.take().map_or(*value, |raced| raced.value(raced.store.load(Ordering::Relaxed)));
        }
    });
}

/// How far a model is explored. Without preemptions it is only for parties that read nothing of later ones.
#[derive(Clone, Copy)]
pub struct Bound {
    pub preemptions: usize,
    pub leaps: usize,
}

impl Bound {
    /// Every execution of a writer and a reader.
    pub const NONE: Self = Self::leaps(usize::MAX);

    pub const fn leaps(leaps: usize) -> Self {
        Self { preemptions: 0, leaps }
    }
}

/// Explores `model`, which holds one [`race`] and returns what was seen in it, oldest first. Each of those must
/// be in `states`, and none may come before the one seen last. Each of `states` must be seen in some execution.
///
/// `WAITSCOPE_MORE_LEAPS` raises every bound by so many.
pub fn check<S>(bound: Bound, states: &[S], model: impl Fn() -> Vec<S> + 'static)
where
    S: Clone + Debug + PartialEq + 'static,
{
    let more = std::env::var("WAITSCOPE_MORE_LEAPS").map_or(0, |more| more.parse().expect("it is a number"));
    let (reached, executions) = (Rc::new(RefCell::new(BTreeSet::new())), Rc::new(Cell::new(0)));
    let execute = {
        let (states, reached, executions) = (states.to_vec(), reached.clone(), executions.clone());
        Rc::new(move || {
            WORDS.with_borrow_mut(Vec::clear);
            IS_VOID.set(false);
            LEAPS_LEFT.set(bound.leaps.saturating_add(more));
            let seen = model();
            executions.set(executions.get() + 1);
            if !IS_VOID.get() {
                let places: Option<Vec<_>> =
                    seen.iter().map(|seen| states.iter().position(|state| state == seen)).collect();
                let places = places.filter(|places| places.is_sorted());
                reached.borrow_mut().extend(places.unwrap_or_else(|| panic!("saw {seen:?} of {states:?}")));
            }
        })
    };
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(bound.preemptions), 20_000);
    KNOWN_TO_RACE.take();
    loop {
        executions.set(0);
        let execute = OnOneThread(execute.clone());
        builder.check(move || run(|| (), &mut [&mut || execute.get()()]));
        let new = NEWLY_RACED.take();
        if new.is_empty() {
            break;
        }
        KNOWN_TO_RACE.with_borrow_mut(|known| known.extend(new));
    }
    let missed: Vec<_> = states.iter().enumerate().filter(|(at, _)| !reached.borrow().contains(at)).collect();
    assert!(missed.is_empty(), "none of {} executions saw {missed:?}", executions.get());
    println!("{} executions", executions.get());
}
