// SPDX-License-Identifier: MIT
//! Works out a function's frame pointer from its code, as `/proc` does not show that register.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

/// How far the frame pointer is above the stack pointer after `code`, which runs from a function's
/// start to a call in it. `None` if it sets up no frame, or one whose size can vary.
pub fn distance(code: &[u8]) -> Option<u64> {
    let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let mut instructions = instructions.skip_while(|one| !sets_frame_pointer(one));
    instructions.next()?;
    let (mut bytes, mut in_prologue) = (0u64, true);
    // Arguments that were pushed for the call, or have yet to be popped after an earlier one.
    let mut pushed = 0u64;
    for one in instructions {
        let writes_sp = one.op0_register() == Register::RSP;
        let change = match (one.mnemonic(), one.op1_kind()) {
            (Mnemonic::Push, _) => 8,
            (Mnemonic::Sub, OpKind::Immediate8to64 | OpKind::Immediate32to64) if writes_sp => {
                one.immediate(1)
            }
            (Mnemonic::Add, OpKind::Immediate8to64 | OpKind::Immediate32to64) if writes_sp => {
                one.immediate(1).wrapping_neg()
            }
            (Mnemonic::Sub | Mnemonic::And, _) if writes_sp => return None,
            // What follows an epilogue is reached by a jump, with the prologue's frame.
            (Mnemonic::Ret | Mnemonic::Jmp, _) => pushed.wrapping_neg(),
            _ => 0,
        };
        in_prologue &= one.mnemonic() != Mnemonic::Call && one.op0_kind() != OpKind::NearBranch64;
        let sum = if in_prologue { &mut bytes } else { &mut pushed };
        *sum = sum.wrapping_add(change);
    }
    bytes.checked_add(pushed)
}

fn sets_frame_pointer(one: &Instruction) -> bool {
    (one.mnemonic(), one.op0_register(), one.op1_register())
        == (Mnemonic::Mov, Register::RBP, Register::RSP)
}
