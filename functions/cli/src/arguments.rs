//! The command line. Its options come from the same table as the variables and the file's keys.

use clap::{Arg, ArgAction, ArgMatches, FromArgMatches, Subcommand, ValueEnum};
use tidegate_pipeline::internal::{Dialect, OPTIONS, OptionSpec, Shape};
use tidegate_pipeline::{Error, Options};

use crate::acl::AclCommand;
use crate::librarian::{ArchiverCommand, SchemaCommand};

#[derive(Clone, Subcommand)]
pub enum Command {
    /// Run one window: deliver what has changed, commit, and exit
    Drain,
    /// Deliver changes as they arrive, until stopped
    #[command(alias = "start")]
    Run,
    /// Create what is missing and load the tables, with no deadline
    Init,
    /// Show changes as they happen, leaving nothing behind on the source
    Tail,
    /// Show where the pipeline stands
    Status {
        /// Open the status page in a browser, and serve it from the checkpoint until stopped
        #[arg(long)]
        open: bool,
    },
    /// Check source, target, checkpoint and catalog, and say how to mend what is found
    Doctor,
    /// Fold the lake's deltas into its base, and remove what has been kept long enough
    Compact {
        /// [default: all]
        #[arg(value_name = "TABLE")]
        only: Vec<String>,
        /// Pass over tables whose deltas are not worth the rewrite yet, as the Lambda does
        #[arg(long)]
        if_worthwhile: bool,
        /// Also remove at once all that is only kept for a time: replaced files, folded deltas and deleted rows
        #[arg(long, conflicts_with = "if_worthwhile")]
        purge: bool,
    },
    /// Print a query for the current rows of a table in the lake
    Sql {
        table: String,
        /// The engine that will run it
        #[arg(long, value_enum, default_value = "duckdb", ignore_case = true)]
        dialect: Engine,
    },
    /// Compare the lake with the source, value by value; with --repair, read again the rows that differ
    Verify {
        /// [default: all]
        #[arg(value_name = "TABLE")]
        only: Vec<String>,
        /// Leave out the rows and columns that the publication filters out
        #[arg(long)]
        published_only: bool,
    },
    /// Set tables aside as stale; with none named, stop the pipeline's windows from reading
    Pause {
        /// Names or globs
        #[arg(value_name = "TABLE")]
        only: Vec<String>,
    },
    /// Load paused tables again; with none named, let a paused pipeline go on
    Resume {
        /// Names or globs
        #[arg(value_name = "TABLE")]
        only: Vec<String>,
    },
    /// List the source's tables, and whether each would be captured
    Discover {
        /// Also list the roles that may read each table, and which columns
        #[arg(long)]
        acl: bool,
        /// pg-cdc's flag; nothing is written either way
        #[arg(long, hide = true)]
        dry_run: bool,
    },
    /// Print the settings in force as tidegate.yml, with secrets hidden
    Config,
    /// Load tables again; with none named, replace the slot and load them all. With --repair, only rows that differ
    Resync {
        /// Names or globs
        #[arg(value_name = "TABLE")]
        reload: Vec<String>,
        /// Replace the slot and load nothing, on your word that nothing was written while there was none
        #[arg(long, conflicts_with = "reload")]
        skip_load: bool,
        /// Replace the lake's rows of append-only tables too, which drops those that the source has deleted
        #[arg(long, requires = "reload")]
        discard_archive: bool,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Drop the slot, the publications and the checkpoint; keep the target
    Teardown {
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Work with the catalog
    #[command(subcommand)]
    Catalog(CatalogCommand),
    /// Classify tables and columns, and keep Lake Formation's tags in line
    #[command(subcommand)]
    Acl(AclCommand),
    /// Librarian's commands
    #[command(subcommand)]
    Archiver(ArchiverCommand),
    /// Librarian's helper for `archiver snapshot`
    #[command(subcommand)]
    Schema(SchemaCommand),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the version
    Version,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Engine {
    Duckdb,
    #[value(alias = "athena")]
    Trino,
    Spark,
}

impl From<Engine> for Dialect {
    fn from(engine: Engine) -> Self {
        match engine {
            Engine::Duckdb => Self::DuckDb,
            Engine::Trino => Self::Trino,
            Engine::Spark => Self::Spark,
        }
    }
}

#[derive(Clone, Subcommand)]
pub enum CatalogCommand {
    /// Create or repair the lake's tables in the catalog
    Register,
}

fn grammar() -> clap::Command {
    Command::augment_subcommands(clap::Command::new("tidegate"))
        .about("Change data capture with no server to run")
        .after_help(
            "Each option is also a TIDEGATE_* variable and a key of tidegate.yml. Flag beats variable beats file.",
        )
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args(OPTIONS.iter().map(flag))
}

pub fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar(), "tidegate", &mut script);
    script
}

/// Exits with a message if the command line cannot be understood.
pub fn parse() -> (Command, Result<Options, Error>) {
    let matches = grammar().try_get_matches().unwrap_or_else(|error| {
        let (error, words) = (without_secrets(error), std::env::args_os().collect::<Vec<_>>());
        // There, the usual code for wrong usage means drift.
        if error.use_stderr() && words.windows(2).any(|pair| pair == ["acl", "diff"]) {
            drop(error.print());
            std::process::exit(1);
        }
        error.exit()
    });
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let options = options(&command, &matches);
    (command, options)
}

fn options(command: &Command, matches: &ArgMatches) -> Result<Options, Error> {
    // These must print even beside a broken configuration.
    let mut options = if matches!(command, Command::Version | Command::Completions { .. } | Command::Schema(_)) {
        Options::new()
    } else {
        Options::from_environment()?
    };
    if let Command::Archiver(archiver) = command {
        options = archiver.add_to(options)?;
    }
    for spec in OPTIONS {
        let mut values: Vec<String> = matches.get_many(spec.name).into_iter().flatten().cloned().collect();
        if spec.shape == Shape::List && !values.is_empty() {
            values = vec![values.join(",")];
        }
        for value in values {
            options = options.with(spec.name, &value)?;
        }
    }
    Ok(options)
}

fn flag(spec: &OptionSpec) -> Arg {
    let flag = Arg::new(spec.name).long(spec.name).help(spec.help).global(true).action(ArgAction::Append);
    match spec.shape {
        Shape::Value(name) => flag.value_name(name),
        Shape::List => flag.value_name("TABLES"),
        Shape::Properties => flag.value_name("KEY=VALUE"),
        Shape::Switch => flag.num_args(0).default_missing_value("true"),
    }
}

/// clap quotes what it did not expect, and that may be a URL with a password.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    use clap::error::ContextValue;
    let quotes_a_url = |value: &ContextValue| value.to_string().contains("://");
    let revealing: Vec<_> = error.context().filter(|(_, value)| quotes_a_url(value)).map(|(kind, _)| kind).collect();
    for kind in revealing {
        error.insert(kind, ContextValue::String("<a URL>".to_owned()));
    }
    error
}
