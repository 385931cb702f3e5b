//! The Rust type that stands for each C struct. Padding is called `unused`, and is left out.

use crate::engine::{python, wire as engine};
use crate::funcs::bpf::wire as funcs;
use crate::latency::wire as latency;
use crate::offwake::wire as offwake;
use crate::sched::holders::wire as holders;
use crate::sched::{syscalls as sched_calls, wire as sched};
use crate::stream::{message, paths, syscalls};
use crate::trace::wire as trace;

#[derive(Debug, PartialEq)]
pub struct Field {
    /// As C spells it.
    pub name: String,
    pub offset: usize,
    pub size: usize,
}

pub struct Twin {
    /// The C struct's.
    pub name: &'static str,
    pub size: usize,
    pub fields: Vec<Field>,
    /// The C member at which the Rust type ends.
    pub tail: Option<&'static str>,
    /// Not every object has it under this name.
    pub is_optional: bool,
}

impl Twin {
    fn until(self, member: &'static str) -> Self {
        Self { tail: Some(member), ..self }
    }

    fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

fn field<T, F>(name: &str, whole: &T, part: &F) -> Field {
    let offset = std::ptr::from_ref(part).addr() - std::ptr::from_ref(whole).addr();
    Field { name: name.into(), offset, size: size_of::<F>() }
}

/// The C name, the Rust type, the fields that both sides call the same, and then any others.
macro_rules! twin {
    ($name:literal, $type:ty: $($same:ident)* $(, $c:literal => [$($rust:tt)+])*) => {{
        // SAFETY: these types are made of integers, atomic integers and booleans, for which zero is a value.
        let value: $type = unsafe { std::mem::zeroed() };
        let fields = vec![
            $(field(stringify!($same), &value, &value.$same),)*
            $(field($c, &value, &value.$($rust)+),)*
        ];
        Twin { name: $name, size: size_of_val(&value), fields, tail: None, is_optional: false }
    }};
}

macro_rules! kinds {
    ($($module:ident: $($kind:ident)*;)*) => { vec![$($((stringify!($kind), $module::$kind),)*)*] };
}

pub fn kinds() -> Vec<(&'static str, u32)> {
    kinds! {
        engine: RECORD_PIECE RECORD_USER_STACK RECORD_KERNEL_STACK RECORD_PROBES RECORD_PROCESS RECORD_PAGE;
        funcs: RECORD_SLOW_CALL RECORD_CHILD RECORD_PROBES_ENDED RECORD_DEATH;
        holders: RECORD_THREAD_SIGHT RECORD_FILE_SIGHT;
        offwake: RECORD_WAIT;
        paths: RECORD_PATH;
        python: RECORD_PYTHON_FRAMES RECORD_PYTHON_CODE;
        sched: RECORD_SWITCH RECORD_WAKING RECORD_FORK RECORD_EXEC RECORD_SAMPLE RECORD_FOUND RECORD_RAN
            RECORD_WAIT_FILE RECORD_SOCKET_ENDS RECORD_COMMAND RECORD_WAITED_ON RECORD_RESUMED
            RECORD_THROTTLED RECORD_TIMER_DUE RECORD_TRAFFIC;
        sched_calls: RECORD_CALL_EVENT;
        trace: RECORD_TRACEPOINT RECORD_FAULT RECORD_CALL RECORD_EXEC_ARGUMENTS RECORD_SUM;
    }
}

pub fn of(object: &str) -> Vec<Twin> {
    let parts = match object {
        "funcs.o" => vec![of_engine(), of_funcs()],
        "offwake.o" => vec![of_engine(), of_offwake()],
        "sections.o" | "timer.o" => vec![of_sections()],
        "stream.o" => vec![of_engine(), of_scheduler(), of_syscalls()],
        _ => panic!("list the layouts of {object} here"),
    };
    parts.into_iter().flatten().collect()
}

fn of_engine() -> Vec<Twin> {
    vec![
        twin!("header", engine::Header: kind lost time),
        twin!("settings", engine::Settings: cgroup pid_namespace own_pid
            target rings cpus ring_size max_copy follow_children user_stacks verify timed watches_calls word_type),
        twin!("shared", engine::Shared: started ended seed irq_entries shed_stacks armed last_ticket lost_events
            lost_threads unseen_switches)
        .until("unused_too"),
        twin!("code_range", engine::CodeRange: start size),
        twin!("piece", engine::Piece: header ticket size address).until("bytes"),
        twin!("page_record", engine::Page: header ticket slot address hash).until("words"),
        twin!("probe_record", engine::ReturnProbe: header ticket trampoline slot original),
        twin!("process_record", engine::Process: header pid),
        twin!("user_stack_record", engine::UserStack: header ticket pid tid claimed key initial_sp switches
            thread_pointer,
            "extent.from" => [extents[0][0]], "extent.to" => [extents[0][1]],
            "extent.other_from" => [extents[1][0]], "extent.other_to" => [extents[1][1]],
            "extent.flags" => [flags], "extent.reach" => [reach], "regs" => [registers]),
        twin!("kernel_stack_record", engine::KernelStack: header ticket tid claimed frames_key key base irq_words link
            count interrupt, "regs" => [registers_at])
        .until("frames"),
        twin!("python_frames_record", python::FramesRecord: header ticket count ending hash runtime)
            .until("frames"),
        twin!("python_frame", python::SentFrame: fingerprint position mark),
        twin!("python_code_record", python::CodeRecord: header ticket pid fingerprint address runtime),
        twin!("python_runtime", holdup_symbols::python::Runtime: address code_type layout),
        twin!("python_layout", holdup_symbols::python::Layout: first_interpreter next_interpreter
            first_thread style next_thread thread_id thread_frame has_cframe cframe_frame frame_size
            frame_caller frame_code frame_position frame_mark code_name code_file code_lines
            code_first_line code_instructions ascii_text other_text minor),
        twin!("waker", engine::Waker: tid user kernel kind comm).optional(),
        registers(),
    ]
}

/// The Rust side has an array, and finds a register in it by its DWARF number.
#[cfg(target_arch = "x86_64")]
fn registers() -> Twin {
    const BY_NUMBER: &str = "ax dx cx bx si di bp sp r8 r9 r10 r11 r12 r13 r14 r15 ip";
    const NOT_UNWOUND: [(&str, usize); 4] =
        [("orig_ax", 15), ("cs", 17), ("flags", 18), ("ss", 20)];
    let unwound = BY_NUMBER.split(' ').zip(0..);
    let unwound = unwound
        .map(|(name, number)| (name, engine::PtRegs::index(holdup_symbols::Register(number))));
    let field =
        |(name, word): (&str, usize)| Field { name: name.into(), offset: 8 * word, size: 8 };
    Twin {
        name: "pt_regs",
        size: size_of::<engine::PtRegs>(),
        fields: unwound.chain(NOT_UNWOUND).map(field).collect(),
        tail: None,
        is_optional: false,
    }
}

#[cfg(target_arch = "aarch64")]
fn registers() -> Twin {
    let fields = [
        ("x", 0, 248),
        ("sp", 31, 8),
        ("ip", 32, 8),
        ("flags", 33, 8),
        ("orig_x0", 34, 8),
        ("syscallno", 35, 4),
    ];
    let field =
        |(name, word, size): (&str, usize, _)| Field { name: name.into(), offset: 8 * word, size };
    let size = size_of::<engine::PtRegs>();
    Twin { name: "pt_regs", size, fields: fields.map(field).into(), tail: None, is_optional: false }
}

fn of_scheduler() -> Vec<Twin> {
    vec![
        twin!("wanted", sched::Wanted: events follow commands unix_sends socket_hooks),
        twin!("traffic_record", sched::Traffic: head file since bytes port act flag),
        twin!("who", sched::Who: pid tid traced takes_over comm),
        twin!("sched_head", sched::Head: header who user kernel cpu),
        twin!("switch_record", sched::Switch: head next state process_lives quiet wait),
        twin!("waking_record", sched::Waking: head target waker_kind intake),
        twin!("fork_record", sched::Fork: head child join_address),
        twin!("exec_record", sched::Exec: head former_tid),
        twin!("found_record", sched::Found: head state join_address wait),
        twin!("waited_on_record", sched::WaitedOn: head file asked),
        twin!("asked", sched::Asked: time fd intake inode),
        twin!("timer_record", sched::TimerDue: head due behind_timer),
        twin!("resumed_record", sched::Resumed: head since),
        twin!("wait", sched::Wait: kind operation id),
        twin!("socket_ends", sched::SocketEnds: family state own_port peer_port is_accepted own peer),
        twin!("thread_sight", holders::ThreadSight: pid tid parent own_tid parents_id state flags call
            arguments switches since join_address thread_pointer lock user kernel file comm),
        twin!("kernel_lock_owner", holders::KernelLockOwner: key kind tid),
        twin!("file_sight", holders::FileSight: pid fd kind mode file id peer name namespace readers
            writers buffered read_times_out write_times_out written sent acknowledged received
            retransmissions ends, "type" => [socket_type]),
        twin!("ran_record", sched::Ran: head from to),
    ]
}

fn of_syscalls() -> Vec<Twin> {
    vec![
        twin!("job", syscalls::Job: cpus min_ns max_buffer lines sums events failures_only kernel_stacks),
        twin!("plan", syscalls::Plan: wanted captures has_memory),
        twin!("message_head", message::MessageHead: header flags pid tid number began duration result
            arguments files comm user kernel),
        twin!("blocked", trace::Blocked: slept runnable waker),
        twin!("sum_key", trace::SumKey: tid number user kernel error bucket partial),
        twin!("sum", trace::Sum: count total min max comm),
        twin!("sum_record", trace::SumRecord: header key sum),
        twin!("call_event_record", sched_calls::CallEventRecord: header began duration result tid cpu
            number flags user comm),
    ]
}

fn of_offwake() -> Vec<Twin> {
    vec![
        twin!("filter", offwake::Filter: min_ns max_ns state threads kernel_stacks),
        twin!("wait", offwake::Wait: tid user kernel began_before comm waker),
        twin!("wait_record", offwake::WaitRecord: header ns wait),
    ]
}

fn of_funcs() -> Vec<Twin> {
    vec![
        twin!("job", funcs::Job: functions shards crowd split tree),
        twin!("span", funcs::Span: ns off_cpu interrupts),
        twin!("row", funcs::Row: hits only_counted total own sum squares_high squares_low not_min max
            buckets),
        twin!("part", funcs::Part: function scope comm),
        twin!("function", funcs::Function: cut longest_cut untimed open has_switched slowest),
        twin!("path", funcs::Path: parent function hits total own),
        twin!("slow_call", funcs::SlowCall: header function tid user kernel ns comm is_inside behind_call caller),
        twin!("death", funcs::Death: header pid status comm),
        twin!("site", funcs::Site: function owner displacement flags behind_entry behind_call
            condition base index scale is_in_memory),
        twin!("ids", funcs::Ids: pid tid),
        twin!("frame", funcs::Frame: start sp off_cpu interrupts callees counted path function level
            in_user_code),
        twin!("call_key", funcs::CallKey: address_space goroutine position),
        twin!("call", funcs::Call: frame parent outer ancestors passed_time passed ids return_address
            is_off_stack is_overwritten has_switched callers_are_probed next_entry links has_jumped
            is_looping is_out_of_sight),
    ]
}

fn of_sections() -> Vec<Twin> {
    vec![
        twin!("cpu", latency::Cpu: mode threshold kernel_end lost ticks tick_cost last_tick),
        twin!("section", latency::Section: length end started_at ended_at started_by ended_by hold cpu tid stack_size comm
            name_count names frames),
        twin!("names", latency::LateName: address text).optional(),
    ]
}
