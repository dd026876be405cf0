mod aws;
mod loading;
mod oauth;
mod providers;
mod reference;
mod security;
mod services;
