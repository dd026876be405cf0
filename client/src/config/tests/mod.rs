mod loading;
mod reference;
mod security;
