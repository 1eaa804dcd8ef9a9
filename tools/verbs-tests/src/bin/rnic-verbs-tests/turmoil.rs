// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Traffic on a paged region while its process changes its memory in every way, or ends.

pub mod roce {
    use crate::{
        prelude::*,
        roce::{paging::PAGED, Counter},
    };
    use std::{
        fs,
        sync::atomic::{AtomicBool, Ordering::Relaxed},
        thread,
    };

    tests! {
        both: [data_stays_intact],
        alone: [pages_that_were_given_back_stay_untouched, process_is_killed, device_is_removed],
    }

    const HALF: usize = MIB / 4;
    const PAUSE: Duration = Duration::from_millis(3);

    /// A region whose first half is a file's, and whose second is private.
    struct Arena {
        file: MemoryFile,
        region: Region,
    }

    impl Arena {
        fn new(pd: &Pd, file: MemoryFile, implicit: bool) -> Result<Self> {
            let buffer = Buffer::untouched(2 * HALF)?;
            buffer.pages(0..HALF).replace_with(&file)?;
            let region = match implicit {
                true => Region::implicit(pd, &buffer, ALL_RIGHTS)?,
                false => Region::new(pd, &buffer, 0..2 * HALF, PAGED)?,
            };
            Ok(Self { file, region })
        }

        /// Runs `body` beside threads that take pages away in ways which lose no data. Each
        /// of their pauses is `slowing` times the last.
        fn churning<T>(&self, slowing: f32, body: impl FnOnce() -> T) -> T {
            let (shared, private) = (
                self.region.pages(0..HALF),
                self.region.pages(HALF..2 * HALF),
            );
            let (file, done) = (&self.file, AtomicBool::new(false));
            let protect = |more| shared.protect(libc::PROT_READ | libc::PROT_WRITE | more);
            let changes: [&(dyn Fn() -> bool + Sync); 4] = [
                &|| shared.discard().is_ok(),
                &|| shared.replace_with(file).is_ok(),
                &|| protect(libc::PROT_EXEC).and_then(|()| protect(0)).is_ok(),
                &|| private.stay_still_in_a_child(4 * PAUSE),
            ];
            thread::scope(|scope| {
                let changers = [0, 1, 2, 3].map(|index| {
                    let (done, change) = (&done, changes[index]);
                    scope.spawn(move || {
                        let mut pause = 8 * PAUSE;
                        while !done.load(Relaxed) {
                            assert!(change(), "change {index} has failed");
                            thread::park_timeout(pause);
                            pause = pause.mul_f32(slowing);
                        }
                    })
                });
                let result = body();
                done.store(true, Relaxed);
                changers.iter().for_each(|own| own.thread().unpark());
                result
            })
        }
    }

    fn data_stays_intact(side: &Side) -> Outcome {
        let c = side.connect(&Setup::with(|s| s.bytes = 2 * HALF))?;
        for implicit in [false, true] {
            let arena = Arena::new(&c.pd, MemoryFile::new(HALF)?, implicit)?;
            let (region, invalidated) = (&arena.region, Counter::start("pages_invalidated"));
            side.send_remote(region.remote(0));
            let (remote, all) = (side.recv_remote(), region.sge(0, 2 * HALF));
            for round in 0..20 {
                let [written, sent] = [0, 1].map(|n| pattern(2 * round + n, 2 * HALF));
                // At a steady rate, the two sides' threads leave the debug kernel no time for faults.
                arena.churning(1.5, || {
                    if side.active {
                        c.run(Op::Write(remote), &[c.memory.put(0, &written)]);
                        c.run(Op::Read(remote), &[all]);
                        region.assert_holds(0, &written);
                        c.run(Op::Send, &[region.put(0, &sent)]);
                    } else {
                        c.receives(&c.receive(&[all]), sent.len());
                        region.assert_holds(0, &sent);
                    }
                });
                side.sync();
            }
            assert!(invalidated.gain() > 0);
        }
        Ok(())
    }

