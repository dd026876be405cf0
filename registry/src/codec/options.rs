//! What a codec has been told, and what follows from that alone.

use std::panic::{AssertUnwindSafe, catch_unwind};

use steady_kafka_client::codec::Field;
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::{Error, ErrorKind, Result};

use crate::format::{Format, uncompilable};
use crate::framing::Framing;
use crate::references::{Resolved, resolve};
use crate::registry::Registry;
use crate::schema::Schema;
use crate::subject::{self, SubjectStrategy};

#[derive(Clone)]
pub(super) struct Setup<F> {
    pub registry: Registry,
    pub format: F,
    pub options: Options,
}

#[derive(Clone, Default)]
pub(super) struct Options {
    pub schema: Option<Schema>,
    pub choice: Choice,
    pub naming: Naming,
    pub framing: Framing,
    pub ignores_rules: bool,
}

/// Which schema a codec writes with.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Choice {
    #[default]
    Lookup,
    Register,
    Latest,
    Id(u32),
}

#[derive(Clone, Debug)]
pub(super) enum Naming {
    Strategy(SubjectStrategy),
    Fixed(String),
}

impl Default for Naming {
    fn default() -> Self {
        Self::Strategy(SubjectStrategy::default())
    }
}

/// A codec's own schema.
pub(super) struct Own {
    pub resolved: Resolved,
    /// Whether its imports come with the program, so that their versions are not known yet.
    pub has_local_imports: bool,
}

impl<F: Format> Setup<F> {
    pub async fn own(&self) -> Result<Option<Own>> {
        let named = |error: Error| error.context("the codec's own schema");
        let own = match &self.options.schema {
            Some(schema) => Some(schema.clone().into()),
            None => guarded(|| self.format.own_schema()).map_err(named)?,
        };
        let Some(mut resolved) = own else {
            return Ok(None);
        };
        check_type::<F>(&resolved.schema, ErrorKind::Config).map_err(named)?;
        let has_local_imports = !resolved.imports.is_empty();
        if !has_local_imports {
            resolved = (resolve(&self.registry, resolved.schema).await).map_err(named)?;
        }
        Ok(Some(Own {
            resolved,
            has_local_imports,
        }))
    }

    /// The subject that `field` is written under.
    pub fn subject(&self, field: Field<'_>, own: Option<&Resolved>) -> Result<String> {
        let nameless = || {
            let message = "the subject strategy needs the name of the record, and the codec has \
                           no schema of its own that gives one";
            Error::new(ErrorKind::Config, message)
        };
        let record_name = || guarded(|| self.format.record_name(own))?.ok_or_else(nameless);
        match &self.options.naming {
            Naming::Strategy(strategy) => strategy.subject(field, record_name),
            Naming::Fixed(subject) => Ok(subject.clone()),
        }
    }

    /// The subject that `field` is read under. A record's name is not known before its schema is.
    pub fn subject_for_reading(&self, field: Field<'_>) -> String {
        match &self.options.naming {
            Naming::Strategy(_) => subject::of_topic(field),
            Naming::Fixed(subject) => subject.clone(),
        }
    }
}

/// An error of this `kind` if `schema` is not in the format's language.
pub(super) fn check_type<F: Format>(schema: &Schema, kind: ErrorKind) -> Result<()> {
    match (schema.schema_type(), F::SCHEMA_TYPE) {
        (found, Some(wanted)) if found != wanted => {
            Err(Error::new(kind, format!("it is {found}, not {wanted}")))
        }
        _ => Ok(()),
    }
}

/// An error in getting ready, which must not be taken for the fault of a record or a value.
pub(super) fn blameless(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Invalid => error.with_kind(ErrorKind::Config),
        _ => error,
    }
}

/// Runs another crate's compiler on a schema, which anyone with the right to register may have made.
pub(super) fn guarded<T>(compile: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(compile))
        .unwrap_or_else(|_| Err(uncompilable("its compiler panicked")))
}
