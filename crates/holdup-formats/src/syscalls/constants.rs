//! The names of flags and constants, without their common prefix, as perf trace prints them.
//!
//! The values are this machine's, since only live calls have their arguments decoded.

use std::fmt::Write;

type Names = &'static [(&'static str, u64)];

/// A value's low bits may hold one choice, and the rest flags.
pub struct Set {
    name: &'static str,
    choice_mask: u64,
    choices: Names,
    flags: Names,
    /// For a value with nothing set.
    none: &'static str,
}

/// libc's constants, and one that it has only for x86.
mod values {
    pub use libc::*;
    pub const MAP_32BIT: i32 = 0x40;
}

macro_rules! names {
    ($($name:ident)*) => { &[$((stringify!($name), values::$name as u32 as u64)),*] };
}

const fn flags(name: &'static str, none: &'static str, flags: Names) -> Set {
    Set { name, choice_mask: 0, choices: &[], flags, none }
}

const fn choice(name: &'static str, choices: Names) -> Set {
    both(name, u32::MAX as u64, choices, &[])
}

const fn both(name: &'static str, choice_mask: u64, choices: Names, flags: Names) -> Set {
    Set { name, choice_mask, choices, flags, none: "0" }
}

/// Flags that contain others come first.
#[rustfmt::skip]
static SETS: &[Set] = &[
    both("open", 3, names![O_RDONLY O_WRONLY O_RDWR], names![
        O_TMPFILE O_SYNC O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_DSYNC O_ASYNC O_DIRECT O_DIRECTORY O_NOFOLLOW
        O_NOATIME O_CLOEXEC O_PATH]),
    flags("fdflags", "0", names![O_CLOEXEC O_NONBLOCK O_DIRECT]),
    flags("atflags", "0", names![AT_SYMLINK_NOFOLLOW AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_STATX_FORCE_SYNC AT_STATX_DONT_SYNC AT_RECURSIVE]),
    flags("unlink", "0", names![AT_REMOVEDIR]),
    flags("faccess", "0", names![AT_EACCESS AT_SYMLINK_NOFOLLOW AT_EMPTY_PATH]),
    flags("access", "F_OK", &[("R_OK", 4), ("W_OK", 2), ("X_OK", 1)]),
    flags("rename", "0", names![RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT]),
    flags("flock", "0", names![LOCK_SH LOCK_EX LOCK_NB LOCK_UN]),
    flags("mount", "0", names![MS_RDONLY MS_NOSUID MS_NODEV MS_NOEXEC MS_SYNCHRONOUS MS_REMOUNT MS_NOATIME MS_BIND MS_MOVE MS_REC MS_SILENT MS_PRIVATE MS_SLAVE MS_SHARED MS_RELATIME]),
    choice("seek", names![SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE]),
    choice("fcntl", names![
        F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW
        F_SETLEASE F_GETLEASE F_NOTIFY F_DUPFD_CLOEXEC F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS F_GET_SEALS]),
    choice("ioctl", names![TCGETS TCSETS TCSETSW TCSETSF TIOCGWINSZ TIOCSWINSZ TIOCGPGRP TIOCSPGRP TIOCSCTTY FIONREAD FIONBIO FIOCLEX FIONCLEX FICLONE]),
    choice("fadvise", names![POSIX_FADV_NORMAL POSIX_FADV_RANDOM POSIX_FADV_SEQUENTIAL POSIX_FADV_WILLNEED POSIX_FADV_DONTNEED POSIX_FADV_NOREUSE]),
    choice("epoll", names![EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD]),
    flags("prot", "NONE", names![PROT_READ PROT_WRITE PROT_EXEC PROT_GROWSDOWN PROT_GROWSUP]),
    both("map", 3, names![MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE], names![
        MAP_FIXED MAP_ANONYMOUS MAP_32BIT MAP_GROWSDOWN MAP_DENYWRITE MAP_EXECUTABLE MAP_LOCKED MAP_NORESERVE MAP_POPULATE
        MAP_NONBLOCK MAP_STACK MAP_HUGETLB MAP_SYNC MAP_FIXED_NOREPLACE]),
    flags("mremap", "0", names![MREMAP_MAYMOVE MREMAP_FIXED MREMAP_DONTUNMAP]),
    flags("msync", "0", names![MS_ASYNC MS_INVALIDATE MS_SYNC]),
    flags("mlockall", "0", names![MCL_CURRENT MCL_FUTURE MCL_ONFAULT]),
    choice("madvise", names![
        MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE MADV_DONTFORK MADV_DOFORK
        MADV_MERGEABLE MADV_UNMERGEABLE MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP MADV_WIPEONFORK MADV_COLD
        MADV_PAGEOUT MADV_POPULATE_READ MADV_POPULATE_WRITE]),
    choice("family", names![AF_UNSPEC AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_CAN AF_BLUETOOTH AF_ALG AF_VSOCK AF_XDP]),
    both("socktype", 15, names![SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET], names![SOCK_CLOEXEC SOCK_NONBLOCK]),
    flags("msg", "0", names![MSG_OOB MSG_PEEK MSG_DONTROUTE MSG_TRUNC MSG_DONTWAIT MSG_EOR MSG_WAITALL MSG_ERRQUEUE MSG_NOSIGNAL MSG_MORE MSG_WAITFORONE MSG_FASTOPEN MSG_CMSG_CLOEXEC]),
    choice("shutdown", names![SHUT_RD SHUT_WR SHUT_RDWR]),
    choice("level", names![SOL_IP SOL_SOCKET SOL_TCP SOL_UDP SOL_IPV6 SOL_NETLINK]),
    choice("socket_option", names![SO_REUSEADDR SO_TYPE SO_ERROR SO_BROADCAST SO_SNDBUF SO_RCVBUF SO_KEEPALIVE SO_LINGER SO_REUSEPORT SO_PASSCRED SO_PEERCRED SO_RCVTIMEO SO_SNDTIMEO]),
    choice("tcp_option", names![TCP_NODELAY TCP_MAXSEG TCP_CORK TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT TCP_DEFER_ACCEPT TCP_INFO TCP_QUICKACK TCP_USER_TIMEOUT]),
    both("clone", 255, &[("", 0), ("CLONE_SIGCHLD", 17)], names![
        CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_PTRACE CLONE_VFORK CLONE_PARENT CLONE_THREAD CLONE_NEWNS
        CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID CLONE_CHILD_CLEARTID CLONE_UNTRACED CLONE_CHILD_SETTID CLONE_NEWCGROUP
        CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET CLONE_IO]),
    flags("wait", "0", names![WNOHANG WUNTRACED WEXITED WCONTINUED WNOWAIT __WALL __WCLONE]),
    choice("idtype", names![P_ALL P_PID P_PGID P_PIDFD]),
    choice("prctl", names![PR_SET_PDEATHSIG PR_GET_DUMPABLE PR_SET_DUMPABLE PR_SET_NAME PR_GET_NAME PR_SET_SECCOMP PR_CAPBSET_READ PR_CAPBSET_DROP PR_SET_TIMERSLACK PR_SET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS PR_SET_VMA]),
    choice("policy", names![SCHED_OTHER SCHED_FIFO SCHED_RR SCHED_BATCH SCHED_IDLE SCHED_DEADLINE]),
    choice("rlimit", names![
        RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC RLIMIT_NOFILE RLIMIT_MEMLOCK
        RLIMIT_AS RLIMIT_LOCKS RLIMIT_SIGPENDING RLIMIT_MSGQUEUE RLIMIT_NICE RLIMIT_RTPRIO RLIMIT_RTTIME]),
    choice("sighow", names![SIG_BLOCK SIG_UNBLOCK SIG_SETMASK]),
    choice("signal", names![
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM SIGTERM
        SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO
        SIGPWR SIGSYS]),
    choice("clock", names![
        CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID CLOCK_MONOTONIC_RAW
        CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_REALTIME_ALARM CLOCK_BOOTTIME_ALARM CLOCK_TAI]),
    flags("abstime", "0", names![TIMER_ABSTIME]),
    flags("random", "0", names![GRND_NONBLOCK GRND_RANDOM GRND_INSECURE]),
    both("futex", 127, names![
        FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI
        FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET FUTEX_WAIT_REQUEUE_PI FUTEX_CMP_REQUEUE_PI FUTEX_LOCK_PI2],
        names![FUTEX_PRIVATE_FLAG FUTEX_CLOCK_REALTIME]),
];

