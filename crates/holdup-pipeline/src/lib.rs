//! From a running kernel or a file to a report: the run loop, and the stages that events pass.
