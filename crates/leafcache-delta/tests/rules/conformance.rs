use leafcache_delta::conformance::{BoxError, Subject, check_blocking};
use leafcache_delta::*;

use crate::support::*;

impl Subject for Link {
    type Primary = Self;

    async fn primary(&self) -> Result<Self, BoxError> {
        Ok(self.clone())
    }

    async fn write(&self, writes: &[(Bytes, Option<Bytes>)]) -> Result<(), BoxError> {
        self.store.write(writes).await
    }

    async fn disturb(&self, round: usize) -> Result<(), BoxError> {
        self.store.disturb(round).await
    }
}

#[test]
fn the_embedded_primary_conforms() {
    for leaf_rows in [5, 100, 100_000] {
        check_blocking(&Embedded::with_leaf_rows(leaf_rows)).unwrap();
        check_blocking(&Link::new(Embedded::with_leaf_rows(leaf_rows), Some(Gate::Remote)))
            .unwrap();
    }
}

#[test]
fn the_suite_names_the_rule_that_a_primary_breaks() {
    fn broken(gate: Gate, damage: impl FnOnce(&mut Line)) -> &'static str {
        let link = Link::new(Embedded::new(), Some(gate));
        damage(&mut link.line());
        check_blocking(&link).unwrap_err().rule
    }
    let editing = |edit: fn(&mut Delta)| broken(Gate::Remote, |line| line.edit_delta = Some(edit));

    assert!(editing(|delta| delta.changes.truncate(10)).starts_with("a snapshot holds"));
    assert!(editing(|delta| delta.cursor.sequence /= 2).starts_with("a delta is empty"));
    assert!(broken(Gate::Local(Revision::default()), |_| ()).starts_with("a delta holds"));
    let no_rows = |line: &mut Line| line.edit_replies = Some(|replies| replies[0].row = None);
    assert!(broken(Gate::Remote, no_rows).starts_with("a read agrees"));
    assert!(editing(|delta| delta.ownership = Ownership::default()).starts_with("mirrors follow"));
}
