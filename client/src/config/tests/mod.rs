mod aws;
mod loading;
mod oauth;
mod providers;
mod reference;
mod security;
mod services;

/// A path as a properties file has it, where a backslash would begin an escape.
fn with_slashes(path: &std::path::Path) -> String {
    path.to_str().unwrap().replace('\\', "/")
}
