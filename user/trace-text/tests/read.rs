// SPDX-License-Identifier: MIT
use ustack_trace_text::{read, End, Event, Frame, Summary, UserStack};

const TRACE: &str = r"# tracer: nop
#
# entries-in-buffer/entries-written: 12/15   #P:2
           a b-c-7       [001] .....    10.000001: sys_read(fd: 3)
           a b-c-7       [001] d.h..    10.000002: irq_handler_entry: irq=4 name=x-1 [000] 2.0: y
           a b-c-7       [001] d.h..    10.000002: <stack trace>
 => handle_irq_event+0x1/0x20
 => common_interrupt
          <idle>-0       [000] d....    10.000003: sched_switch: prev_comm=swapper/0
           a b-c-7       [001] d.h..    10.000004: cookie=a1
           a b-c-7       [001] .....    10.000005: cookie=a1
           a b-c-7       [000] .....    10.000006: <user stack unwind>
cookie=a1
 => /lib/c++\012\134 x (deleted)+0x10 build_id=00ff
 => 0xffffffffff600000
 => [vdso]+0x7
end=outermost
           a b-c-7       [000] .....    10.000007: sys_read -> 0x1
           a b-c-7       [000] .....    10.000008: cookie=a1
           other-8       [001] .....    10.000009: sys_getpid()
           other-8       [001] .....    10.000010: cookie=a1
";

fn events(text: &str) -> (Vec<Event>, Summary) {
    let mut events = Vec::new();
    let summary = read(text.as_bytes(), |event| events.push(event)).unwrap();
    assert_eq!(summary.events, events.len() as u64);
    events.sort_by(|a, b| a.name.cmp(&b.name));
    (events, summary)
}

fn frames_and_end(event: &Event) -> (usize, End) {
    match &event.user_stack {
        UserStack::Joined(stack) => (stack.frames.len(), stack.end),
        other => panic!("{}: {other:?}", event.name),
    }
}

#[test]
fn joins_on_thread_and_cookie_both_ways() {
    let (events, summary) = events(TRACE);
    let [irq, switch, getpid, enter, exit] = &events[..] else {
        panic!("{events:?}");
    };
    for event in [irq, enter, exit] {
        assert_eq!((&event.comm[..], event.tid), (&b"a b-c"[..], 7));
        assert_eq!(frames_and_end(event), (3, End::Outermost));
    }
    assert_eq!(exit.name, "sys_exit_read");
    assert_eq!(irq.kernel_stack, ["handle_irq_event", "common_interrupt"]);
    assert!(enter.kernel_stack.is_empty());
    assert_eq!(switch.user_stack, UserStack::NotRequested);
    assert_eq!(getpid.user_stack, UserStack::Missing);
    assert_eq!(
        (summary.lost, summary.unknown_lines, summary.cut_off),
        (3, 0, false)
    );
}

#[test]
fn decodes_frames() {
    let UserStack::Joined(stack) = &events(TRACE).0[0].user_stack else {
        panic!("no stack");
    };
    let library = Frame::File {
        path: b"/lib/c++\n\\ x (deleted)"[..].into(),
        offset: 0x10,
        build_id: Some([0, 0xff].into()),
    };
    assert_eq!(
        stack.frames[..2],
        [library, Frame::Address(0xffff_ffff_ff60_0000)]
    );
}

#[test]
fn other_spellings_read_the_same() {
    let trace_cmd = TRACE
        .replace(": cookie=", ": user_unwind_cookie:   cookie=")
        .replace("<user stack", "user_unwind_stack:    <user stack")
        .replace("\n => ", "\n\t\t=> ")
        .replace("\ncookie", "\n    cookie")
        .replace("] ..... ", "] ");
    let headless = TRACE.splitn(4, '\n').last().unwrap();
    let crlf = format!("\u{feff}{}", TRACE.replace('\n', "\r\n"));
    let latency = TRACE
        .replace("       [001] ", "   1")
        .replace("       [000] ", "   0");
    let microseconds = latency
        .replace("10.0000", "")
        .replace("1: sys", "1us+: sys")
        .replace("4: cookie", "4us : cookie");
    let differences = trace_cmd.replace("2: ", "2: (+1000)  ");
    for text in [
        &trace_cmd,
        &latency,
        &microseconds,
        &differences,
        headless,
        &crlf,
        TRACE.trim_end(),
    ] {
        let (found, summary) = events(text);
        assert_eq!(found, events(TRACE).0, "{text}");
        assert_eq!((summary.unknown_lines, summary.cut_off), (0, false));
    }
}

