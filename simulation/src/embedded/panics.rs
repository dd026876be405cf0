//! Panics in tasks, which tokio and the client both turn into errors that a process may survive.

use std::cell::RefCell;
use std::sync::Once;

thread_local! {
    /// `None` outside a run.
    static PANICS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Also returns the panics that this thread survived meanwhile.
pub(super) fn counted<T>(run: impl FnOnce() -> T) -> (T, Vec<String>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let is_first = PANICS.with_borrow_mut(|panics| {
                panics.as_mut().is_none_or(|panics| {
                    panics.push(panic.to_string());
                    panics.len() == 1
                })
            });
            if is_first {
                report(panic);
            }
        }));
    });
    PANICS.set(Some(Vec::new()));
    let result = run();
    (result, PANICS.take().unwrap_or_default())
}
