// SPDX-License-Identifier: MIT
//! Names as their programmers wrote them.

/// Demangles Rust and C++ names, leaving out hashes and parameters as perf does.
pub fn demangle(name: &[u8]) -> String {
    // Symbol tables of libraries spell versions as `name@@VERSION`.
    let name = match name.iter().position(|&byte| byte == b'@') {
        Some(at) if !name.ends_with(b"@plt") => &name[..at],
        Some(at) => return demangle(&name[..at]) + "@plt",
        None => name,
    };
    let rust = || {
        let name = rustc_demangle::try_demangle(std::str::from_utf8(name).ok()?).ok()?;
        Some(format!("{name:#}"))
    };
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new()
            .no_params()
            .no_return_type();
        cpp_demangle::Symbol::new(name)
            .ok()?
            .demangle_with_options(&options)
            .ok()
    };
    let is_mangled = name.starts_with(b"_Z") || name.starts_with(b"_R");
    let demangled = is_mangled.then(|| rust().or_else(cpp)).flatten();
    crate::text::printable(demangled.as_ref().map_or(name, String::as_bytes))
}
