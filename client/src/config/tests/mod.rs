mod loading;
mod reference;
