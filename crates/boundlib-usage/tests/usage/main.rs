/// `base` with some fields changed, for structs that may gain fields and so have no literals here.
macro_rules! with {
    ($base:expr, $($field:ident = $value:expr),+ $(,)?) => {{
        let mut changed = $base;
        $(changed.$field = $value;)+
        changed
    }};
}

mod recording;
#[cfg(feature = "report")]
mod reports;
