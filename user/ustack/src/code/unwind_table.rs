// SPDX-License-Identifier: MIT
//! What `.eh_frame` tells about code that may have no symbols.

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindSection,
};

use super::ranges::{Range, Ranges};
use crate::address::ElfAddress;

pub struct Function {
    entry: EhFrameOffset,
    pub is_signal_trampoline: bool,
}

#[derive(Default)]
pub struct UnwindTable {
    data: Vec<u8>,
    bases: BaseAddresses,
    address_size: u8,
    functions: Ranges<ElfAddress, Function>,
}

impl UnwindTable {
    /// A damaged table gives the functions before the damage.
    pub fn new(data: Vec<u8>, address: ElfAddress, address_size: u8) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address.0);
        let mut table = Self {
            data,
            bases,
            address_size,
            functions: Ranges::default(),
        };
        let section = table.section();
        let mut entries = section.entries(&table.bases);
        let mut functions = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(partial) = entry else {
                continue;
            };
            let Ok(fde) = partial.parse(EhFrame::cie_from_offset) else {
                continue;
            };
            functions.push(Range {
                start: ElfAddress(fde.initial_address()),
                end: ElfAddress(fde.end_address()),
                value: Function {
                    entry: EhFrameOffset(fde.offset()),
                    is_signal_trampoline: fde.is_signal_trampoline(),
                },
            });
        }
        table.functions = Ranges::new(functions);
        table
    }

    pub fn function(&self, address: ElfAddress) -> Option<&Range<ElfAddress, Function>> {
        self.functions.find(address)
    }

    /// Whether the table says that code at `address` has no caller. `None` if it does not know.
    pub fn is_outermost(&self, address: ElfAddress) -> Option<bool> {
        let (section, entry) = (self.section(), self.function(address)?.value.entry);
        let fde = section
            .fde_from_offset(&self.bases, entry, EhFrame::cie_from_offset)
            .ok()?;
        let mut context = UnwindContext::new();
        let row = fde
            .unwind_info_for_address(&section, &self.bases, &mut context, address.0)
            .ok()?;
        let rule = row.register(fde.cie().return_address_register());
        Some(matches!(rule, Some(RegisterRule::Undefined)))
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, LittleEndian>> {
        let mut section = EhFrame::new(&self.data, LittleEndian);
        section.set_address_size(self.address_size);
        section
    }
}