pub fn set(name: &str) -> Option<&'static Set> {
    SETS.iter().find(|set| set.name == name)
}

/// `O_RDONLY` becomes `RDONLY`. `R_OK` and `SIGINT` stay.
fn short(name: &str) -> &str {
    let long_prefix =
        ["POSIX_FADV_", "EPOLL_CTL_", "__"].iter().find_map(|prefix| name.strip_prefix(prefix));
    long_prefix
        .or(name.split_once('_').map(|split| split.1).filter(|&rest| rest != "OK"))
        .unwrap_or(name)
}

impl Set {
    /// Bits without a name are kept, in hex.
    pub fn spell(&self, value: u64) -> String {
        let choice = self.choices.iter().find(|choice| choice.1 == value & self.choice_mask);
        let mut words: Vec<_> =
            choice.iter().map(|choice| short(choice.0)).filter(|word| !word.is_empty()).collect();
        let mut rest = if choice.is_some() { value & !self.choice_mask } else { value };
        for &(name, bits) in self.flags {
            if rest & bits == bits {
                words.push(short(name));
                rest &= !bits;
            }
        }
        let mut text = words.join("|");
        let _ = match rest {
            0 if text.is_empty() => text.write_str(self.none),
            0 => Ok(()),
            1..256 if self.flags.is_empty() => write!(text, "{rest}"),
            _ => write!(text, "{}{rest:#x}", if words.is_empty() { "" } else { "|" }),
        };
        text
    }
}

#[cfg(test)]
mod tests {
    use super::set;

    #[test]
    fn no_bit_is_dropped_or_named_twice() {
        let spell = |name, value| set(name).unwrap().spell(value);
        assert_eq!(spell("open", 0o2_001_101), "WRONLY|CREAT|TRUNC|CLOEXEC");
        assert_eq!(spell("open", 0o20_200_002), "RDWR|TMPFILE");
        assert_eq!(
            [spell("prot", 0), spell("prot", 0x101), spell("access", 6)],
            ["NONE", "READ|0x100", "R_OK|W_OK"]
        );
        assert_eq!(
            [spell("futex", 0x89), spell("seek", 77), spell("clone", 0)],
            ["WAIT_BITSET|PRIVATE_FLAG", "77", "0"]
        );
    }
}
