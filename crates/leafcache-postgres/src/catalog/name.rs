//! From the name that a user gave to a table of the catalog.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::error::{Error, Result};
use crate::wire::{Sql, column};

const RESOLVE: &str = "
    SELECT nspname::pg_catalog.text, relname::pg_catalog.text,
        pg_catalog.format('%I.%I', nspname, relname)
    FROM pg_catalog.pg_class c
        JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) relnamespace
    WHERE c.oid OPERATOR(pg_catalog.=) pg_catalog.to_regclass($1)";

const GRANT_USAGE: &str = "
    SELECT format('GRANT USAGE ON SCHEMA %I TO %I;', parts[cardinality(parts) - 1], current_user)
    FROM parse_ident($1) parts";

/// A table's name, once the search path has been applied.
pub(crate) struct Name {
    pub(super) schema: String,
    pub(super) table: String,
    /// Both, quoted for SQL.
    pub sql: String,
}

/// Finds the table that `text` would name in one of the role's own queries.
pub(crate) async fn resolve(sql: &Sql, text: &str) -> Result<Name> {
    let missing = || Error::Settings(format!("there is no table {text:?}"));
    if text.contains('\0') {
        return Err(missing());
    }
    sql.run("SET search_path TO DEFAULT").await?;
    let rows = sql.query(RESOLVE, &[(&text, Type::TEXT)]).await;
    sql.run("SET search_path = ''").await?;
    let row = match rows {
        Err(Error::Refused(why)) if why.contains(SqlState::INSUFFICIENT_PRIVILEGE.code()) => {
            let grant =
                sql.query(GRANT_USAGE, &[(&text, Type::TEXT)]).await?.pop().ok_or_else(missing)?;
            return Err(Error::setup(why, column::<String>(&grant, 0)?));
        }
        Err(Error::Refused(why)) => {
            return Err(Error::Settings(format!("the table {text:?}: {why}")));
        }
        rows => rows?.pop().ok_or_else(missing)?,
    };
    Ok(Name { schema: column(&row, 0)?, table: column(&row, 1)?, sql: column(&row, 2)? })
}
