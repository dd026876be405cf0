//! `steady completions`.

use clap_complete::Shell;

use crate::exit::Result;
use crate::stdout;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write them for
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Args {
    pub async fn run(self) -> Result {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::flags(), "steady", &mut script);
        stdout::print(script).await
    }
}
