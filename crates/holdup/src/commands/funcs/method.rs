//! `--method` on the command line.

use holdup_pipeline::funcs::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum MethodArg {
    /// The cheapest that can do the job
    Auto,
    /// BPF on fentry and fexit, for a few kernel functions
    #[value(alias = "fexit")]
    Fentry,
    /// BPF on kprobes, for a few functions that fentry cannot reach
    #[value(alias = "kprobes")]
    Kprobe,
    /// The function_graph tracer, for hundreds of kernel functions or all
    #[value(alias = "function_graph", alias = "function-graph")]
    Graph,
    /// The kernel's own function profiler, where it is built in
    #[value(alias = "trace_stat")]
    Profiler,
    /// BPF on uprobes, for programs and libraries
    #[value(alias = "uprobes")]
    Uprobe,
}

impl From<MethodArg> for Method {
    fn from(method: MethodArg) -> Self {
        match method {
            MethodArg::Auto => Self::Auto,
            MethodArg::Fentry => Self::Fentry,
            MethodArg::Kprobe => Self::Kprobe,
            MethodArg::Graph => Self::Graph,
            MethodArg::Profiler => Self::Profiler,
            MethodArg::Uprobe => Self::Uprobe,
        }
    }
}
