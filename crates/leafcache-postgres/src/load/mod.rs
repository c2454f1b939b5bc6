//! Giving a mirror the whole table.
//!
//! A load settles, reads the table with `COPY`, settles again, and adds what the log has gained
//! between the two. The snapshot of the `COPY` lies between them. So a row that the log does not
//! mention is the same in all three, and the result is the table as of the second.

mod copy;

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use leafcache_delta::{Delta, Epoch, Pull};
use leafcache_feed::Reader;
use tokio::sync::{Mutex, mpsc};
use tokio::task::{JoinSet, unconstrained};
use tokio::time::sleep;

use crate::error::{Error, Result};
use crate::session::Session;
use crate::table::Table;
use copy::{Page, copy};

/// Pages that are read ahead of the mirror.
const PAGES_AHEAD: usize = 2;
/// A load waits this often, and this long, for early writers, since the end of each would undo it.
const EARLY_WRITER_WAITS: (usize, Duration) = (20, Duration::from_millis(5));
/// A mirror whose load has been undone this often in a row is told so.
const MOST_RESTARTS: u32 = 5;

/// The load of one mirror.
#[derive(Default)]
pub(crate) struct Loader {
    pub reader: Reader,
    load: Mutex<Option<Load>>,
}

/// It goes on when its caller gives up, since the mirror's next reader will ask for the same page.
struct Load {
    /// Tells this load's pages from those of an earlier one.
    id: Epoch,
    restarts: u32,
    pages: mpsc::Receiver<Result<Page>>,
    /// The page that was last asked for, or the failure that came in its place.
    current: Option<Result<Arc<Page>>>,
    _copying: JoinSet<()>,
}

/// A page, which becomes a delta on the mirror's thread while the next is being read.
pub(crate) struct Loaded {
    page: Arc<Page>,
    ending: Ending,
}

enum Ending {
    Resume(Bytes),
    Changes(Delta),
}

impl Loader {
    /// The page that `pull` asks for, or else the first of a new load.
    pub(crate) async fn page(
        &self,
        session: &Arc<Session>,
        table: &Arc<Table>,
        pull: &Pull,
    ) -> Result<Loaded> {
        let mut slot = self.load.lock().await;
        let resume = resumed_page(pull);
        loop {
            let load = slot.get_or_insert_with(|| self.begin(session, table, 0));
            let number = resume.filter(|&(id, _)| id == load.id).map_or(0, |(_, number)| number);
            let (id, restarts) = (load.id, if resume.is_some() { load.restarts + 1 } else { 0 });
            let page = load.page(number).await.inspect_err(|_| *slot = None)?;
            match page.filter(|page| table.is_at(&page.history)) {
                Some(page) if !page.is_last => return Ok(Loaded::followed_by_more(id, page)),
                Some(page) => {
                    let history = session.confirm(table).await?;
                    if let Some(changes) = history.log.delta(&self.reader, page.began) {
                        *slot = None;
                        return Ok(Loaded { page, ending: Ending::Changes(changes) });
                    }
                }
                None => {}
            }
            *slot = None;
            if restarts > MOST_RESTARTS {
                return Err(Error::Overtaken);
            }
            *slot = Some(self.begin(session, table, restarts));
        }
    }

    /// As [`Loader::page`], if that would not have to wait. This needs no other thread.
    pub(crate) fn ready_page(&self, table: &Table, pull: &Pull) -> Option<Loaded> {
        let ((id, number), mut slot) = (resumed_page(pull)?, self.load.try_lock().ok()?);
        let load = slot.as_mut().filter(|load| load.id == id)?;
        let page = unconstrained(load.page(number)).now_or_never()?.ok()??;
        (!page.is_last && table.is_at(&page.history)).then(|| Loaded::followed_by_more(id, page))
    }

    fn begin(&self, session: &Arc<Session>, table: &Arc<Table>, restarts: u32) -> Load {
        let (session, table, reader) = (session.clone(), table.clone(), self.reader.clone());
        let ((sender, pages), mut copying) = (mpsc::channel(PAGES_AHEAD), JoinSet::new());
        copying.spawn(async move {
            if let Err(error) = load(&session, &table, &reader, &sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Load { id: Epoch::random(), restarts, pages, current: None, _copying: copying }
    }
}

impl Load {
    /// `None` if the load is past that page, or has been given up.
    async fn page(&mut self, number: u64) -> Result<Option<Arc<Page>>> {
        if self.current.as_ref().is_none_or(|it| it.as_ref().is_ok_and(|page| page.number < number))
        {
            self.current = self.pages.recv().await.map(|page| page.map(Arc::new));
        }
        Ok(self.current.clone().transpose()?.filter(|page| page.number == number))
    }
}

async fn load(
    session: &Session,
    table: &Arc<Table>,
    reader: &Reader,
    pages: &mpsc::Sender<Result<Page>>,
) -> Result<()> {
    let mut history = session.confirm(table).await?;
    let (waits, pause) = EARLY_WRITER_WAITS;
    for _ in 0..waits {
        if history.early_writers.is_empty() {
            break;
        }
        sleep(pause).await;
        history = session.confirm(table).await?;
    }
    let began = history.log.head();
    history.log.hold(reader, began);
    match copy(session, &history, began, pages).await {
        Err(error) => Err(session.excuse(table, &history, error).await),
        done => done,
    }
}

/// The load and the page that `pull` asks for.
fn resumed_page(pull: &Pull) -> Option<(Epoch, u64)> {
    let mut token = pull.resume.as_deref()?;
    Some((Epoch(token.try_get_u64().ok()?), token.try_get_u64().ok()?))
}

impl Loaded {
    fn followed_by_more(load: Epoch, page: Arc<Page>) -> Self {
        let token = [load.0, page.number + 1].map(u64::to_be_bytes).concat();
        Self { page, ending: Ending::Resume(token.into()) }
    }

    pub(crate) fn into_delta(self) -> Delta {
        let Page { began, estimated_rows, number, .. } = &*self.page;
        let mut delta = Delta::new(*began, self.page.changes());
        (delta.snapshot, delta.estimated_rows) = (*number == 0, *estimated_rows);
        match self.ending {
            Ending::Resume(token) => delta.resume = Some(token),
            Ending::Changes(since) => {
                delta.changes.extend(since.changes);
                delta.cursor = since.cursor;
            }
        }
        delta
    }
}
