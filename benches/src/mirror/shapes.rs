//! Each kind of read on data of other shapes, beside quick_cache's `get`. Keys are drawn evenly,
//! and their length is not known when the code is compiled.

use std::time::Instant;

use anyhow::{Result, ensure};
use furrballs::mirror::Embedded;
use furrballs::{Cache, Mirror};
use furrballs_harness::report::{Table, number, progress};
use furrballs_harness::stream::{Zipf, scattered};
use furrballs_peers::touch;

use super::Options;
use super::race::{Reader, middle, quick_with_room_for, speed};

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    keys: u32,
    key_bytes: usize,
    value_bytes: usize,
    leaf_rows: usize,
    present: bool,
}

const USUAL: Shape = Shape {
    name: "100,000 keys of 16 B, 64 B values",
    keys: 100_000,
    key_bytes: 16,
    value_bytes: 64,
    leaf_rows: 16_384,
    present: true,
};

const SHAPES: [Shape; 9] = [
    USUAL,
    Shape { name: "1,000 keys", keys: 1000, ..USUAL },
    Shape { name: "Keys of 7 B", key_bytes: 7, ..USUAL },
    Shape { name: "Keys of 200 B, alike but for the end", key_bytes: 200, ..USUAL },
    Shape { name: "Absent keys", present: false, ..USUAL },
    Shape { name: "One leaf", leaf_rows: usize::MAX, ..USUAL },
    Shape { name: "Leaves of at most 100 rows", leaf_rows: 100, ..USUAL },
    Shape { name: "Values of 1 KiB", value_bytes: 1 << 10, ..USUAL },
    Shape { name: "2,000 values of 64 KiB", keys: 2000, value_bytes: 64 << 10, ..USUAL },
];

pub(super) fn run(options: &Options) -> Result<()> {
    let headings = [
        "Data",
        "quick_cache, M/s",
        "`get`",
        "`get_with`",
        "`get_many`",
        "`exists`",
        "`get_versioned`",
        "Loading, ns a row",
    ];
    let mut table = Table::new(1, headings);
    for shape in progress(SHAPES.len() as u64).wrap_iter(SHAPES.into_iter()) {
        table.row(shape.measure(options)?);
    }
    Ok(options.output.print(&table)?)
}

impl Shape {
    /// Keys that are stored have even numbers.
    fn key(self, number: u32, present: bool) -> String {
        format!("{:01$}", 2 * number + u32::from(!present), self.key_bytes)
    }

    fn measure(self, options: &Options) -> Result<Vec<String>> {
        let (value, store) =
            (vec![b'v'; self.value_bytes], Embedded::with_leaf_rows(self.leaf_rows));
        let keys = || (0..self.keys).map(|position| self.key(scattered(position, self.keys), true));
        let quick = quick_with_room_for::<Box<[u8]>>(self.keys, options)?;
        keys().for_each(|key| quick.insert(key.as_bytes().into(), value[..].into()));
        keys().for_each(|key| _ = store.put(key, &value));
        let room = 2 * self.keys as usize * (self.key_bytes + self.value_bytes + 32);
        let mirror = Mirror::new(store, &Cache::new((16 << 20) + room)?);
        let start = Instant::now();
        mirror.refresh()?;
        let loading = start.elapsed().as_nanos() as f64 / f64::from(self.keys);

        let text = |thread: u16| -> String {
            let mut random = Zipf::new(self.keys, 0.0, thread.into());
            (0..1 << 17).map(|_| self.key(random.draw(), self.present)).collect()
        };
        let texts: Vec<_> = (0..options.threads).map(text).collect();
        let streams: Vec<Vec<_>> =
            texts.iter().map(|text| text.as_bytes().chunks(self.key_bytes).collect()).collect();
        let many = |keys: &[&[u8]]| {
            let values =
                keys.chunks(32).flat_map(|keys| mirror.get_many(keys).expect("it is local"));
            values.fold(0, |sum, value| sum ^ self.expect(value.as_deref().map(touch)))
        };
        let readers: [Reader<'_, &[u8]>; 6] = [
            &|keys| self.each(keys, |key| quick.get(key).as_deref().map(touch)),
            &|keys| self.each(keys, |key| mirror.get(key).unwrap().as_deref().map(touch)),
            &|keys| self.each(keys, |key| mirror.get_with(key, touch).unwrap()),
            &many,
            &|keys| self.each(keys, |key| mirror.exists(key).unwrap().then_some(1)),
            &|keys| {
                self.each(keys, |key| mirror.get_versioned(key).unwrap().map(|it| touch(&it.value)))
            },
        ];
        let run = |_| readers.map(|read| speed(options, &streams, read));
        let runs: Vec<_> = (0..options.runs).map(run).collect();
        ensure!(mirror.stats().delegated == 0, "not every value stayed in the cache");

        let mut cells = vec![self.name.into(), number(middle(&runs, |run| run[0]), 1)];
        let ratio = |index: usize| number(middle(&runs, |run: &[f64; 6]| run[index] / run[0]), 2);
        cells.extend((1..readers.len()).map(ratio).chain([number(loading, 0)]));
        Ok(cells)
    }

    #[inline(always)]
    fn each(self, keys: &[&[u8]], read: impl Fn(&[u8]) -> Option<u64>) -> u64 {
        keys.iter().fold(0, |sum, key| sum ^ self.expect(read(key)))
    }

    #[inline(always)]
    fn expect(self, found: Option<u64>) -> u64 {
        assert!(found.is_some() == self.present, "a read gave the wrong answer");
        found.unwrap_or(0)
    }
}
