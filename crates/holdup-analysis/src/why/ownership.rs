//! Whose code a frame is, so that the text can prefer the user's own to the runtime's.

use holdup_model::{Frame, JAVA_METHODS, Module, Space, is_python_interpreter};

/// From the least to the most telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The kernel, a compiled language's library, or a helper inlined from a header.
    System,
    /// The native code of an interpreter or a virtual machine.
    Interpreter,
    /// What comes with Python, Java, Node or Go and is written in that language.
    StandardLibrary,
    User,
}

// Each of these is a list of beginnings.
const SYSTEM_LIBRARIES: &str =
    "libc.so libc- libc.musl ld- libpthread libm.so libstdc++ libc++ libgcc_s [vdso]";
const SYSTEM_SOURCES: &str = "/rustc/ /usr/include/ /usr/lib/gcc/ library/";
const SYSTEM_FUNCTIONS: &str = "std:: core:: alloc:: <std:: <core:: <alloc:: __gthread __rust_ \
    __libc_ libc_start_main __syscall __cp_ __pthread_ __timedwait __futex __clone __stdio_";
const INTERPRETERS: &str =
    "libjvm.so libjava.so libjli.so libnio.so libnet.so libzip.so libjimage.so [jvm]";
const JAVA_PACKAGES: &str = "java. javax. jdk. sun. com.sun.";

/// What a static program has of its C library among its own functions, without leading underscores.
const C_FUNCTIONS: &str = "start start_c read write readv writev poll ppoll select accept accept4 \
    connect recv recvfrom recvmsg send sendto sendmsg epoll_wait epoll_pwait nanosleep sleep usleep \
    clock_nanosleep fsync fdatasync waitpid sem_wait sem_timedwait pthread_join pthread_cond_wait \
    pthread_cond_timedwait pthread_mutex_lock pthread_mutex_timedlock";
const GO_PACKAGES: &str = "bufio bytes compress context crypto database encoding fmt internal io \
    log net os reflect runtime sort strconv strings sync syscall time";

impl Owner {
    pub fn of(frame: &Frame<'_>) -> Self {
        let starts = |text: &str, list: &str| list.split(' ').any(|start| text.starts_with(start));
        let is_in = |text: &str, list: &str| list.split(' ').any(|word| word == text);
        let library = frame.module.map_or("", Module::file_name);
        let function = frame.symbol.map_or("", |symbol| symbol.function.as_str());
        let source = frame.symbol.and_then(|symbol| symbol.file.as_ref());
        let source = source.map_or("", |file| file.as_str());
        let script = |is_standard| if is_standard { Self::StandardLibrary } else { Self::User };
        if frame.location.space != Space::User || frame.location.gap.is_some() {
            Self::System
        } else if frame.is_python() {
            script(is_pythons(source) || source.starts_with("<frozen "))
        } else if library == JAVA_METHODS || starts(function, JAVA_PACKAGES) {
            script(starts(function, JAVA_PACKAGES) || function.contains("$$Lambda"))
        } else if source.ends_with(".go") || source.ends_with(".s") && function.contains('.') {
            let package = function.split(['.', '/']).next().unwrap_or_default();
            script(is_in(package, GO_PACKAGES) || function.starts_with("golang.org/x/sys/"))
        } else if function.contains(" node:") || starts(function, "runtime. syscall.") {
            Self::StandardLibrary
        } else if frame.inlined && source.ends_with(".h")
            || starts(library, SYSTEM_LIBRARIES)
            || starts(source, SYSTEM_SOURCES)
            || starts(function, SYSTEM_FUNCTIONS)
            || function != "start" && is_in(function.trim_start_matches('_'), C_FUNCTIONS)
        {
            Self::System
        } else if starts(library, INTERPRETERS)
            || library == "java"
            || is_python_interpreter(library)
            || frame.module.is_some_and(|it| it.is_node() || is_pythons(it.path.as_str()))
        {
            Self::Interpreter
        } else {
            Self::User
        }
    }

    /// The owner of a stack's most telling frames, and never the system.
    pub fn best<'a>(frames: impl IntoIterator<Item = Frame<'a>>) -> Self {
        frames.into_iter().map(|frame| Self::of(&frame)).fold(Self::Interpreter, Self::max)
    }

    pub fn owns(self, frame: &Frame<'_>) -> bool {
        Self::of(frame) == self
    }
}

fn is_pythons(path: &str) -> bool {
    (path.contains("/lib/python3") || path.contains("/lib64/python3"))
        && !path.contains("-packages/")
}

#[cfg(test)]
mod tests {
    use holdup_model::{Location, Symbol};

    use super::Owner::*;
    use super::*;

    #[test]
    fn a_frame_is_the_users_only_if_it_is_not_the_runtimes() {
        for (module, function, file, owner) in [
            ("[python]", "work", "/app/a.py", User),
            ("[python]", "get", "/usr/lib/python3.11/queue.py", StandardLibrary),
            ("[python]", "get", "/v/lib/python3.11/site-packages/a.py", User),
            ("/bin/python3.11", "PyObject_Vectorcall", "", Interpreter),
            ("/j/libjvm.so", "os::PlatformEvent::park", "", Interpreter),
            ("[jit 1]", "java.util.concurrent.locks.LockSupport.park", "", StandardLibrary),
            ("[java]", "shop.Cart.add", "Cart.java", User),
            ("/app", "net/http.(*conn).serve", "net/http/server.go", StandardLibrary),
            ("/app", "network.Dial", "network/dial.go", User),
            ("/app", "__clock_nanosleep", "", System),
            ("/app", "start", "a.c", User),
        ] {
            let module = Module { path: module.into(), build_id: None };
            let symbol =
                Symbol { function: function.into(), file: Some(file.into()), ..Symbol::default() };
            let (location, module, symbol) = (&Location::default(), Some(&module), Some(&symbol));
            assert_eq!(
                Owner::of(&Frame { location, module, symbol, inlined: false }),
                owner,
                "{function}"
            );
        }
    }
}