    /// Many writes are in flight when the pages go. They are then wiped through another mapping.
    fn pages_that_were_given_back_stay_untouched() -> Outcome {
        const WRITES: usize = 4096;
        let ways: [fn(Pages, &MemoryFile) -> Result; 3] = [
            |pages, other| pages.replace_with(other),
            |pages, _| pages.protect(libc::PROT_READ),
            |pages, _| pages.unmap(),
        ];
        let setup = Setup::with(|s| s.bytes = HALF).depth(WRITES as u32);
        let mut overtaken = [0; 3];
        for round in 0..12 {
            let (end, other) = (Endpoint::looped(&setup)?, MemoryFile::new(HALF)?);
            let arena = Arena::new(&end.pd, MemoryFile::new(HALF)?, round % 2 == 0)?;
            let (view, pages) = (Buffer::of(&arena.file, HALF)?, arena.region.pages(0..HALF));
            let write = Op::Write(arena.region.remote(0));
            let source = [end.memory.put(0, &pattern(round, HALF))];
            end.run(write.clone(), &source);
            let faults = Counter::start("page_faults");
            let requests = end.start_many(WRITES, |_| Request::new(write.clone(), &source));

            let way = ways[round % 3];
            way(pages, &other)?;
            view.wipe();
            for request in &requests {
                assert_eq!(end.send_cq.wait().id, request.id);
            }
            pages.replace_with(&other)?;
            view.assert_untouched();
            overtaken[round % 3] += faults.gain();
        }
        assert!(
            !overtaken.contains(&0),
            "the writes were over too soon: {overtaken:?}"
        );
        Ok(())
    }

    /// A process that writes to its own arena for as long as it can, and the file's contents.
    fn writer(implicit: bool) -> Outcome<(Child, Buffer)> {
        let (file, (near, far)) = (MemoryFile::new(HALF)?, Channel::pair()?);
        let view = Buffer::of(&file, HALF)?;
        let child = Child::spawn(|| {
            let end = Endpoint::looped(&Setup::with(|s| s.bytes = 2 * HALF))?;
            let arena = Arena::new(&end.pd, file, implicit)?;
            let (write, source) = (
                Op::Write(arena.region.remote(0)),
                [end.memory.put(0, &pattern(0, 2 * HALF))],
            );
            arena.churning(1.0, || {
                end.run(write.clone(), &source);
                far.send([]);
                loop {
                    while end.qp.post(&[Request::new(write.clone(), &source)]).is_ok() {}
                    sleep(PAUSE);
                    end.send_cq.poll(64);
                }
            })
        })?;
        near.recv::<0>();
        view.assert_holds(0, &pattern(0, 2 * HALF)[..HALF]);
        Ok((child, view))
    }

    #[track_caller]
    fn is_left_alone(view: &Buffer) {
        view.wipe();
        sleep(QUIET_TIME);
        view.assert_untouched();
    }

    fn process_is_killed() -> Outcome {
        let objects = Device::debugfs()?.join("objects");
        for round in 0..6 {
            let (child, view) = writer(round % 2 == 0)?;
            sleep(7 * round * PAUSE);
            child.kill();
            assert_eq!(child.wait().code(), None);
            // A fault in progress keeps its address space, and that or a forked child its QP.
            let only_qp1 = |objects: &String| objects.contains("\nqps 1 1\n");
            until("its QP to go", || {
                fs::read_to_string(&objects).ok().filter(only_qp1)
            });
            is_left_alone(&view);
        }
        Ok(())
    }

    fn device_is_removed() -> Outcome {
        for implicit in [false, true] {
            let (child, view) = writer(implicit)?;
            Device::rebind()?;
            is_left_alone(&view);
            Device::wait_until_active();
            child.kill();
            assert_eq!(child.wait().code(), None);
        }
        Ok(())
    }
}
