//! The kernels that a module has, and finding one by the name that its source gave it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use cpp_demangle::{DemangleOptions, Symbol};

use super::{Image, binary};
use crate::base::{Error, Result, list_names, suggest};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Entries {
    symbols: BTreeSet<String>,
    /// The symbols again, by their [source names](source_name) less the spaces.
    by_name: OnceLock<BTreeMap<String, Vec<String>>>,
    /// For each C++ name that the compiler was asked for, its symbol, or else the compiler's objection.
    pub(super) lowered: BTreeMap<String, Result<String, String>>,
}

impl Entries {
    /// `None` for a binary that cannot be read, of which only the driver can tell.
    pub fn of(image: Image<'_>) -> Option<Self> {
        Some(Self { symbols: binary::kernels(image).ok()??.into_keys().collect(), ..Self::default() })
    }

    /// The symbol of `entry`, which is a symbol already, or a C++ name such as `ops::rms<float, 512>`.
    pub fn find(&self, entry: &str) -> Result<&str> {
        match self.lowered.get(entry) {
            Some(Ok(symbol)) => return self.symbols.get(symbol).map(String::as_str).ok_or_else(|| self.missing(entry)),
            Some(Err(objection)) => return Err(self.missing(entry).advise(objection)),
            None => {}
        }
        if let Some(symbol) = self.symbols.get(entry) {
            return Ok(symbol);
        }
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = BTreeMap::<_, Vec<_>>::new();
            for symbol in &self.symbols {
                by_name.entry(source_name(symbol).replace(' ', "")).or_default().push(symbol.clone());
            }
            by_name
        });
        match by_name.get(&entry.replace(' ', "")).map_or(&[][..], Vec::as_slice) {
            [] => Err(self.missing(entry)),
            [symbol] => Ok(symbol),
            several => Err(Error::invalid(format!(
                "its code has several functions `{}`; give one of their symbols as the entry: {}",
                entry.escape_debug(),
                list_names(&Vec::from_iter(several.iter().map(|symbol| symbol.escape_debug().to_string())))
            ))),
        }
    }

    fn missing(&self, entry: &str) -> Error {
        const NONE: &str = "no kernels, except for any templates, which an entry names with their arguments";
        let names = Vec::from_iter(self.symbols.iter().map(|symbol| source_name(symbol).escape_debug().to_string()));
        let found = if names.is_empty() { NONE.into() } else { list_names(&names) };
        let nearest = suggest(entry, names.iter().map(String::as_str));
        Error::invalid(format!("its code has no function `{}`: it has {found}{nearest}", entry.escape_debug()))
    }
}

/// A kernel's or a variable's name as C++ spells it, without its parameters.
pub(crate) fn source_name(symbol: &str) -> String {
    // Any short name, such as `f`, would read as a mangled type.
    let mangled = Some(symbol).filter(|symbol| symbol.starts_with("_Z")).and_then(|symbol| Symbol::new(symbol).ok());
    let options = DemangleOptions::new().no_params().no_return_type();
    let name = mangled.and_then(|mangled| mangled.demangle_with_options(&options).ok());
    let Some(name) = name else { return symbol.into() };
    // The compiler puts what is `static` in a namespace of its own.
    let parts = name.split("::").filter(|part| *part != "(anonymous namespace)" && !part.starts_with("_INTERNAL_"));
    Vec::from_iter(parts).join("::")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_by_its_symbol_or_its_name_and_a_missing_one_lists_the_rest() {
        let entries = Entries::of(Image::Ptx(
            ".visible .entry f(.param .u64 a) {}\n.entry /* (old) */ _Z5scalePf\n() {}\n.func helper() {}
             .weak .entry _ZN3ops3rmsIfLi512EEEvPT_() {} .entry _Z3addPf() {} .entry _Z3addPi() {}",
        ))
        .unwrap();
        let found = ["f", "scale", "_Z3addPi", "ops::rms<float,512>"].map(|entry| entries.find(entry).unwrap());
        assert_eq!(found, ["f", "_Z5scalePf", "_Z3addPi", "_ZN3ops3rmsIfLi512EEEvPT_"]);
        assert!(entries.find("add").unwrap_err().to_string().ends_with("`_Z3addPf`, `_Z3addPi`"));
        assert_eq!(
            entries.find("scal").unwrap_err().to_string(),
            "its code has no function `scal`: it has `add`, `add`, `scale`, `ops::rms<float, 512>`, `f`; \
             did you mean `scale`?"
        );
    }
}
