//! What the stream gives in part, or not at all.

use furrballs_postgres_server::Server;
use leafcache_postgres::{EncodedKey, Error, Row, TableMirror};
use serde_json::{Value, json};

use crate::support::*;

/// A mirror that holds its rows, and one that has to ask for each.
struct Followed {
    server: Server,
    mirrors: [TableMirror<Value>; 2],
}

impl Followed {
    fn new(server: Server) -> Self {
        let table = connect(&server);
        Self { mirrors: [mirror(&table), forgetful(&table)], server }
    }

    /// Runs each transaction with no read between, and checks the rows after the last.
    #[track_caller]
    fn after(&self, transactions: &[&str]) {
        transactions.iter().for_each(|statements| self.server.run(statements));
        self.mirrors.iter().for_each(|mirror| assert_mirrors(mirror, &self.server, "t"));
    }

    #[track_caller]
    fn refuses_after(&self, statements: &str, why: &str) {
        self.server.run(statements);
        for error in self.mirrors.iter().map(|mirror| cause(mirror.get(1))) {
            assert!(matches!(error, Error::Unsupported(_) | Error::Setup { .. }), "{error}");
            assert!(error.to_string().contains(why), "{error}");
        }
    }

    fn loads(&self) -> u64 {
        loads(&self.mirrors[0])
    }
}

const INCOMPRESSIBLE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 70) n)";

