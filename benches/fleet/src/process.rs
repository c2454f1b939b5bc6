//! A member in a process of its own, commanded through lines of JSON.

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::timing::{self, BareClients};
use crate::{Call, Member, Report, Settings};

/// What a [`Process`] can be told. The answer is a [`Report`] unless another is named.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Nothing but answer.
    Report,
    /// Replace the list of members.
    Members(Vec<String>),
    /// Write each of these keys, and refresh the mirror.
    Rewrite(Range<u32>),
    /// Read each of these keys.
    Read(Call, Range<u32>),
    /// Read this many keys at random.
    ReadAny(u32),
    /// Read among the first keys by every call, and write among the second, until `EndLoad`.
    BeginLoad(Range<u32>, Range<u32>),
    /// Wait for the load's threads to end.
    EndLoad,
    /// Answer bare TLS requests from now on. The answer is the address.
    ServeBare,
    /// Time so many reads, beside bare round trips to these addresses. The answer is [`crate::Timings`].
    TimeReads(u32, Vec<String>),
    /// Time hits on this many hot keys. The answer is nanoseconds for each.
    TimeHits(u32),
}

/// A member's process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
    /// Where it listens, or nothing.
    pub address: String,
}

impl Process {
    /// Starts `program`, which must call [`obey`].
    pub fn start(mut program: std::process::Command, settings: &Settings) -> Self {
        let mut child = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut process = Self { child, answers, address: String::new() };
        process.address = process.exchange::<Option<String>>(settings).unwrap_or_default();
        process
    }

    /// Runs `command`, and checks that no read has ever been wrong.
    #[track_caller]
    pub fn run(&mut self, command: Command) -> Report {
        let report: Report = self.exchange(&command);
        assert_eq!(report.wrong, 0, "a read was wrong: {report:?}");
        report
    }

    /// Its counts so far.
    #[track_caller]
    pub fn report(&mut self) -> Report {
        self.run(Command::Report)
    }

    /// Sends a request and waits for the answer.
    pub fn exchange<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> T {
        let mut line = serde_json::to_string(request).unwrap() + "\n";
        self.child.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
        line.clear();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the member has died")
    }

    /// The system's number for the process.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Stops every thread of the process, and waits until they have stopped.
    pub fn freeze(&self) {
        furrballs_rig::freeze(&self.child);
    }

    /// Undoes [`Process::freeze`].
    pub fn thaw(&self) {
        furrballs_rig::thaw(&self.child);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The main function of a member's process. It returns when the parent has gone.
pub fn obey() {
    let mut lines = std::io::stdin().lines().map(Result::unwrap);
    let Some(settings) = lines.next() else { return };
    let member = Arc::new(Member::start(serde_json::from_str(&settings).unwrap()));
    answer(&member.address());
    let (mut load, mut bare) = (None, BareClients::default());
    for line in lines {
        match serde_json::from_str(&line).unwrap() {
            Command::ServeBare => answer(&timing::serve_bare(&member.settings)),
            Command::TimeReads(count, servers) => {
                answer(&timing::time_reads(&member, count, bare.to(&servers, &member.settings)));
            }
            Command::TimeHits(keys) => answer(&timing::time_hits(&member, keys)),
            command => {
                carry_out(command, &member, &mut load);
                answer(&member.report());
            }
        }
    }
}

fn answer(answer: &impl Serialize) {
    println!("{}", serde_json::to_string(answer).unwrap());
}

fn carry_out(command: Command, member: &Arc<Member>, load: &mut Option<Load>) {
    match command {
        Command::Members(addresses) => member.set_members(&addresses),
        Command::Rewrite(numbers) => member.rewrite(numbers),
        Command::Read(call, numbers) => member.read(call, numbers),
        Command::ReadAny(count) => {
            member.read(Call::Get, (0..count).map(|_| fastrand::u32(..member.settings.keys)));
        }
        Command::BeginLoad(reads, writes) => *load = Some(Load::begin(member, reads, writes)),
        Command::EndLoad => load.take().expect("a load has begun").end(),
        _ => {}
    }
}

struct Load {
    /// Publishes nothing else.
    has_ended: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    fn begin(member: &Arc<Member>, reads: Range<u32>, writes: Range<u32>) -> Self {
        let mut load = Self { has_ended: Arc::default(), threads: Vec::new() };
        for call in
            [Call::Get, Call::GetAsync, Call::GetMany].into_iter().filter(|_| !reads.is_empty())
        {
            let (member, reads) = (member.clone(), reads.clone());
            load.repeat(move || member.read(call, (0..20).map(|_| fastrand::u32(reads.clone()))));
        }
        if !writes.is_empty() {
            // Every member makes the same writes.
            let (member, mut random) = (member.clone(), fastrand::Rng::with_seed(1));
            load.repeat(move || {
                let number = random.u32(writes.clone());
                member.rewrite(number..writes.end.min(number + 8));
            });
        }
        load
    }

    fn repeat(&mut self, mut step: impl FnMut() + Send + 'static) {
        let has_ended = self.has_ended.clone();
        self.threads.push(thread::spawn(move || {
            while !has_ended.load(Relaxed) {
                step();
                // Leaves the processors to the other members and tests.
                thread::sleep(Duration::from_millis(2));
            }
        }));
    }

    fn end(self) {
        self.has_ended.store(true, Relaxed);
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}
