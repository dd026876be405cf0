mod loading;
mod providers;
mod reference;
mod security;
mod services;
