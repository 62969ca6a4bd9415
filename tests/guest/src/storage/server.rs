// SPDX-License-Identifier: GPL-2.0
//! The guest has what a database server needs: TCP, and System V shared memory and semaphores.

use ustack_ktap::{ensure_eq, Outcome, Test};
use ustack_selftest::chain::{check_all, Chain};
use ustack_selftest::tracefs::Event;

use crate::expect::{test, Tracer};

/// The request goes over TCP, and the reply through shared memory under a semaphore.
const SERVER: &str = r#"
    use Socket;
    my ($memory, $ready) = (shmget(0, 5, 0600) // die($!), semget(0, 1, 0600) // die($!));
    socket($server, AF_INET, SOCK_STREAM, 0) && bind($server, sockaddr_in(0, INADDR_LOOPBACK))
        && listen($server, 1) or die $!;
    if (!fork) {
        accept($peer, $server) && read($peer, $request, 5) && shmwrite($memory, uc $request, 0, 5)
            && semop($ready, pack('s!3', 0, 1, 0)) or die $!;
        exit;
    }
    socket($client, AF_INET, SOCK_STREAM, 0) && connect($client, getsockname $server)
        && syswrite($client, 'hello') && semop($ready, pack('s!3', 0, -1, 0))
        && shmread($memory, $reply, 0, 5) && shmctl($memory, 0, 0) && semctl($ready, 0, 0, 0)
        or die $!;
    wait;
    print $reply;
"#;

pub fn tests() -> Vec<Test> {
    vec![test!("storage", server)]
}

fn server() -> Outcome {
    std::fs::write("server.pl", SERVER)?;
    let accept = Event::new("syscalls:sys_enter_accept4", "");
    let stacks = Tracer::quickest().stacks(&[accept], "perl server.pl >reply")?;
    ensure_eq!(std::fs::read_to_string("reply")?, "HELLO");
    // Perl's private functions have no names.
    let private = ["any"; 2].join(" ");
    let whole = Chain::from_main(&format!(
        "libc+ accept4 {private} Perl_runops_standard perl_run"
    ));
    check_all(&stacks, &[whole])
}