#[test]
#[ignore = "needs PostgreSQL"]
fn unchanged_toast_is_kept_under_each_identity() {
    let followed = Followed::new(server(&format!(
        "CREATE TABLE t (id text PRIMARY KEY, n int, big text);
        ALTER TABLE t ALTER id SET STORAGE EXTERNAL, ALTER big SET STORAGE EXTERNAL;
        INSERT INTO t VALUES ('a', 0, repeat('x', 9000)), ('z' || {INCOMPRESSIBLE}, 0, repeat('y', 9000))"
    )));
    for (round, identity) in ["DEFAULT", "FULL", "USING INDEX t_pkey"].into_iter().enumerate() {
        followed.after(&[&format!("ALTER TABLE t REPLICA IDENTITY {identity}")]);
        let loads = followed.loads();
        followed.after(&["UPDATE t SET n = n + 1"]);
        followed.after(&["UPDATE t SET id = id || 'a'"]);
        followed.after(&[
            "UPDATE t SET n = NULL",
            &format!("UPDATE t SET big = big || '{round}' WHERE id < 'b'"),
        ]);
        followed.after(&[
            "INSERT INTO t SELECT 'gone', 0, repeat('g', 9000)",
            "UPDATE t SET n = 1; DELETE FROM t WHERE id = 'gone'",
        ]);
        assert_eq!(followed.loads(), loads);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_of_columns_and_of_the_table_itself_are_followed() {
    let followed = Followed::new(server(SIMPLE));
    let before = followed.mirrors[0].cast::<Row>().get(1).unwrap().unwrap();
    followed.after(&["UPDATE t SET id = id + 10", "UPDATE t SET id = id - 10 WHERE id = 11"]);
    followed.after(&[
        "VACUUM ANALYZE t",
        "CREATE INDEX ON t (v)",
        "CREATE TABLE unrelated ()",
        "DELETE FROM t WHERE id = 12",
    ]);
    assert_eq!(followed.loads(), 1);

    followed.after(&["ALTER TABLE t ADD n int DEFAULT 7"]);
    followed.after(&["UPDATE t SET n = 8", "ALTER TABLE t ALTER n TYPE int USING n * 2"]);
    followed.after(&["ALTER TABLE t ALTER n TYPE text", "INSERT INTO t VALUES (2, 'v', 'n')"]);
    followed.after(&[
        "ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME n TO v; ALTER TABLE t RENAME x TO n",
    ]);
    followed.after(&["UPDATE t SET v = 'a'; ALTER TABLE t DROP n; UPDATE t SET v = v || 'b'"]);
    followed.after(&["TRUNCATE t"]);
    followed.after(&["CREATE TABLE next (id bigint PRIMARY KEY, w bool); INSERT INTO next VALUES (1, true);
        ALTER PUBLICATION furrballs ADD TABLE next; ALTER TABLE t RENAME TO last; ALTER TABLE next RENAME TO t"]);
    followed.after(&["INSERT INTO last VALUES (5, 'not this'); INSERT INTO t VALUES (2, false)"]);
    assert_eq!(before.get::<&str>("v").unwrap(), "one");

    followed.refuses_after("CREATE TABLE heir () INHERITS (t)", "inherits");
    followed.after(&["DROP TABLE heir"]);
    followed.refuses_after("ALTER TABLE t DROP CONSTRAINT next_pkey", "no primary key");
    followed.after(&["ALTER TABLE t ADD PRIMARY KEY (id)"]);
    followed.refuses_after(
        "ALTER PUBLICATION furrballs DROP TABLE t; ALTER TABLE t SET UNLOGGED",
        "unlogged",
    );
    followed.refuses_after("DROP TABLE t", "no longer exists");
    followed.after(&[SIMPLE, "ALTER PUBLICATION furrballs ADD TABLE t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_evicted_row_is_never_read_by_an_earlier_layout() {
    let server = server(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'a', 'b')",
    );
    let rows = forgetful::<Value>(&connect(&server)).within(HOUR);
    assert_eq!(rows.get(1).unwrap().unwrap(), json!({"id": 1, "a": "a", "b": "b"}));
    server.run("ALTER TABLE t ALTER a TYPE int USING 5, ADD c int");
    assert_eq!(rows.get(1).unwrap().unwrap(), json!({"id": 1, "a": 5, "b": "b", "c": null}));
    server.run("ALTER TABLE t ADD d int DEFAULT 1");
    assert_eq!(rows.get(1).unwrap().unwrap()["d"], 1);
}

/// Peers can share only values that are the same bytes.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_is_the_same_bytes_whichever_schemas_its_process_has_seen() {
    let server = server(SIMPLE);
    let bytes = |rows: &TableMirror| rows.untyped().get(EncodedKey::of(1)).unwrap().unwrap();
    let veteran = mirror(&connect(&server));
    for change in ["ADD n int", "DROP n", "RENAME v TO w"] {
        server.run(&format!("ALTER TABLE t {change}"));
        assert_eq!(bytes(&veteran), bytes(&mirror(&connect(&server))), "{change}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn partitions_are_followed_under_their_own_names_or_the_roots() {
    for via_root in [false, true] {
        let server = server(
            "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
            CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
            CREATE TABLE high (v text, id int PRIMARY KEY); INSERT INTO high VALUES ('attached', 15)",
        );
        server.run(&format!(
            "ALTER PUBLICATION furrballs SET (publish_via_partition_root = {via_root})"
        ));
        let followed = Followed::new(server);
        followed.after(&["ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)"]);
        followed.after(&["INSERT INTO t VALUES (1, 'low'), (2, 'moves'), (11, 'high')"]);
        followed.after(&[
            "UPDATE t SET id = 12 WHERE id = 2",
            "UPDATE high SET v = 'direct' WHERE id = 15",
        ]);
        assert_eq!(followed.loads(), 2);
        followed.after(&["CREATE TABLE brief PARTITION OF t DEFAULT; INSERT INTO t VALUES (99, 'brief'); DROP TABLE brief"]);
        followed.after(&["TRUNCATE low"]);
        followed
            .after(&["INSERT INTO t VALUES (3, 'again')", "ALTER TABLE t DETACH PARTITION high"]);

        let partition = connect(&followed.server).open_table("low");
        match partition {
            Ok(low) if !via_root => assert_mirrors(&mirror(&low), &followed.server, "low"),
            Err(Error::Unsupported(why)) if via_root => {
                assert!(why.contains("sends as public.t"), "{why}")
            }
            other => panic!("{other:?}"),
        }
        followed.after(&["DROP TABLE low"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_gap_in_the_publication_is_noticed_after_it_has_closed() {
    let followed = Followed::new(server(SIMPLE));
    let alter = |change: &str| format!("ALTER PUBLICATION furrballs {change}");
    let all = "SET (publish = 'insert, update, delete, truncate')";
    followed.after(&[
        &alter("SET (publish = 'insert')"),
        "DELETE FROM t WHERE id = 2",
        &alter(all),
    ]);
    followed.after(&[
        &alter("DROP TABLE t"),
        "INSERT INTO t VALUES (3, 'unsent')",
        &alter("ADD TABLE t"),
    ]);
    followed.after(&[
        &alter("SET TABLE t WHERE (id = 1)"),
        "UPDATE t SET v = 'filtered'",
        &alter("SET TABLE t"),
    ]);
    followed.after(&[&alter("SET TABLES IN SCHEMA public")]);
    followed.after(&[
        &alter("DROP TABLES IN SCHEMA public"),
        "DELETE FROM t WHERE id = 3",
        &alter("ADD TABLES IN SCHEMA public"),
    ]);
    followed.server.run("DROP PUBLICATION furrballs");
    followed.refuses_after("UPDATE t SET v = 'skipped'", "no publication");
    followed.after(&["CREATE PUBLICATION furrballs FOR ALL TABLES"]);
    followed.after(&["UPDATE t SET v = 'sent again'"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_from_before_the_table_was_published_is_not_lost() {
    let server = server(&format!("{SIMPLE}; CREATE TABLE late (LIKE t INCLUDING ALL)"));
    let (table, mut open) = (connect(&server), server.client());
    open.batch_execute("BEGIN; SAVEPOINT a; INSERT INTO late VALUES (1, 'early')").unwrap();
    server.run("ALTER PUBLICATION furrballs ADD TABLE late");
    let late = mirror::<Value>(&table.open_table("late").unwrap());
    server.run("INSERT INTO late VALUES (2, 'meanwhile')");
    assert_mirrors(&late, &server, "late");
    open.batch_execute("COMMIT").unwrap();
    assert_mirrors(&late, &server, "late");
    server.run("INSERT INTO late VALUES (3, 'afterwards')");
    assert_mirrors(&late, &server, "late");
    assert_eq!(loads(&late), 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_right_stops_reads() {
    let followed = Followed::new(server(SIMPLE));
    followed.refuses_after("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "row security");
    followed.after(&["ALTER TABLE t DISABLE ROW LEVEL SECURITY"]);
    followed.refuses_after("REVOKE SELECT ON t FROM app", "GRANT SELECT");
    followed.after(&["CREATE ROLE readers ROLE app; GRANT SELECT ON t TO readers"]);
    followed.refuses_after("REVOKE readers FROM app", "GRANT SELECT");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_of_types_are_followed() {
    let followed = Followed::new(server(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (n int, moods mood[]);
        CREATE DOMAIN wrapped AS pair; CREATE TABLE t (id int PRIMARY KEY, v wrapped);
        INSERT INTO t VALUES (1, '(1,{sad})')",
    ));
    followed.after(&["ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"]);
    followed.after(&["ALTER TYPE pair ADD ATTRIBUTE more text"]);
    followed.after(&[
        "ALTER TYPE pair RENAME ATTRIBUTE n TO number",
        "INSERT INTO t VALUES (2, '(2,{blue},x)')",
    ]);
    followed.after(&["ALTER TYPE pair DROP ATTRIBUTE number"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn generated_columns_are_left_out_and_say_so() {
    #[derive(Debug, serde::Deserialize)]
    struct Doubled {
        #[expect(dead_code, reason = "it must not be read")]
        twice: Option<i32>,
    }
    let server = server(
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED, v text)",
    );
    if server.value("SELECT current_setting('server_version_num')::int >= 180000") {
        server.run(
            "ALTER PUBLICATION furrballs SET (publish_generated_columns = stored);
            ALTER TABLE t ADD thrice int GENERATED ALWAYS AS (3 * id) VIRTUAL",
        );
    }
    let table = connect(&server);
    let mirrors = [mirror::<Value>(&table), forgetful(&table)];
    server.run("INSERT INTO t (id, v) VALUES (1, 'one')");
    for rows in mirrors {
        assert_eq!(
            (rows.get(1).unwrap().unwrap(), loads(&rows)),
            (json!({"id": 1, "v": "one"}), 1)
        );
        let errors = [
            rows.cast::<Doubled>().get(1).unwrap_err(),
            rows.get_with(1, |it| it.get::<i32>("twice")).unwrap_err(),
        ];
        assert!(
            errors.iter().all(|error| error.to_string().contains("is generated")),
            "{errors:?}"
        );
    }
}
