//! The descriptors that a poll, a select or an epoll waits for, if they are few.

use zerocopy::{FromBytes, IntoBytes};

use super::calls::Direction;
use super::file_locks::fdinfo;
use super::look::Files;
use super::memory::Memory;
use super::wire::ThreadSight;

const MOST_POLLED: usize = 16;
/// Listing an epoll's descriptors locks it, so that is left alone in a process with more than this.
const MOST_OPEN: usize = 64;
const SELECT_WORDS: usize = libc::FD_SETSIZE / 64;

pub type Polled = Vec<(u32, Direction)>;

#[derive(Clone, Default, FromBytes, IntoBytes)]
#[repr(C)]
struct PollEntry {
    fd: i32,
    events: i16,
    unused: i16,
}

/// poll and epoll use the same bits.
fn directions(fd: u32, events: i16) -> impl Iterator<Item = (u32, Direction)> {
    let all = [(libc::POLLIN, Direction::In), (libc::POLLOUT, Direction::Out)];
    all.into_iter()
        .filter(move |(bit, _)| events & bit != 0)
        .map(move |(_, direction)| (fd, direction))
}

fn few(polled: impl Iterator<Item = (u32, Direction)>) -> Option<Polled> {
    Some(polled.collect::<Vec<_>>()).filter(|all| all.len() <= MOST_POLLED)
}

pub fn of_poll(
    thread: &ThreadSight,
    array: u64,
    count: u32,
    memory: &mut Memory,
) -> Option<Polled> {
    let mut entries =
        vec![PollEntry::default(); Some(count as usize).filter(|&count| count <= MOST_POLLED)?];
    memory.fill(thread, array, entries.as_mut_bytes())?;
    few(entries.iter().filter(|it| it.fd >= 0).flat_map(|it| directions(it.fd as u32, it.events)))
}

pub fn of_select(
    thread: &ThreadSight,
    count: u32,
    sets: [(u64, Direction); 2],
    memory: &mut Memory,
) -> Option<Polled> {
    let mut polled = Vec::new();
    for (address, direction) in sets.into_iter().filter(|set| set.0 != 0) {
        let mut words = [0u64; SELECT_WORDS];
        memory.fill(
            thread,
            address,
            words.get_mut(..count.div_ceil(64) as usize)?.as_mut_bytes(),
        )?;
        let is_set = |fd: &u32| words[*fd as usize / 64] >> (fd % 64) & 1 != 0;
        polled.extend((0..count).filter(is_set).map(|fd| (fd, direction)));
    }
    few(polled.into_iter())
}

pub fn of_epoll(thread: &ThreadSight, fd: u32, files: &Files) -> Option<Polled> {
    let epoll = files
        .get(thread.process(), fd)
        .filter(|_| files.count_in(thread.process()) <= MOST_OPEN)?;
    let target = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["tfd:", fd, "events:", events, ..] => {
            Some(directions(fd.parse().ok()?, u32::from_str_radix(events, 16).ok()? as i16))
        }
        _ => None,
    };
    few(fdinfo(epoll).lines().filter_map(target).flatten())
}
