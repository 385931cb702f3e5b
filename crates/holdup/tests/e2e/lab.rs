//! The guest lab offers what the other tests count on.

mod guest {
    use std::fs::{self, File};
    use std::net::{TcpListener, TcpStream};

    use holdup_lab::{guest, truth};

    #[test]
    fn there_is_a_disk_a_loopback_and_a_read_only_host() {
        if !guest::any() {
            return;
        }
        let writes = || {
            let stat = fs::read_to_string("/sys/block/vda/stat").unwrap();
            stat.split_whitespace().nth(4).unwrap().parse::<u64>().unwrap()
        };
        let before = writes();
        File::create(format!("{}/synced", guest::DISK)).unwrap().sync_all().unwrap();
        assert!(writes() > before);
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        TcpStream::connect(server.local_addr().unwrap()).unwrap();
        let refusal = File::create(concat!(env!("CARGO_MANIFEST_DIR"), "/written")).unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    }

    #[test]
    fn a_test_chooses_its_cpus() {
        if !guest::any() {
            return;
        }
        let online = || fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
        let _one = guest::one_cpu();
        let two = guest::two_cpus();
        assert_eq!(online(), "0-1\n");
        assert_eq!(std::thread::available_parallelism().unwrap().get(), 2);
        drop(two);
        assert_eq!(online(), "0\n");
    }

    #[test]
    fn the_module_reports_what_it_planted() {
        if !guest::any() {
            return;
        }
        let report = guest::plant("calls 2 3000 5000");
        let [spin, sleep, outer] =
            ["plant_spin", "plant_sleep", "plant_outer"].map(|name| truth(&report, name));
        assert!(spin >= 6_000_000 && sleep >= 10_000_000 && outer >= spin + sleep, "{report}");
    }
}
