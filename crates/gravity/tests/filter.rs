//! The filter against the set of keys that it stands for.
#![cfg(not(loom))]

use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use gravity::Filter;

type Block = [AtomicU64; 2];

fn is_zero(block: &Block) -> bool {
    block.iter().all(|word| word.load(Ordering::Relaxed) == 0)
}

/// The share of absent keys that match, after every key was replaced fifty times over.
fn false_positives_after_churn(keys_a_block: usize) -> f64 {
    const BLOCKS: usize = 4096;
    let blocks: Vec<Block> = (0..BLOCKS).map(|_| Block::default()).collect();
    let block = |hash: u64| &blocks[(hash >> 32) as usize % BLOCKS];
    let mut rng = Rng::with_seed(1);
    let mut keys: Vec<u64> = (0..BLOCKS * keys_a_block).map(|_| rng.u64(..)).collect();
    keys.iter().for_each(|&key| Filter::add(block(key), key));
    for _ in 0..50 {
        for key in &mut keys {
            assert!(Filter::may_contain(block(*key), *key));
            Filter::remove(block(*key), *key);
            *key = rng.u64(..);
            Filter::add(block(*key), *key);
        }
    }
    let absent = (0..200_000).map(|_| rng.u64(..));
    let share = absent.filter(|&key| Filter::may_contain(block(key), key)).count() as f64 / 2e5;
    println!("{keys_a_block} keys a block: {:.2}% false positives", share * 100.0);

    keys.iter().for_each(|&key| Filter::remove(block(key), key));
    assert!(blocks.iter().all(is_zero), "removal must undo addition");
    share
}

#[test]
fn churn_keeps_false_positives_low() {
    for (keys_a_block, limit) in [(4, 0.02), (7, 0.04), (8, 0.07), (10, 0.2)] {
        assert!(false_positives_after_churn(keys_a_block) <= limit);
    }
}

#[test]
fn crowded_blocks_have_no_false_negatives() {
    let mut rng = Rng::with_seed(2);
    for distinct in [1, 2, 5, 40, 1000] {
        for most in [10, 20, 40, 300] {
            let hashes: Vec<u64> = (0..distinct).map(|_| rng.u64(..)).collect();
            let (block, mut present) = (Block::default(), Vec::new());
            for _ in 0..20 {
                let target = rng.usize(..=most);
                while present.len() != target {
                    if present.len() < target {
                        let hash = hashes[rng.usize(..distinct)];
                        Filter::add(&block, hash);
                        present.push(hash);
                    } else {
                        Filter::remove(&block, present.swap_remove(rng.usize(..present.len())));
                    }
                    assert!(present.iter().all(|&hash| Filter::may_contain(&block, hash)));
                }
            }
        }
    }
}

#[test]
fn extreme_hashes_come_and_go() {
    for hash in [0, 1, u64::from(u32::MAX), u64::MAX] {
        let block = Block::default();
        assert!(!Filter::may_contain(&block, hash));
        Filter::add(&block, hash);
        assert!(Filter::may_contain(&block, hash));
        Filter::remove(&block, hash);
        assert!(is_zero(&block));
    }
}
