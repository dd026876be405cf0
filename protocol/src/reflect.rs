//! Messages of any API, for tests.
