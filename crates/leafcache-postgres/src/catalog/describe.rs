//! Reading a table's description, and refusing what cannot be mirrored rightly. No query here waits
//! for the table's lock.

use std::collections::BTreeSet;

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Row;
use tokio_postgres::types::{Kind, Oid, Type};

use super::{Fingerprint, Name, Shape, Watched, publication};
use crate::builder::Settings;
use crate::error::{Error, Result, of_sql};
use crate::row::{Column, KeyKind, Layouts};
use crate::wire::{Sql, column};

/// The table, what inherits from it, and the partitioned tables above it.
const FAMILY: &str = "
    WITH RECURSIVE root AS (
        SELECT c.oid, 0 AS depth FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = $1 AND relname = $2
    ), below AS (
        TABLE root UNION
        SELECT inhrelid, depth + 1 FROM pg_inherits JOIN below ON inhparent = below.oid
        WHERE NOT inhdetachpending
    ), above AS (
        TABLE root UNION
        SELECT inhparent, depth - 1 FROM pg_inherits JOIN above ON inhrelid = above.oid
            JOIN pg_class c ON c.oid = inhparent
        WHERE relkind = 'p' AND NOT inhdetachpending
    )
    SELECT c.oid, relnamespace, format('%I.%I', nspname, relname), depth, relkind::text,
        relpersistence = 'p', relispartition, relrowsecurity,
        relreplident IN ('d', 'f') OR (relreplident = 'i' AND EXISTS (
            SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indisreplident)),
        has_table_privilege(c.oid, 'SELECT'), has_schema_privilege(n.oid, 'USAGE')
    FROM (TABLE below UNION TABLE above) family
        JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    ORDER BY abs(depth)";

const PRIMARY_KEY: &str = "
    SELECT indimmediate, ARRAY(SELECT indkey[n] FROM generate_series(0, indnkeyatts - 1) n)
    FROM pg_index WHERE indrelid = $1 AND indisprimary AND indisvalid";

const COLUMNS: &str = "
    SELECT attnum, attname::text, atttypid, format_type(atttypid, atttypmod), attgenerated <> '',
        coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), true)
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// Each type that the columns' types are made of.
const TYPES: &str = "
    WITH RECURSIVE used AS (
        SELECT atttypid AS oid FROM pg_attribute
        WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        UNION
        SELECT part FROM used JOIN pg_type t USING (oid), LATERAL (
            SELECT typelem UNION ALL SELECT typbasetype
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
            UNION ALL SELECT atttypid FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
        ) parts (part)
    )
    SELECT oid, format_type(oid, NULL), typsend::oid <> 0, typtype = 'e', typrelid
    FROM used JOIN pg_type USING (oid)";

/// A row of [`FAMILY`].
pub(super) struct Relation {
    pub oid: Oid,
    pub schema: Oid,
    /// Quoted for SQL.
    pub name: String,
    /// Zero for the table, more for what inherits from it, and less for its ancestors.
    pub depth: i32,
}

/// Describes a table. Call this within a transaction that has one snapshot.
pub(crate) async fn describe(
    sql: &Sql,
    settings: &Settings,
    name: &Name,
    layouts: &Layouts,
) -> Result<Shape> {
    let rows = sql.query(FAMILY, &[(&name.schema, Type::TEXT), (&name.table, Type::TEXT)]).await?;
    let family = rows.iter().map(|row| check_relation(row, settings, name));
    let family = family.collect::<Result<Vec<_>>>()?;
    let gone = || Error::Unsupported(format!("{} no longer exists", name.sql));
    let table = family.first().ok_or_else(gone)?.oid;

    let oids =
        |wanted: fn(&&Relation) -> bool| family.iter().filter(wanted).map(|it| it.oid).collect();
    let mut watched = Watched {
        tables: [table].into(),
        relations: oids(|it| it.depth >= 0),
        ancestors: oids(|it| it.depth < 0),
        schemas: family.iter().map(|it| it.schema).collect(),
        ..Watched::default()
    };
    (watched.enums, watched.composites) = check_types(sql, name, table).await?;
    let Columns { stored, key, generated } = read_columns(sql, name, table).await?;
    publication::check(sql, &settings.publication, name, &family, &mut watched).await?;

    let fingerprint_sql = format!("SELECT {}", watched.sql());
    let fingerprint = Fingerprint::read(sql, &fingerprint_sql).await?;
    let layout = layouts.intern(stored, key, generated);
    let quoted = |index: usize| escape_identifier(&layout.columns[index].name);
    let all = Vec::from_iter((0..layout.columns.len()).map(quoted)).join(", ");
    let select_sql = format!("SELECT {all} FROM {}", name.sql);
    let key = Vec::from_iter(layout.key.iter().map(|&(index, _)| quoted(index))).join(", ");
    let arrays = layout.key.iter().zip(1..).map(|((_, kind), n)| format!("${n}::{}[]", kind.sql()));
    let arrays = Vec::from_iter(arrays).join(", ");
    // A prepared statement cannot change its result's types, so each layout has a text of its own.
    let id = layout.id;
    let lookup_sql =
        format!("{select_sql} WHERE ({key}) IN (SELECT * FROM unnest({arrays})) -- {id:?}");
    let relations = watched.relations.iter().copied().collect();
    Ok(Shape { layout, relations, watched, fingerprint, fingerprint_sql, select_sql, lookup_sql })
}

