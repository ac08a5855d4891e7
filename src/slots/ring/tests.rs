use super::*;

fn push<E>(producer: &mut Producer<E>, entry: E) -> bool {
    producer.vacancy().map(|slot| slot.fill(entry)).is_some()
}

#[test]
fn holds_exactly_its_depth_and_only_while_open() {
    let (table, mut producer, mut consumer) = Table::new(3, Quirks::empty());
    assert!(!push(&mut producer, 0));
    table.set_open(true);
    assert_eq!((1..10).take_while(|&n| push(&mut producer, n)).count(), 3);
    assert_eq!(consumer.pop(), None, "staged slots are not the poller's");
    assert_eq!(producer.publish(), 3);
    assert_eq!((consumer.peek(2), consumer.peek(3)), (Some(&3), None));
    assert_eq!(consumer.take_if(|&n| n == 2), None);
    assert_eq!(consumer.pop(), Some(1));
    assert_eq!(producer.free(), 1);
}

#[test]
fn drops_each_entry_once() {
    let token = Arc::new(());
    let (table, mut producer, mut consumer) = Table::new(4, Quirks::empty());
    table.set_open(true);
    for _ in 0..3 {
        assert!(push(&mut producer, Arc::clone(&token)));
    }
    producer.publish();
    assert!(push(&mut producer, Arc::clone(&token)));
    drop((consumer.pop(), producer, consumer));
    assert_eq!(Arc::strong_count(&token), 3, "two are with the adapter");
    drop(table);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn passes_over_silent_entries_only_when_it_takes_one() {
    let (table, mut producer, mut consumer) = Table::new(4, Quirks::empty());
    table.set_open(true);
    assert!([0, 0, 7, 0].into_iter().all(|n| push(&mut producer, n)));
    let mut pop = |wanted| consumer.find(|&n| n == wanted, |&n| n == 0).map(Found::pop);
    assert_eq!(pop(7), None, "they are only staged");
    producer.publish();
    assert_eq!((pop(8), producer.free()), (None, 0));
    assert_eq!((pop(7), pop(7)), (Some(7), None));
    assert_eq!(producer.free(), 3);
}

#[test]
fn keeps_order_between_threads_as_the_positions_wrap() {
    let start = u32::MAX - 5_000;
    let (table, mut producer, mut consumer) = Table::new(5, Quirks::empty());
    (producer.next, producer.seen_tail, consumer.tail) = (start, start, start);
    table.tail.0.store(start, Ordering::Relaxed);
    producer.publish();
    table.set_open(true);
    let poster = std::thread::spawn(move || {
        for n in 0..10_000 {
            while !push(&mut producer, Box::new(n)) {
                std::thread::park_timeout(std::time::Duration::from_micros(1));
            }
            producer.publish();
        }
    });
    let mut expected = 0;
    while expected < 10_000 {
        match consumer.pop() {
            Some(n) => assert_eq!(*n, std::mem::replace(&mut expected, *n + 1)),
            None => std::thread::park_timeout(std::time::Duration::from_micros(1)),
        }
    }
    poster.join().unwrap();
}
