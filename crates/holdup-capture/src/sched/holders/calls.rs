//! What a blocked system call asks for, by its number and arguments.

/// libc lacks this one on arm64.
const SENDFILE: i64 = if cfg!(target_arch = "aarch64") { 71 } else { 40 };

/// Whether a thread wants to read or to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

pub enum Call {
    Futex {
        address: u64,
        operation: i32,
        expected: u32,
        has_timeout: bool,
    },
    Children(Children),
    Flock {
        fd: u32,
        is_exclusive: bool,
    },
    /// `request` is the address of a `struct flock`.
    RecordLock {
        fd: u32,
        request: u64,
        is_per_process: bool,
    },
    Transfer {
        fd: u32,
        direction: Direction,
    },
    /// Either descriptor may be the one that holds it up.
    Splice {
        from: u32,
        to: u32,
    },
    Poll {
        array: u64,
        count: u32,
        has_timeout: bool,
    },
    Select {
        count: u32,
        reading: u64,
        writing: u64,
        has_timeout: bool,
    },
    Epoll {
        fd: u32,
        has_timeout: bool,
    },
}

/// Ids are those of the waiter's PID namespace.
#[derive(Clone, Copy)]
pub enum Children {
    Any,
    One(u32),
    /// Those in a process group. Zero stands for the waiter's own.
    Group(u32),
}

pub fn decode(number: i32, arguments: [u64; 6]) -> Option<Call> {
    let [first, second, third, fourth, fifth, _] = arguments;
    let (fd, is_limit) = (first as u32, |milliseconds: u64| milliseconds as i32 >= 0);
    let transfer = |direction| Call::Transfer { fd, direction };
    let poll = |has_timeout| Call::Poll { array: first, count: second as u32, has_timeout };
    let select =
        Call::Select { count: fd, reading: second, writing: third, has_timeout: fifth != 0 };
    let epoll = Call::Epoll { fd, has_timeout: is_limit(fourth) };
    Some(match number.into() {
        libc::SYS_futex => Call::Futex {
            address: first,
            operation: second as i32,
            expected: third as u32,
            has_timeout: fourth != 0,
        },
        libc::SYS_wait4 => Call::Children(match first as i32 {
            -1 => Children::Any,
            pid @ 1.. => Children::One(pid as u32),
            group => Children::Group(group.unsigned_abs()),
        }),
        libc::SYS_waitid => Call::Children(match first as u32 {
            libc::P_ALL => Children::Any,
            libc::P_PID => Children::One(second as u32),
            libc::P_PGID => Children::Group(second as u32),
            _ => return None,
        }),
        libc::SYS_flock => Call::Flock { fd, is_exclusive: second as i32 & libc::LOCK_EX != 0 },
        libc::SYS_fcntl => match second as i32 {
            libc::F_SETLKW => Call::RecordLock { fd, request: third, is_per_process: true },
            libc::F_OFD_SETLKW => Call::RecordLock { fd, request: third, is_per_process: false },
            _ => return None,
        },
        libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => {
            transfer(Direction::In)
        }
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendmmsg
        | libc::SYS_connect
        | SENDFILE => transfer(Direction::Out),
        libc::SYS_splice => Call::Splice { from: fd, to: third as u32 },
        libc::SYS_tee => Call::Splice { from: fd, to: second as u32 },
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => poll(is_limit(third)),
        libc::SYS_ppoll => poll(third != 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => select,
        libc::SYS_pselect6 => select,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => epoll,
        libc::SYS_epoll_pwait => epoll,
        libc::SYS_epoll_pwait2 => Call::Epoll { fd, has_timeout: fourth != 0 },
        _ => return None,
    })
}
