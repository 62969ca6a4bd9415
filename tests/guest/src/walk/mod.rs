// SPDX-License-Identifier: GPL-2.0
//! Suite `walk`: the walker gives the whole chain, or a true part of it and the reason.

mod absent;
mod calls;
mod damaged;
mod files;
mod frame_pointers;
mod growth;
mod methods;
mod no_memory;
mod stalled_swap;
mod stepping;
mod untabled;

use ustack_ktap::Test;

pub fn tests() -> Vec<Test> {
    let parts = [
        calls::tests(),
        stepping::tests(),
        files::tests(),
        growth::tests(),
        frame_pointers::tests(),
        untabled::tests(),
        methods::tests(),
        absent::tests(),
        no_memory::tests(),
        stalled_swap::tests(),
        damaged::tests(),
    ];
    parts.into_iter().flatten().collect()
}