#[test]
fn a_task_name_cannot_forge_a_prefix() {
    let (events, _) = events(" a-1 [000] 1: x:-9       (      5) [002] ..... 2.0: real: 1\n");
    let event = &events[0];
    assert_eq!((event.tid, event.tgid, event.cpu), (9, Some(5), 2));
    assert_eq!(event.name, "real");
}

#[test]
fn a_damaged_stack_keeps_only_its_true_frames() {
    let (found, summary) = events(&TRACE.replace("0xffffffffff600000", "?"));
    assert_eq!(frames_and_end(&found[0]), (1, End::Unknown));
    assert_eq!(summary.first_unknown_line, Some(15));

    let (found, summary) = events(&TRACE[..TRACE.find("600000").unwrap()]);
    assert_eq!(frames_and_end(&found[0]), (1, End::Unknown));
    assert!(summary.cut_off);
}

#[test]
fn no_cut_makes_a_partial_stack_whole() {
    for length in 0..TRACE.len() {
        for event in events(&TRACE[..length]).0 {
            if let UserStack::Joined(stack) = event.user_stack {
                assert!(stack.end != End::Outermost || stack.frames.len() == 3);
            }
        }
    }
}

#[test]
fn a_cookie_is_not_given_to_an_event_from_before_a_loss() {
    let (events, summary) =
        events("a-1 [000] 1.0: x: 1\nCPU:0 [LOST 9 EVENTS]\na-1 [000] 2.0: cookie=1\n");
    assert_eq!(
        (&events[0].user_stack, summary.lost),
        (&UserStack::NotRequested, 9)
    );
}

#[test]
fn a_path_and_a_build_id_carry_over_to_later_frames() {
    let with = |frames| events(&TRACE.replace(" => [vdso]+0x7\n", frames)).0;
    assert_eq!(
        with(" => /a+0x1 build_id=ab\n => +0x2\n => /b+0x3\n => /a+0x4\n"),
        with(
            " => /a+0x1 build_id=ab\n => /a+0x2 build_id=ab\n => /b+0x3\n => /a+0x4 build_id=ab\n"
        )
    );
    assert_eq!(frames_and_end(&with(" => +0x2\n")[0]), (2, End::Unknown));
}

fn stack_frames(stacks: &[&str]) -> Vec<Vec<Frame>> {
    let entry = |(cookie, frames)| {
        let head = "sh-7 [001] 1.5:";
        format!(
            "{head} sys_getpid()\n{head} cookie={cookie}\n{head} <user stack unwind>\n\
             cookie={cookie}\n{frames}\nend=outermost\n"
        )
    };
    let (events, summary) = events(&stacks.iter().enumerate().map(entry).collect::<String>());
    assert_eq!(summary.unknown_lines, 0);
    let frames = |event: Event| match event.user_stack {
        UserStack::Joined(stack) => stack.frames.clone(),
        other => panic!("{other:?}"),
    };
    events.into_iter().map(frames).collect()
}

#[test]
fn numbered_files_give_the_frames_of_version_1() {
    let spelled = " => /a=b+0x10 build_id=00ff\n => /a=b+0x20\n => /c+0x30\n => /a=b+0x40";
    let first = " => #1f=/a=b+0x10 build_id=00ff\n => +0x20\n => #0=/c+0x30\n => #1f+0x40";
    let later = " => #1f+0x10 id\n => +0x20\n => #0+0x30\n => #1f+0x40";
    assert_eq!(stack_frames(&[first, later]), stack_frames(&[spelled; 2]));
}

#[test]
fn a_number_whose_name_was_overwritten_keeps_its_frames() {
    let spelled = " => [overwritten name 2a]+0x10\n => +0x20";
    assert_eq!(
        stack_frames(&[" => #2a+0x10 id\n => +0x20"]),
        stack_frames(&[spelled])
    );
}