fn check_relation(row: &Row, settings: &Settings, table: &Name) -> Result<Relation> {
    let (oid, schema, name, depth) =
        (column(row, 0)?, column(row, 1)?, column(row, 2)?, column(row, 3)?);
    let relation = Relation { oid, schema, name, depth };
    let (name, kind) = (&relation.name, column::<&str>(row, 4)?);
    let flag = |index| column::<bool>(row, index);
    let (is_logged, is_partition, has_row_security) = (flag(5)?, flag(6)?, flag(7)?);
    let (has_identity, may_select, may_use_schema) = (flag(8)?, flag(9)?, flag(10)?);

    let role = escape_identifier(&settings.address.user);
    let unsupported = |what: &str| Err(Error::Unsupported(format!("{name} {what}")));
    let lacks = |what: &str, remedy: String| Err(Error::setup(format!("{name} {what}"), remedy));
    match depth {
        ..0 => Ok(relation),
        1.. if !is_partition => unsupported(&format!("inherits from {}", table.sql)),
        _ if !matches!(kind, "r" | "p") => unsupported("is not an ordinary or a partitioned table"),
        // The stream would send every row, whatever the policies.
        0 if has_row_security => unsupported("has row security"),
        0 if !may_use_schema => {
            let remedy =
                format!("GRANT USAGE ON SCHEMA {} TO {role};", escape_identifier(&table.schema));
            lacks(&format!("is in a schema that {role} may not use"), remedy)
        }
        0 if !may_select => lacks(
            &format!("may not be read by {role}"),
            format!("GRANT SELECT ON {name} TO {role};"),
        ),
        _ if !is_logged => lacks("is unlogged", format!("ALTER TABLE {name} SET LOGGED;")),
        _ if kind == "r" && !has_identity => lacks(
            "has a replica identity that is not its primary key",
            format!("ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"),
        ),
        _ => Ok(relation),
    }
}

/// Returns the enums and the composite types' relations, whose changes alter the rows' meaning.
async fn check_types(sql: &Sql, name: &Name, table: Oid) -> Result<(BTreeSet<Oid>, BTreeSet<Oid>)> {
    let (mut enums, mut composites) = (BTreeSet::new(), BTreeSet::new());
    for row in &sql.query(TYPES, &[(&table, Type::OID)]).await? {
        if !column::<bool>(row, 2)? {
            let (table, type_name) = (&name.sql, column::<&str>(row, 1)?);
            let why = format!("{table} uses the type {type_name}, which has no binary form");
            return Err(Error::Unsupported(why));
        }
        enums.extend(column::<bool>(row, 3)?.then_some(column::<Oid>(row, 0)?));
        composites.extend(Some(column::<Oid>(row, 4)?).filter(|&oid| oid != 0));
    }
    Ok((enums, composites))
}

struct Columns {
    stored: Vec<Column>,
    key: Vec<(usize, KeyKind)>,
    /// The stream leaves these out.
    generated: Vec<String>,
}

async fn read_columns(sql: &Sql, name: &Name, table: Oid) -> Result<Columns> {
    let (mut rows, mut generated) = (Vec::new(), Vec::new());
    for row in sql.query(COLUMNS, &[(&table, Type::OID)]).await? {
        if column(&row, 4)? { generated.push(column(&row, 1)?) } else { rows.push(row) }
    }
    let declared = rows.iter().map(|row| column(row, 2)).collect::<Result<Vec<Oid>>>()?;
    let columns = rows.iter().zip(types_of(sql, &declared).await?).map(|(row, base_type)| {
        Ok(Column { name: column(row, 1)?, declared_type: column(row, 2)?, base_type })
    });
    let stored = columns.collect::<Result<Vec<_>>>()?;

    let (primary_key, table) = (sql.query(PRIMARY_KEY, &[(&table, Type::OID)]).await?, &name.sql);
    let Some(primary_key) = primary_key.first() else {
        let remedy = format!("ALTER TABLE {table} ADD PRIMARY KEY (id); -- with its own columns");
        return Err(Error::setup(format!("{table} has no primary key"), remedy));
    };
    let unsupported = |what: &str| Error::Unsupported(format!("the primary key of {table} {what}"));
    if !column::<bool>(primary_key, 0)? {
        // Two rows may then share a key for a moment, and the stream cannot tell them apart.
        return Err(unsupported("is deferrable"));
    }
    let key = column::<Vec<i16>>(primary_key, 1)?.into_iter().map(|number| {
        let index = rows.iter().position(|row| column(row, 0) == Ok(number));
        let index = index.ok_or_else(|| unsupported("has a generated column"))?;
        let (Column { name, base_type, .. }, row) = (&stored[index], &rows[index]);
        if !column::<bool>(row, 5)? {
            return Err(unsupported(&format!("has a nondeterministic collation on {name:?}")));
        }
        let type_name: &str = column(row, 3)?;
        let kind = KeyKind::of(base_type).ok_or_else(|| {
            unsupported(&format!(
                "has {name:?} of type {type_name}; only for integers, uuid, text, varchar and \
                bytea are equal values known to have equal bytes"
            ))
        })?;
        Ok((index, kind))
    });
    Ok(Columns { key: key.collect::<Result<_>>()?, stored, generated })
}

/// The types as a `SELECT` would report them, which is with each domain's base in its place.
async fn types_of(sql: &Sql, oids: &[Oid]) -> Result<Vec<Type>> {
    // The client looks up the types of a statement's parameters, given only their ids.
    let by_id = |&oid: &Oid| Type::new(String::new(), oid, Kind::Simple, String::new());
    sql.client.clear_type_cache();
    let statement =
        sql.client.prepare_typed("SELECT", &Vec::from_iter(oids.iter().map(by_id))).await;
    Ok(statement
        .map_err(of_sql)?
        .params()
        .iter()
        .map(|it| crate::row::base_of(it).clone())
        .collect())
}
